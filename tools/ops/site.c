#include "site.h"

#include "base/fs.h"
#include "base/text.h"
#include "child.h"
#include "settings/settings.h"
#include "stack/objects.h"
#include "stack/owners.h"
#include "stack/postgres.h"
#include "stack/roster.h"
#include "stack/state.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define NOBODY 65534

void site_close(struct site *site)
{
    PQfinish(take(&site->pg));
    words_free(&site->store_env);
    explicit_bzero(&site->stack.secrets, sizeof(site->stack.secrets));
}

int site_locate(const struct options *options, struct site *site, struct error *err)
{
    site->is_cluster = options->cluster;
    if (options->cluster && options->dir)
        return error_set(err, ERR_INVALID, "--dir names a stack, and cannot go with --cluster");
    if (settings_load(FOR_SERVICES | FOR_CLI, err) < 0)
        return error_failure(err->code);
    if (options->cluster)
        return *(getenv("SPACE_DATABASE_URL") ?: "")
                   ? 0
                   : error_set(err, ERR_INVALID, "--cluster needs SPACE_DATABASE_URL");
    if (geteuid() != 0)
        return error_set(err, ERR_FORBIDDEN, "this needs root; use sudo");
    return stack_locate(options->dir, &site->stack, err);
}

char *site_database_url(const struct site *site)
{
    if (site->is_cluster)
        return xstrdup(settings.database_url);
    return xasprintf("host=%s/postgres port=5432 " POSTGRES_LOGIN " password=%s",
                     site->stack.run_dir, site->stack.secrets.postgres);
}

static int database_error(const char *message, struct error *err)
{
    return error_set(err, ERR_UNAVAILABLE, "PostgreSQL: %.*s", (int)strcspn(message, "\n"),
                     message);
}

static void ignore_notice(UNUSED void *arg, UNUSED const char *message)
{
}

int site_connect(struct site *site, struct error *err)
{
    AUTO_FREE char *url = site_database_url(site);
    /* libpq's own message would quote the string, and with it the password. */
    PQconninfoOption *parsed = PQconninfoParse(url, NULL);
    if (!parsed)
        return error_set(err, ERR_INVALID, "SPACE_DATABASE_URL is malformed");
    PQconninfoFree(parsed);

    const char *keys[] = {"connect_timeout", "client_encoding", "dbname", NULL};
    const char *values[] = {"15", "UTF8", url, NULL};
    PQfinish(site->pg);
    site->pg = PQconnectdbParams(keys, values, 1);
    if (PQstatus(site->pg) != CONNECTION_OK)
        return database_error(PQerrorMessage(site->pg), err);
    PQsetNoticeProcessor(site->pg, ignore_notice, NULL);
    /* Our transaction is idle while pg_dump uses its snapshot. */
    return site_query(site, "SET idle_in_transaction_session_timeout = 0; SET lock_timeout = '60s'",
                      DB_NO_ARGS, NULL, err);
}

int site_read_env(const struct site *site, enum unit_id unit, struct words *out, struct error *err)
{
    pid_t pid = roster_read(&site->stack).units[unit].pid;
    if (!pid)
        return error_set(err, ERR_UNAVAILABLE,
                         "the stack's %s is not running; see `spaceport status`", units[unit].name);
    AUTO_FREE char *path = xasprintf("/proc/%d/environ", pid);
    AUTO_BUF struct buf env = {0};
    if (fs_read(AT_FDCWD, path, MIB(1), &env, err) < 0)
        return error_failure(err->code);
    for (size_t at = 0; at < env.length; at += strlen(env.data + at) + 1)
        WORDS_ADD(out, env.data + at);
    if (!env_get(out, "SPACE_USER"))
        return error_set(err, ERR_UNAVAILABLE, "the stack's %s is restarting; try again",
                         units[unit].name);
    return 0;
}

static const char *value_of(const char *entry, const char *name)
{
    const char *rest = text_after(entry, name);
    return rest && *rest == '=' ? rest + 1 : NULL;
}

const char *env_get(const struct words *env, const char *name)
{
    for (size_t i = 0; i < env->count; i++)
        if (value_of(env->items[i], name))
            return value_of(env->items[i], name);
    return NULL;
}

void env_set(struct words *env, const char *name, const char *value)
{
    struct words changed = {0};
    for (size_t i = 0; i < env->count; i++)
        if (!value_of(env->items[i], name))
            WORDS_ADD(&changed, env->items[i]);
    if (value)
        words_add(&changed, "%s=%s", name, value);
    words_free(env);
    *env = changed;
}

/* Root reads a directory of objects as its owner, and a bucket as nobody. */
static void describe_cluster_store(struct site *site)
{
    units_inherit_env(FOR_STORE, &site->store_env);
    if (geteuid() != 0)
        return;
    struct stat dir;
    bool is_owned = !*settings.s3_bucket && stat(settings.object_dir, &dir) == 0 && dir.st_uid != 0;
    unsigned user = is_owned ? dir.st_uid : NOBODY;
    words_add(&site->store_env, "SPACE_USER=%u:%u", user, user);
}

void site_describe_store(struct site *site, const struct words *claimed)
{
    units_inherit_env(0, &site->store_env);
    for (size_t i = 0; i < claimed->count; i++) {
        AUTO_FREE char *name = xstrndup(claimed->items[i], strcspn(claimed->items[i], "="));
        if ((settings_readers(name) & FOR_STORE) && !text_equal(name, "SPACE_USER"))
            WORDS_ADD(&site->store_env, claimed->items[i]);
    }
    uint32_t user = unit_user(&site->stack, UNIT_STORE);
    words_add(&site->store_env, "SPACE_USER=%u:%u", user, user);
}

int site_give_objects(const char *dir, uint32_t owner, struct error *err)
{
    static const char *const ours[] = {"blobs", "chunks", "notes", "snapshots", "tmp", "uploads"};
    for (size_t i = 0; i < ARRAY_LEN(ours); i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", dir, ours[i]);
        if (path_exists(path) && owners_give_tree(path, owner, err) < 0)
            return error_failure(err->code);
    }
    return 0;
}

int site_join(struct site *site, struct error *err)
{
    struct stack *stack = &site->stack;
    if (site->is_cluster) {
        describe_cluster_store(site);
        return site_connect(site, err);
    }
    if (!stack->has_config)
        return error_set(err, ERR_NOT_FOUND, "there is no stack in %s", stack->dir);
    if (!roster_read(stack).units[UNIT_POSTGRES].pid)
        return error_set(err, ERR_PRECONDITION,
                         "the stack in %s is down, so its database cannot be read; start it with "
                         "the release that it last ran",
                         stack->dir);
    AUTO(words_free) struct words claimed = {0};
    if (secrets_load(stack, err) < 0 || site_read_env(site, UNIT_STORE, &claimed, err) < 0)
        return error_failure(err->code);
    site_describe_store(site, &claimed);
    return site_connect(site, err);
}

int site_query(const struct site *site, const char *sql, struct db_args args, PGresult **ret,
               struct error *err)
{
    AUTO_ROWS PGresult *rows =
        args.count ? PQexecParams(site->pg, sql, (int)args.count, NULL, args.values, NULL, NULL, 0)
                   : PQexec(site->pg, sql);
    if (PQresultStatus(rows) != PGRES_TUPLES_OK && PQresultStatus(rows) != PGRES_COMMAND_OK)
        return database_error(
            PQresultErrorField(rows, PG_DIAG_MESSAGE_PRIMARY) ?: PQerrorMessage(site->pg), err);
    int count = PQntuples(rows);
    if (ret)
        *ret = take(&rows);
    return count;
}

int site_count(const struct site *site, const char *sql, struct db_args args, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = site_query(site, sql, args, &rows, err);
    if (count <= 0)
        return count;
    uint64_t number = text_equal(PQgetvalue(rows, 0, 0), "t");
    text_to_u64(PQgetvalue(rows, 0, 0), INT32_MAX, &number);
    return (int)number;
}

int site_has_table(const struct site *site, const char *name, struct error *err)
{
    return site_count(site, "SELECT to_regclass($1) IS NOT NULL", DB_ARGS(name), err);
}

/* Anyone can read a command line, so what the environment can carry goes there. */
static void add_connection(const struct site *site, struct command *command)
{
    AUTO_BUF struct buf conninfo = {0};
    PQconninfoOption *options = PQconninfo(site->pg);
    for (const PQconninfoOption *option = options; option && option->keyword; option++) {
        if (!option->val || !*option->val || text_equal(option->keyword, "passfile"))
            continue;
        if (option->envvar) {
            words_add(&command->env, "%s=%s", option->envvar, option->val);
        } else if (text_after(option->keyword, "keepalives") &&
                   text_is_made_of(option->val, TEXT_DIGITS, 10)) {
            buf_printf(&conninfo, " %s=%s", option->keyword, option->val);
        }
    }
    PQconninfoFree(options);
    words_add(&command->args, "--dbname=application_name=spaceport-ops%s", buf_text(&conninfo));
}

int site_prepare_tool(const struct site *site, const char *name, struct command *command,
                      struct error *err)
{
    AUTO_FREE char *programs = NULL;
    if (!site->is_cluster && postgres_find(&site->stack, &programs, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *path = programs ? xasprintf("%s/%s", programs, name) : program_find(name);
    if (!path)
        return error_set(err, ERR_NOT_FOUND,
                         "%s is not installed; it is in the package postgresql-client", name);
    WORDS_ADD(&command->args, path, "--no-password", "--no-owner", "--no-privileges",
              "--no-comments");
    add_connection(site, command);
    if (geteuid() == 0)
        command->user = command->group =
            site->is_cluster ? NOBODY : unit_user(&site->stack, UNIT_POSTGRES);
    return 0;
}

int site_run_archive(const struct site *site, const char *verb, const char *dir,
                     const PGresult *ids, json_t **ret, struct error *err)
{
    AUTO_BUF struct buf lines = {0};
    for (int i = 0; ids && i < PQntuples(ids); i++)
        buf_printf(&lines, "%s\n", PQgetvalue(ids, i, 0));
    AUTO_CLOSE int input_fd = memfd_create("ids", MFD_CLOEXEC);
    AUTO_CLOSE int output_fd = memfd_create("result", MFD_CLOEXEC);
    if (input_fd < 0 || output_fd < 0)
        return error_errno(err, errno, "make a file in memory");
    if (fs_write_all(input_fd, lines.data, lines.length, err) < 0)
        return error_failure(err->code);
    lseek(input_fd, 0, SEEK_SET);

    AUTO_COMMAND struct command command = {.stdout_fd = output_fd};
    AUTO_FREE char *program = fs_beside_program("spaceport-archive");
    WORDS_ADD(&command.args, program, verb, dir);
    for (size_t i = 0; i < site->store_env.count; i++)
        WORDS_ADD(&command.env, site->store_env.items[i]);
    int rc = child_run(&command, input_fd, err);
    if (rc < 0 || !ret)
        return rc;

    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", output_fd);
    AUTO_BUF struct buf result = {0};
    if (fs_read(AT_FDCWD, path, MIB(1024), &result, err) < 0)
        return error_failure(err->code);
    return json_parse(buf_text(&result), result.length, ret, err);
}
