#include "postgres.h"

#include "base/fs.h"
#include "base/text.h"
#include "cgroup.h"
#include "owners.h"
#include "settings/settings.h"
#include "units.h"

#include <errno.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#define VERSIONS_DIR "/usr/lib/postgresql"
#define SETUP_TIMEOUT_MS 300000
#define QUERY_TIMEOUT_MS 15000

static bool has_server(uint64_t version)
{
    AUTO_FREE char *path = xasprintf(VERSIONS_DIR "/%u/bin/postgres", (unsigned)version);
    return access(path, X_OK) == 0;
}

static uint64_t latest_version(void)
{
    struct error ignored;
    AUTO(fs_names_free) struct fs_names names = {0};
    if (fs_list(AT_FDCWD, VERSIONS_DIR, &names, &ignored) < 0)
        return 0;
    uint64_t latest = 0, version;
    for (size_t i = 0; i < names.count; i++)
        if (text_to_u64(names.names[i], 999, &version) && has_server(version))
            latest = MAX(latest, version);
    return latest;
}

bool postgres_has_cluster(const struct stack *stack)
{
    return path_exists(DIR_PATH(stack, "postgres/data"));
}

int postgres_find(const struct stack *stack, char **ret, struct error *err)
{
    uint64_t version = latest_version();
    /* By way of the mount if there is one, as DIR may have been renamed. */
    const char *mounted = RUN_PATH(stack, "data/postgres/data/PG_VERSION");
    const char *stored = DIR_PATH(stack, "postgres/data/PG_VERSION");
    const char *path = path_exists(mounted) ? mounted : stored;
    if (path_exists(path)) {
        AUTO_BUF struct buf content = {0};
        int rc = fs_read(AT_FDCWD, path, 64, &content, err);
        if (rc < 0)
            return rc;
        AUTO_FREE char *text = buf_take(&content);
        if (!text_to_u64(text_trim(text), 999, &version))
            return error_set(err, ERR_PROTOCOL, "%s is damaged", stored);
        if (!has_server(version))
            return error_set(err, ERR_NOT_FOUND,
                             "the stack's data needs PostgreSQL %u, which is not installed",
                             (unsigned)version);
    }
    if (!version)
        return error_set(err, ERR_NOT_FOUND, "there is no PostgreSQL server in " VERSIONS_DIR);
    *ret = xasprintf(VERSIONS_DIR "/%u/bin", (unsigned)version);
    return 0;
}

struct setup {
    const char *programs;
    uid_t user;
    gid_t group;
};

static int run_step(const struct setup *setup, const char *input, const char *program,
                    const char *const *args, struct error *err)
{
    AUTO_COMMAND struct command command = {
        .user = setup->user, .group = setup->group, .private_ipc = true};
    words_add(&command.args, "%s/%s", setup->programs, program);
    words_add_all(&command.args, args);
    /* Spares initdb a search through every time zone. */
    WORDS_ADD(&command.env, "TZ=UTC");
    return command_run(&command, input, SETUP_TIMEOUT_MS, NULL, err);
}

int postgres_create_cluster(const struct stack *stack, struct error *err)
{
    AUTO_FREE char *programs = NULL;
    int rc = postgres_find(stack, &programs, err);
    if (rc < 0)
        return rc;
    /* Unlike the server, initdb insists on a user with an account. */
    const struct passwd *account = getpwnam("postgres") ?: getpwnam("nobody");
    if (!account)
        return error_set(err, ERR_NOT_FOUND, "initdb needs an account `postgres` or `nobody`");
    struct setup setup = {programs, account->pw_uid, account->pw_gid};

    const char *draft = RUN_PATH(stack, "data/postgres/draft");
    const char *init[] = {"-D",
                          draft,
                          "--username=postgres",
                          "--auth=reject",
                          "--encoding=UTF8",
                          "--no-locale",
                          "--no-sync",
                          NULL};
    const char *single[] = {
        "--single", "-D", draft, "-F", "--exit_on_error=on", "--log_min_error_statement=panic",
        "postgres", NULL};
    const char *flush[] = {"-D", draft, "--sync-only", NULL};
    AUTO_FREE char *sql = xasprintf("CREATE ROLE spaceport LOGIN PASSWORD '%s'\n"
                                    "ALTER DATABASE postgres OWNER TO spaceport\n",
                                    stack->secrets.postgres);

    if (fs_remove_tree(AT_FDCWD, draft, err) < 0 ||
        path_make_dir(draft, setup.user, 0700, err) < 0 ||
        run_step(&setup, NULL, "initdb", init, err) < 0 ||
        run_step(&setup, sql, "postgres", single, err) < 0 ||
        run_step(&setup, NULL, "initdb", flush, err) < 0 ||
        owners_give_tree(draft, unit_user(stack, UNIT_POSTGRES), err) < 0 ||
        path_publish(RUN_PATH(stack, "data/postgres"), "draft", "data", err) < 0)
        return error_wrap(err, "create the database");
    return 0;
}

int postgres_prepare(const struct stack *stack, struct command *command, struct error *err)
{
    static const char rules[] = "local all spaceport scram-sha-256\n";
    const char *rules_path = RUN_PATH(stack, "pg_hba.conf");
    AUTO_FREE char *programs = NULL;

    /* Backends outlive a postmaster that was killed, and must not write beside the next one. Once
     * they are gone the lock files are stale, whichever process has their pid by now. */
    if (postgres_find(stack, &programs, err) < 0 || cgroup_kill(command->cgroup, err) < 0 ||
        fs_replace(AT_FDCWD, rules_path, rules, strlen(rules), 0644, FS_CACHED, err) < 0)
        return error_failure(err->code);
    unlink(RUN_PATH(stack, "data/postgres/data/postmaster.pid"));
    unlink(RUN_PATH(stack, "postgres/.s.PGSQL.5432.lock"));

    command->user = command->group = unit_user(stack, UNIT_POSTGRES);
    /* With this and `mmap`, a server that is killed leaves no shared memory on the host. */
    command->private_ipc = true;
    struct words *args = &command->args;
    words_add(args, "%s/postgres", programs);
    WORDS_ADD(args, "-D", RUN_PATH(stack, "data/postgres/data"), "-k", RUN_PATH(stack, "postgres"),
              "--listen_addresses=", "--port=5432", "--unix_socket_permissions=0660",
              "--dynamic_shared_memory_type=mmap", "--jit=off",
              /* Parameters hold sandboxes' environments. */
              "--log_parameter_max_length=0", "--log_error_verbosity=terse");
    words_add(args, "--hba_file=%s", rules_path);
    words_add(args, "--max_connections=%d", (int)(3 * settings.database_connections + 32));
    return 0;
}

int postgres_query(const struct stack *stack, const char *sql, struct buf *out, struct error *err)
{
    AUTO_FREE char *programs = NULL;
    int rc = postgres_find(stack, &programs, err);
    if (rc < 0)
        return rc;
    AUTO_COMMAND struct command command = {0};
    command.user = command.group = unit_user(stack, UNIT_POSTGRES);
    words_add(&command.args, "%s/psql", programs);
    WORDS_ADD(&command.args, "--no-psqlrc", "--no-align", "--tuples-only", "--no-password", "-h",
              RUN_PATH(stack, "postgres"), "-d", POSTGRES_LOGIN, "-c", sql);
    words_add(&command.env, "PGPASSWORD=%s", stack->secrets.postgres);
    return command_run(&command, NULL, QUERY_TIMEOUT_MS, out, err);
}
