/* Nothing is changed until all of the backup has been checked. A stack gets its stack.json last, so
 * `up` refuses one that is half restored. */
#include "ops.h"

#include "base/fs.h"
#include "base/text.h"
#include "child.h"
#include "db/migrations.h"
#include "format.h"
#include "keys.h"
#include "settings/settings.h"
#include "site.h"
#include "stack/down.h"
#include "stack/objects.h"
#include "stack/owners.h"
#include "stack/postgres.h"
#include "stack/provision.h"
#include "stack/rundir.h"
#include "stack/say.h"
#include "stack/state.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEFAULT_API_PORT 8080
#define DEFAULT_DATA_PORT 8090
#define SERVER_PATIENCE_MS 300000
#define POLL_MS 50

struct job {
    const struct options *options;
    struct site site;
    struct keys keys;
    struct backup backup;
    char *path; /* absolute */
    int dir_fd;
};

static void job_free(struct job *job)
{
    site_close(&job->site);
    keys_free(&job->keys);
    free(job->path);
    close_fd(&job->dir_fd);
}

static int check_backup(struct job *job, struct error *err)
{
    const char *given = job->options->backup;
    job->path = realpath(given, NULL);
    if (!job->path && errno == ENOENT)
        return error_set(err, ERR_NOT_FOUND,
                         "there is no backup %s. For a suspended sandbox, did you mean `spaceport "
                         "wake`?",
                         given);
    if (!job->path || (job->dir_fd = open(job->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_errno(err, errno, "open the backup %s", given);

    say("Checking %s...", job->path);
    bool opens_keys = !job->options->cluster && (!job->options->check || job->keys.passphrase);
    if (backup_verify(job->dir_fd, &job->backup, err) < 0 ||
        (opens_keys && keys_load(&job->keys, job->dir_fd, err) < 0))
        return error_wrap(err, "%s", given);
    if ((size_t)job->backup.schema_version > db_migration_count())
        return error_set(err, ERR_UNSUPPORTED,
                         "%s has schema version %d, and this release knows only %zu: restore it "
                         "with the release that wrote it, or a later one",
                         given, job->backup.schema_version, db_migration_count());
    return 0;
}

/* `dir` is NULL for a bucket. The objects in it go to `owner`, unless that is 0. */
static int restore_objects(struct job *job, const char *dir, uid_t owner, struct error *err)
{
    say("Copying %d saved state%s...", job->backup.saved_states,
        job->backup.saved_states == 1 ? "" : "s");
    units_inherit_env(FOR_STORE, &job->site.store_env);
    env_set(&job->site.store_env, "SPACE_OBJECT_DIR", dir);
    AUTO_FREE char *objects = xasprintf("%s/" BACKUP_OBJECTS, job->path);
    /* Some ways of copying a backup drop empty directories. */
    if (job->backup.saved_states == 0 && !path_exists(objects))
        return 0;
    if ((dir && fs_make_dirs(AT_FDCWD, dir, 0700, err) < 0) ||
        site_run_archive(&job->site, job->options->reuse_objects ? "import-anyway" : "import",
                         objects, NULL, NULL, err) < 0)
        return error_failure(err->code);
    return dir && owner ? site_give_objects(dir, owner, err) : 0;
}

struct migration {
    const char *url;
    struct error *err;
};

static int migrate(void *arg)
{
    const struct migration *migration = arg;
    struct db *db = NULL;
    int rc = db_open(migration->url, 1, &db, migration->err) ?: db_migrate(db, migration->err);
    db_close(db);
    return rc;
}

static int restore_database(struct job *job, struct error *err)
{
    say("Loading the database...");
    AUTO_CLOSE int dump_fd = fs_open_beneath(job->dir_fd, BACKUP_DUMP, O_RDONLY, 0, err);
    AUTO_COMMAND struct command command = {0};
    if (dump_fd < 0 || site_prepare_tool(&job->site, "pg_restore", &command, err) < 0)
        return error_failure(err->code);
    WORDS_ADD(&command.args, "--single-transaction");
    if (child_run(&command, dump_fd, err) < 0)
        return error_failure(err->code);

    AUTO_FREE char *url = site_database_url(&job->site);
    if (loop_run(migrate, &(struct migration){url, err}) < 0 ||
        site_query(&job->site, "ANALYZE; SELECT settle_restored_database()", DB_NO_ARGS, NULL,
                   err) < 0)
        return error_wrap(err, "the database was loaded, but is not fit for use");
    return 0;
}

static int restore_cluster(struct job *job, struct error *err)
{
    struct stat dir = {0};
    const char *object_dir = *settings.s3_bucket ? NULL : settings.object_dir;
    if (object_dir && stat(object_dir, &dir) < 0)
        return error_errno(err, errno, "no SPACE_S3_BUCKET is set, and SPACE_OBJECT_DIR is %s",
                           object_dir);
    return restore_objects(job, object_dir, geteuid() == 0 ? dir.st_uid : 0, err)
               ?: restore_database(job, err);
}

static int await_server(struct site *site, int pidfd, struct error *err)
{
    int64_t deadline = deadline_in(SERVER_PATIENCE_MS);
    while (site_connect(site, err) < 0)
        if (process_wait(pidfd, POLL_MS) || clock_ms() > deadline || interrupts_check(err) < 0)
            return error_wrap(err, "start PostgreSQL");
    return 0;
}

static int restore_own_database(struct job *job, struct error *err)
{
    const struct stack *stack = &job->site.stack;
    AUTO_COMMAND struct command server = {0};
    AUTO_CLOSE int log_fd = memfd_create("log", MFD_CLOEXEC);
    if (log_fd < 0)
        return error_errno(err, errno, "make a file in memory");
    if (rundir_create(stack, err) < 0 || postgres_create_cluster(stack, err) < 0 ||
        unit_prepare(stack, UNIT_POSTGRES, &server, err) < 0)
        return error_failure(err->code);
    pid_t pid = command_start(&server, -1, log_fd, err);
    if (pid < 0)
        return pid;

    AUTO_CLOSE int pidfd = process_open(pid);
    int rc = await_server(&job->site, pidfd, err) ?: restore_database(job, err);
    PQfinish(take(&job->site.pg));
    process_stop(pidfd, SIGINT, SERVER_PATIENCE_MS);
    waitpid(pid, NULL, WNOHANG);
    return rc;
}

static int restore_keys(struct job *job, struct error *err)
{
    struct stack *stack = &job->site.stack;
    for (size_t i = 0; i < ARRAY_LEN(key_files); i++) {
        const char *text = keys_file(&job->keys, key_files[i]);
        if (text && fs_replace(AT_FDCWD, DIR_PATH(stack, "%s", key_files[i]), text, strlen(text),
                               0600, FS_SYNCED, err) < 0)
            return error_failure(err->code);
    }
    if (secrets_create(stack, err) < 0)
        return error_failure(err->code);
    const char *secret = keys_token_secret(&job->keys);
    if (secret)
        text_copy(stack->secrets.tokens, sizeof(stack->secrets.tokens), secret);
    return secrets_save(stack, err);
}

static int fill_stack(struct job *job, struct error *err)
{
    struct stack *stack = &job->site.stack;
    struct config *config = &stack->config;
    text_copy(config->id, sizeof(config->id), stack->id);
    config->uid_base = owners_pick_block(stack);
    config->api_port = (uint16_t)(job->backup.api_port ?: DEFAULT_API_PORT);
    config->data_port = (uint16_t)(job->backup.data_port ?: DEFAULT_DATA_PORT);
    objects_location(config->objects);

    const char *own = DIR_PATH(stack, "objects");
    const char *dir = *settings.s3_bucket                             ? NULL
                      : text_equal(config->objects, OBJECTS_EMBEDDED) ? own
                                                                      : settings.object_dir;
    if (restore_objects(job, dir, unit_user(stack, UNIT_STORE), err) < 0 ||
        restore_keys(job, err) < 0 || restore_own_database(job, err) < 0 ||
        stack_remove_remains(stack, err) < 0)
        return error_failure(err->code);
    return config_save(stack, err);
}

/* check_target() has seen that none of these was there before. */
static void empty_stack(const struct stack *stack)
{
    static const char *const made[] = {"objects",       "postgres",       "vm-manager",
                                       "secrets.json",  "admin-password", "access.json",
                                       KEY_FILE_BROKER, "command.lock"};
    struct error err;
    int rc = stack_remove_remains(stack, &err);
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(made); i++)
        rc = fs_remove_tree(AT_FDCWD, DIR_PATH(stack, "%s", made[i]), &err);
    if (rc < 0)
        say("warning: %s", err.message);
}

static int check_target(struct site *site, struct error *err)
{
    const struct stack *stack = &site->stack;
    if (site->is_cluster) {
        int tables =
            site_connect(site, err)
                ?: site_count(site,
                              "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema()",
                              DB_NO_ARGS, err);
        return tables <= 0
                   ? tables
                   : error_set(err, ERR_CONFLICT, "the database has tables; name an empty one");
    }
    if (path_exists(DIR_PATH(stack, "stack.json")) ||
        path_exists(DIR_PATH(stack, "admin-password")))
        return error_set(err, ERR_CONFLICT,
                         "%s has a stack, or a part of one; name a new directory with --dir",
                         stack->dir);
    if (stack_has_remains(stack))
        return error_set(err, ERR_CONFLICT,
                         "a stack that was in %s is still up; run `spaceport down` first",
                         stack->dir);
    return provision_check_dir(stack, err);
}

static int restore_stack(struct job *job, struct error *err)
{
    const struct stack *stack = &job->site.stack;
    bool existed = path_exists(stack->dir);
    if (provision_make_dir(stack, err) < 0)
        return error_failure(err->code);
    AUTO_CLOSE int lock = stack_lock(stack, err);
    if (lock < 0 || check_target(&job->site, err) < 0)
        return error_failure(err->code);
    if (fill_stack(job, err) == 0)
        return 0;
    empty_stack(stack);
    if (!existed)
        rmdir(stack->dir);
    return error_failure(err->code);
}

static void report(const struct job *job)
{
    const struct backup *backup = &job->backup;
    say("Restored as of %s.", backup->created_at);
    if (backup->running_sandboxes)
        say("Running sandboxes: %d. Each goes on from its last durable snapshot, or else has "
            "failed.",
            backup->running_sandboxes);
    if (job->site.is_cluster) {
        say("Start the services, with the master key%s%s.", *backup->master_key_id ? " " : "",
            backup->master_key_id);
        return;
    }
    const char *dir = job->site.stack.dir;
    if (!keys_file(&job->keys, KEY_FILE_BROKER))
        say("The backup has no master key. Give `up` key %s by SPACE_BROKER_KEY_FILE.",
            backup->master_key_id);
    if (!job->keys.json)
        say("Put the password of root@local in %s/admin-password.", dir);
    AUTO_FREE char *option = dir_option(dir);
    say("Start it with: sudo spaceport up%s", option);
}

int ops_restore(const struct options *options, struct error *err)
{
    umask(022);
    AUTO(job_free) struct job job = {.options = options, .dir_fd = -1};
    if (keys_read_passphrase(&job.keys, options->passphrase_file, err) < 0)
        return error_failure(err->code);
    /* The check may take hours, so a mistake in the target is told first. */
    bool looks_ahead = !options->check && path_exists(options->backup);
    if ((looks_ahead &&
         (site_locate(options, &job.site, err) < 0 || check_target(&job.site, err) < 0)) ||
        check_backup(&job, err) < 0)
        return error_failure(err->code);
    if (job.backup.lost_states)
        say("warning: saved states that it was made without: %d.", job.backup.lost_states);
    if (!looks_ahead) {
        say("It is whole: the database as of %s, and %d saved state%s.", job.backup.created_at,
            job.backup.saved_states, job.backup.saved_states == 1 ? "" : "s");
        return 0;
    }

    interrupts_defer();
    if ((options->cluster ? check_target(&job.site, err) ?: restore_cluster(&job, err)
                          : restore_stack(&job, err)) < 0)
        return error_failure(err->code);
    report(&job);
    return 0;
}
