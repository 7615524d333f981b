/* A pass dumps the database, and then copies the captures that were durable in the dump's own
 * snapshot. If one of them was purged before its turn, another pass follows. Those hold purges off
 * (may_purge() in SQL), and are short, since they copy only what is new. A release from before that
 * function goes on purging, so there it may take several.
 *
 * The directory gets its name last, so one that has it is whole. */
#include "ops.h"

#include "base/fs.h"
#include "base/text.h"
#include "child.h"
#include "format.h"
#include "keys.h"
#include "site.h"
#include "stack/owners.h"
#include "stack/rekey.h"
#include "stack/say.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PASSES_MAX 6
#define UPLOAD_PATIENCE_S 300
#define POLL_MS 200
#define NAMED_MAX 10
#define EXIT_INCOMPLETE 3

struct job {
    struct site site;
    struct keys keys;
    struct backup backup;
    char *path, *draft; /* absolute */
    int dir_fd;         /* of the draft */
    int rekey_lock;
    json_t *problems; /* by capture */
};

static void job_free(struct job *job)
{
    site_close(&job->site);
    keys_free(&job->keys);
    free(job->path);
    free(job->draft);
    close_fd(&job->dir_fd);
    close_fd(&job->rekey_lock);
    json_decref(job->problems);
}

static int check_schema(const struct job *job, struct error *err)
{
    int found = site_has_table(&job->site, "captures", err);
    if (found == 0)
        return error_set(err, ERR_PRECONDITION,
                         "the database is empty, or of a release that saved no sandboxes");
    return MIN(found, 0);
}

static int make_draft(struct job *job, const char *path, struct error *err)
{
    AUTO_FREE char *for_parent = xstrdup(path), *for_name = xstrdup(path);
    AUTO_FREE char *parent = realpath(dirname(for_parent), NULL);
    if (!parent)
        return error_errno(err, errno, "find the directory that is to hold %s", path);
    job->path = xasprintf("%s/%s", parent[1] ? parent : "", basename(for_name));
    if (path_exists(job->path))
        return error_set(err, ERR_CONFLICT, "%s exists; name a new directory", path);

    AUTO_FREE char *draft = xasprintf("%s.partial", job->path);
    if (mkdir(draft, 0700) < 0)
        return errno == EEXIST
                   ? error_set(
                         err, ERR_CONFLICT,
                         "%s exists: another backup is at work, or was killed. If so, delete it",
                         draft)
                   : error_errno(err, errno, "make %s", draft);
    job->draft = take(&draft);
    job->dir_fd = open(job->draft, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (job->dir_fd < 0 || mkdirat(job->dir_fd, BACKUP_OBJECTS, 0700) < 0)
        return error_errno(err, errno, "fill %s", job->draft);

    const char *copier = env_get(&job->site.store_env, "SPACE_USER");
    uid_t user = (uid_t)strtoul(copier ?: "0", NULL, 10);
    if (copier && fchownat(job->dir_fd, BACKUP_OBJECTS, user, user, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, errno, "give %s/" BACKUP_OBJECTS " to user %u", job->draft, user);
    return 0;
}

/* What was saved just before the backup was asked for belongs in it. */
static int await_uploads(const struct job *job, int64_t patience_s, struct error *err)
{
    static const char sql[] = "SELECT count(*) FROM pending_uploads "
                              "WHERE created_at <= $1 AND upload_problem IS NULL";
    AUTO_ROWS PGresult *now = NULL;
    if (site_query(&job->site, "SELECT now()", DB_NO_ARGS, &now, err) < 0)
        return error_failure(err->code);
    int64_t deadline = NO_DEADLINE;
    for (int fewest = INT32_MAX; clock_ms() < deadline; sleep_ms(POLL_MS)) {
        int left = interrupts_check(err)
                       ?: site_count(&job->site, sql, DB_ARGS(PQgetvalue(now, 0, 0)), err);
        if (left <= 0)
            return left;
        if (fewest == INT32_MAX)
            say("Waiting for %d upload%s...", left, left == 1 ? "" : "s");
        if (left < fewest)
            deadline = deadline_in(patience_s * 1000);
        fewest = MIN(fewest, left);
    }
    return 0;
}

static int dump(const struct job *job, const char *snapshot, struct error *err)
{
    AUTO_CLOSE int fd =
        fs_open_beneath(job->dir_fd, BACKUP_DUMP, O_WRONLY | O_CREAT | O_TRUNC, 0600, err);
    AUTO_COMMAND struct command command = {.stdout_fd = fd};
    if (fd < 0 || site_prepare_tool(&job->site, "pg_dump", &command, err) < 0)
        return error_failure(err->code);
    WORDS_ADD(&command.args, "--format=custom", "--no-unlogged-table-data", "--snapshot", snapshot);
    if (child_run(&command, -1, err) < 0)
        return error_failure(err->code);
    return fsync(fd) < 0 ? error_errno(err, errno, "write " BACKUP_DUMP) : 0;
}

static int read_key_id(struct job *job, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = site_has_table(&job->site, "master_key", err);
    if (count > 0)
        count = site_query(&job->site, "SELECT id FROM master_key", DB_NO_ARGS, &row, err);
    if (count > 0)
        text_copy(job->backup.master_key_id, sizeof(job->backup.master_key_id),
                  db_text(row, 0, "id"));
    return MIN(count, 0);
}

/* Gives the captures that the dump takes for durable. */
static int dump_database(struct job *job, PGresult **ret, struct error *err)
{
    static const char begin[] =
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
        "SELECT pg_export_snapshot() AS snapshot, rfc3339(now()) AS at,"
        "  (SELECT count(*) FROM schema_migrations) AS schema,"
        "  (SELECT count(*) FROM pending_uploads) AS pending,"
        "  (SELECT count(*) FROM sandboxes WHERE state IN ('running', 'paused')) AS running";
    static const char list[] =
        "SELECT id FROM captures WHERE state = 'ready' AND durable_at IS NOT NULL ORDER BY id";
    struct backup *backup = &job->backup;
    AUTO_ROWS PGresult *row = NULL, *captures = NULL;
    if (site_query(&job->site, begin, DB_NO_ARGS, &row, err) < 0 ||
        site_query(&job->site, list, DB_NO_ARGS, &captures, err) < 0 || read_key_id(job, err) < 0 ||
        dump(job, db_text(row, 0, "snapshot"), err) < 0 ||
        site_query(&job->site, "COMMIT", DB_NO_ARGS, NULL, err) < 0)
        return error_wrap(err, "dump the database");
    text_copy(backup->created_at, sizeof(backup->created_at), db_text(row, 0, "at"));
    backup->schema_version = (int)db_int(row, 0, "schema");
    backup->lost_states = (int)db_int(row, 0, "pending");
    backup->running_sandboxes = (int)db_int(row, 0, "running");
    *ret = take(&captures);
    return 0;
}

/* Returns how many captures were purged before they could be copied. */
static int make_pass(struct job *job, struct error *err)
{
    AUTO_ROWS PGresult *captures = NULL;
    if (dump_database(job, &captures, err) < 0)
        return error_failure(err->code);

    say("Copying %d saved state%s...", PQntuples(captures), PQntuples(captures) == 1 ? "" : "s");
    AUTO_FREE char *objects = xasprintf("%s/" BACKUP_OBJECTS, job->draft);
    json_decref(take(&job->problems));
    if (site_run_archive(&job->site, "export", objects, captures, &job->problems, err) < 0)
        return error_failure(err->code);
    int missing = (int)json_object_size(job->problems);
    job->backup.saved_states = PQntuples(captures) - missing;
    job->backup.lost_states += missing;

    AUTO_FREE char *problems = json_format(job->problems);
    return site_count(&job->site,
                      "SELECT count(*) FROM jsonb_object_keys($1) missing WHERE NOT EXISTS ("
                      "SELECT FROM captures WHERE id = missing::uuid AND state = 'ready')",
                      DB_ARGS(problems), err);
}

static int copy_consistently(struct job *job, struct error *err)
{
    for (int pass = 1; pass <= PASSES_MAX; pass++) {
        if (pass == 2 &&
            site_query(&job->site, "SELECT pg_advisory_lock(hashtext('spaceport purges'))",
                       DB_NO_ARGS, NULL, err) < 0)
            return error_wrap(err, "hold purges off, as another backup may be doing");
        int purged = make_pass(job, err);
        if (purged <= 0)
            return purged;
        say("%d of them went meanwhile. Catching up...", purged);
    }
    return error_set(
        err, ERR_BUSY,
        "saved states are being deleted faster than they can be copied; try again when "
        "there is less going on");
}

static int add_key_file(struct job *job, const char *name, const char *path, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    int rc = fs_read(AT_FDCWD, path, KIB(64), &text, err);
    if (rc < 0)
        return rc == ERR_NOT_FOUND && !text_equal(name, KEY_FILE_BROKER) ? 0 : rc;
    const char *id = job->backup.master_key_id;
    if (text_equal(name, KEY_FILE_BROKER) && *id && !rekey_file_has(buf_text(&text), id))
        return error_set(err, ERR_PRECONDITION,
                         "%s lacks key %s, which the database is under: put that back first", path,
                         id);
    keys_set_file(&job->keys, name, buf_text(&text));
    return 0;
}

/* A master key that is kept apart is not put beside the database in the clear. */
static int save_keys(struct job *job, struct error *err)
{
    const struct stack *stack = &job->site.stack;
    AUTO(words_free) struct words broker = {0};
    if (site_read_env(&job->site, UNIT_BROKER, &broker, err) < 0)
        return error_failure(err->code);
    const char *master_key = env_get(&broker, "SPACE_BROKER_KEY_FILE") ?: "";
    for (size_t i = 0; i < ARRAY_LEN(key_files); i++) {
        const char *path = DIR_PATH(stack, "%s", key_files[i]);
        if (text_equal(key_files[i], KEY_FILE_BROKER)) {
            if (!job->keys.passphrase && !path_is_same_file(path, master_key))
                continue;
            path = master_key;
        }
        if (add_key_file(job, key_files[i], path, err) < 0)
            return error_failure(err->code);
    }
    keys_set_token_secret(&job->keys, stack->secrets.tokens);
    return keys_save(&job->keys, job->dir_fd, err);
}

static int publish(struct job *job, struct error *err)
{
    AUTO_FREE char *objects = xasprintf("%s/" BACKUP_OBJECTS, job->draft);
    if (fs_remove_tree(job->dir_fd, BACKUP_OBJECTS "/tmp", err) < 0 ||
        fs_remove_tree(job->dir_fd, BACKUP_OBJECTS "/notes", err) < 0 ||
        (geteuid() == 0 && owners_give_tree(objects, 0, err) < 0) ||
        backup_finish(job->dir_fd, &job->backup, err) < 0)
        return error_failure(err->code);
    if (rename(job->draft, job->path) < 0)
        return error_errno(err, errno, "rename %s", job->draft);
    free(take(&job->draft));
    return fs_sync(job->dir_fd, "..", err);
}

static int write_backup(struct job *job, const struct options *options, struct error *err)
{
    struct site *site = &job->site;
    if (!site->is_cluster) {
        job->backup.api_port = site->stack.config.api_port;
        job->backup.data_port = site->stack.config.data_port;
        job->rekey_lock = fs_lock(AT_FDCWD, RUN_PATH(&site->stack, "rekey.lock"), 0, err);
        if (job->rekey_lock < 0)
            return error_wrap(err, "wait for the other backup, or the change of the master key");
    }
    if (make_draft(job, options->backup, err) < 0 ||
        await_uploads(job, options->timeout_s ?: UPLOAD_PATIENCE_S, err) < 0 ||
        copy_consistently(job, err) < 0)
        return error_failure(err->code);
    PQfinish(take(&site->pg));
    return (site->is_cluster ? 0 : save_keys(job, err)) ?: publish(job, err);
}

static void report(const struct job *job)
{
    const struct backup *backup = &job->backup;
    say("%s has the database as of %s, and %d saved state%s.", job->path, backup->created_at,
        backup->saved_states, backup->saved_states == 1 ? "" : "s");
    if (backup->running_sandboxes)
        say("Running sandboxes: %d. Of those it has only the last durable snapshot, if any.",
            backup->running_sandboxes);
    int unsent = backup->lost_states - (int)json_object_size(job->problems);
    if (unsent)
        say("warning: it lacks %d saved state%s not yet in the object store.", unsent,
            unsent == 1 ? " that was" : "s that were");

    const char *id;
    json_t *why;
    int named = 0;
    json_object_foreach(job->problems, id, why)
        if (named++ < NAMED_MAX)
            say("warning: it lacks the saved state %s: %s", id, json_string_value(why) ?: "");
    if (named > NAMED_MAX)
        say("warning: and %d more", named - NAMED_MAX);

    if (!keys_file(&job->keys, KEY_FILE_BROKER))
        say("It does not have the master key%s%s. Keep that too: no secret opens without it.",
            *backup->master_key_id ? " " : "", backup->master_key_id);
    if (job->keys.json && !job->keys.passphrase)
        say("warning: " BACKUP_KEYS " has the stack's keys and its administrator's password in the "
            "clear. --passphrase-file seals them.");
    say("The database and the sandboxes' memory and disks are not encrypted. Keep it private.");
}

int ops_backup(const struct options *options, struct error *err)
{
    AUTO(job_free)
    struct job job = {.backup.release = SPACE_VERSION, .dir_fd = -1, .rekey_lock = -1};
    if (options->cluster && options->passphrase_file)
        return error_set(err, ERR_INVALID,
                         "a cluster's backup has no keys for a passphrase to seal");
    if (keys_read_passphrase(&job.keys, options->passphrase_file, err) < 0 ||
        site_locate(options, &job.site, err) < 0 || site_join(&job.site, err) < 0 ||
        check_schema(&job, err) < 0)
        return error_failure(err->code);

    interrupts_defer();
    if (write_backup(&job, options, err) < 0) {
        struct error also;
        if (job.draft && fs_remove_tree(AT_FDCWD, job.draft, &also) < 0)
            say("warning: %s", also.message);
        return error_failure(err->code);
    }
    report(&job);
    return json_object_size(job.problems) ? EXIT_INCOMPLETE : 0;
}
