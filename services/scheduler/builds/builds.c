/* An attempt has two coroutines. One does the work. The other keeps the lease, cancels the first
 * when it must, and then clears up and writes the outcome, so that no failure can skip that. */
#include "builds.h"

#include "base/log.h"
#include "base/text.h"
#include "base/trace.h"
#include "build.h"
#include "chore.h"
#include "metrics/metrics.h"
#include "nodes.h"
#include "releases.h"
#include "runner.h"
#include "scheduler.h"
#include "settings/settings.h"

#define LEASE_MS 6000
#define RENEW_MS 500
#define SCAN_PERIOD_MS 1000
#define ATTEMPTS_MAX 5
#define RETRY_PAUSE_MS 2000
/* After this a build ends all the same; its sandboxes' deletes are queued, and never give up. */
#define CLEAR_TIMEOUT_MS 30000
#define CLEANUP_PERIOD_MS 60000

METRIC_COUNTER(build_count, "space_builds_total", "Attempts at builds, by how they ended.",
               "outcome");
METRIC_GAUGE(running_count, "space_builds_running", "Builds that this scheduler is running.");

struct attempt {
    struct build build;
    bool is_done, is_publishing;
    struct waitq done;
    int result;
    struct error err;
    struct layer layer;
    json_t *config;
};

static struct {
    struct group running;
    struct coro *scanner;
    bool look_again;
    struct waitq changed;
} builds;

/* Returns whether the build has been canceled. */
static int renew(const struct build *build, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(scheduler.db,
                         "UPDATE builds SET held_until = now() + $3 * interval '1 ms' "
                         "WHERE id = $1 AND attempts = $2 AND completed_at IS NULL "
                         "RETURNING is_canceled",
                         DB_ARGS(build->id, DB_INT(build->attempt), DB_INT(LEASE_MS)), &row, err);
    if (count == 0)
        return error_set(err, ERR_STALE, "another attempt has taken over");
    return count < 0 ? count : db_bool(row, 0, "is_canceled");
}

/* Deletes the build's sandboxes, and waits for that. */
static int clear(const struct build *build, struct error *err)
{
    for (int64_t deadline = deadline_in(CLEAR_TIMEOUT_MS); clock_ms() < deadline;) {
        AUTO_ROWS PGresult *rows = NULL;
        int count =
            build_query(build, "SELECT clear_build($1) AS id", DB_ARGS(build->id), &rows, err);
        if (count <= 0 || renew(build, err) < 0)
            return count == 0 ? 0 : error_failure(err->code);
        for (int i = 0; i < count; i++)
            runner_look_at(db_text(rows, i, "id"));
        if (coro_sleep(RENEW_MS / 2) < 0)
            return wait_error(err, ERR_CANCELED, "delete the build's sandboxes");
    }
    return 0;
}

static void say_what_is_not_run(struct build *build, const json_t *config)
{
    if (!json_object_get(config, "start") &&
        (json_object_get(config, "cmd") || json_object_get(config, "entrypoint")))
        build_say(build, "info", "CMD and ENTRYPOINT are not run: a start command would be");
}

static int make_release(struct attempt *attempt, struct error *err)
{
    struct build *build = &attempt->build;
    const json_t *warnings = json_object_get(build->plan, "warnings");
    if (build->attempt > ATTEMPTS_MAX)
        return error_reason(err, ERR_LIMIT, "interrupted", "the build was interrupted %d times",
                            ATTEMPTS_MAX);
    if (build->attempt > 1) {
        build_say(build, "info", "the build was interrupted, and starts again from its cache");
        if (clear(build, err) < 0)
            return error_failure(err->code);
    }
    for (size_t i = 0; i < json_array_size(warnings); i++)
        build_say(build, "info", "%s", json_string_value(json_array_get(warnings, i)));
    if (stages_run(build, &attempt->layer, &attempt->config, err) < 0)
        return error_failure(err->code);

    /* An origin's ready command is for the origin's start command. */
    json_t *overrides = json_object_get(build->options, "settings");
    if (json_object_get(overrides, "start"))
        json_object_del(attempt->config, "ready");
    json_object_update(attempt->config, overrides);
    json_object_set_new(attempt->config, "version", json_integer(1));
    attempt->is_publishing = true;
    build->step = 0;
    say_what_is_not_run(build, attempt->config);
    build_say(build, "info", "publishing");
    return build_flush(build, NULL, err)
               ?: release_prepare(attempt->layer.capture_id, attempt->config, err);
}

static void work(void *arg)
{
    struct attempt *attempt = arg;
    attempt->result = make_release(attempt, &attempt->err);
    attempt->is_done = true;
    waitq_wake_all(&attempt->done);
}

/* Returns 0 once the work has ended by itself, or else why it must be ended. */
static int watch(struct attempt *attempt, struct error *err)
{
    int64_t deadline = deadline_in(settings.build_timeout_s * 1000);
    bool is_canceled = db_bool(attempt->build.row, 0, "is_canceled");
    while (!attempt->is_done) {
        if (is_canceled)
            return error_reason(err, ERR_CANCELED, "canceled", "the build was canceled");
        if (clock_ms() >= deadline)
            return error_reason(err, ERR_LIMIT, "timed_out",
                                "the build took over %d s, which is SPACE_BUILD_TIMEOUT_S",
                                (int)settings.build_timeout_s);
        int result = waitq_wait(&attempt->done, deadline_in(RENEW_MS));
        if (result == ERR_CANCELED)
            return wait_error(err, result, "build");
        result = result == ERR_TIMEOUT ? renew(&attempt->build, err) : 0;
        if (result == ERR_STALE)
            return result;
        is_canceled = result > 0;
    }
    return 0;
}

/* A disk that one of the organization's releases has already costs nothing more. */
static int check_storage(struct db *transaction, const struct attempt *attempt, struct error *err)
{
    static const char sql[] =
        "SELECT substr(check_quotas(b.org_id, options->'default_quota',"
        "  (0, 0, 0, (size_bytes + 1048575) / 1048576, 0)::amounts), length('quota:') + 1)"
        "  AS refusal "
        "FROM builds b, captures c WHERE b.id = $1 AND c.id = $2 AND NOT is_shared"
        "  AND NOT EXISTS (SELECT FROM release_contents JOIN template_releases USING (digest)"
        "    JOIN templates t ON t.id = template_id"
        "    WHERE capture_id = c.id AND t.org_id = b.org_id)";
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(transaction, sql, DB_ARGS(attempt->build.id, attempt->layer.capture_id),
                         &row, err);
    if (count > 0 && db_text(row, 0, "refusal"))
        return error_reason(err, ERR_LIMIT, "quota_exceeded", "%s", db_text(row, 0, "refusal"));
    return MIN(count, 0);
}

static int publish(struct db *transaction, struct attempt *attempt, struct error *err)
{
    static const char sql[] =
        "WITH release AS (SELECT r.* FROM builds b, publish_release("
        "    CASE WHEN NOT is_shared THEN org_id END, template_name, $2, $3, tags) r"
        "  WHERE b.id = $1) "
        "UPDATE builds b SET release_id = release.id, content_hash = digest FROM release "
        "WHERE b.id = $1 RETURNING content_hash, template_id";
    struct build *build = &attempt->build;
    AUTO_FREE char *config = json_format(attempt->config);
    AUTO_ROWS PGresult *row = NULL;
    if (check_storage(transaction, attempt, err) < 0 ||
        db_query(transaction, sql, DB_ARGS(build->id, attempt->layer.capture_id, config), &row,
                 err) < 0)
        return error_failure(err->code);
    build_say(build, "info", "published %s@sha256:%s", build->template_name,
              db_text(row, 0, "content_hash"));
    return execute(
        transaction, "UPDATE templates SET description = $2 WHERE id = $1 AND $2::text IS NOT NULL",
        DB_ARGS(db_text(row, 0, "template_id"), json_get_text(build->options, "description")), err);
}

/* `why` is NULL for a build that is to be published. */
static int finish(struct attempt *attempt, const struct error *why, struct error *err)
{
    static const char sql[] =
        "WITH let_go AS (DELETE FROM build_holds WHERE build_id = $1) "
        "UPDATE builds SET state = $2, error = $3, error_reason = $4, completed_at = now(),"
        "  step = CASE WHEN $5 THEN NULL ELSE step END, held_until = NULL, plan = NULL,"
        "  options = NULL, sealed_logins = NULL "
        "WHERE id = $1";
    struct build *build = &attempt->build;
    const char *state = !why                                                  ? "succeeded"
                        : attempt->is_publishing && why->code != ERR_CANCELED ? "publish_failed"
                                                                              : "failed";
    if (why)
        build_say(build, "error", "%s", why->message);
    AUTO_ROLLBACK struct db *transaction = NULL;
    if (build_begin(build, &transaction, err) < 0 ||
        (!why && publish(transaction, attempt, err) < 0) ||
        execute(transaction, "SELECT clear_build($1)", DB_ARGS(build->id), err) < 0 ||
        build_flush(build, transaction, err) < 0 ||
        execute(transaction, sql,
                DB_ARGS(build->id, state, why ? why->message : NULL,
                        !why           ? NULL
                        : *why->reason ? why->reason
                                       : error_name(why->code),
                        attempt->is_publishing ? "t" : "f"),
                err) < 0 ||
        db_commit(&transaction, err) < 0)
        return error_failure(err->code);
    queue_publish(scheduler.queue, build->id);
    metric_add(&build_count, 1, state);
    log_info("a build has ended", LOG_TEXT("build", build->id), LOG_TEXT("state", state));
    return 0;
}

/* It cannot tell which of its cached disks is lost, so it forgets them all. */
static int retry_later(struct build *build, const struct error *why, bool forgets,
                       struct error *err)
{
    build_say(build, "info", "%s", why->message);
    metric_add(&build_count, 1, "interrupted");
    int result = build_flush(build, NULL, err)
                     ?: build_query(build,
                                    "WITH forgotten AS (DELETE FROM build_cache WHERE $3"
                                    "  AND capture_id IN (SELECT capture_id FROM build_holds"
                                    "                     WHERE build_id = $1)) "
                                    "UPDATE builds SET state = 'pending',"
                                    "  held_until = now() + attempts * $2 * interval '1 ms' "
                                    "WHERE id = $1",
                                    DB_ARGS(build->id, DB_INT(RETRY_PAUSE_MS), forgets ? "t" : "f"),
                                    NULL, err);
    return MIN(result, 0);
}

static int conclude(struct attempt *attempt, struct error *err)
{
    struct build *build = &attempt->build;
    struct error *why = &attempt->err;
    build_end_output(build, NULL);
    if (attempt->result == 0) {
        attempt->result = finish(attempt, NULL, why);
        if (attempt->result == 0)
            return 0;
    }
    if (clear(build, err) < 0)
        return error_failure(err->code);
    text_sanitize(why->message);
    bool has_lost_disk =
        text_equal(why->reason, "snapshot_lost") || text_equal(why->reason, "snapshot_damaged");
    bool may_pass = (error_is_transient(why->code) && !text_equal(why->reason, "canceled")) ||
                    text_equal(why->reason, REASON_NODE_LOST);
    if (build->attempt < ATTEMPTS_MAX && (has_lost_disk || may_pass))
        return retry_later(build, why, has_lost_disk, err);
    return finish(attempt, why, err);
}

/* If the outcome cannot be written, the lease runs out and another attempt follows. */
static void run(void *arg)
{
    AUTO_FREE struct attempt *attempt = arg;
    struct build *build = &attempt->build;
    trace_resume(db_text(build->row, 0, "request_id"), db_text(build->row, 0, "traceparent"),
                 build->id);
    metric_add(&running_count, 1);
    struct error err;
    struct coro *worker = coro_start(work, attempt);
    int result = watch(attempt, &err);
    coro_stop(worker);
    if (result < 0) {
        attempt->result = result;
        attempt->err = err;
    }
    if (!coro_is_canceled() && conclude(attempt, &err) < 0)
        log_warn("a build is left for a later attempt", LOG_TEXT("build", build->id),
                 LOG_ERROR(&err));

    metric_add(&running_count, -1);
    json_decref(attempt->config);
    json_decref(build->plan);
    json_decref(build->options);
    build_log_free(build->log);
    db_rows_free(&build->row);
    builds_look();
}

/* Returns whether there was one. */
static bool start_next(void)
{
    AUTO_ROWS PGresult *row = NULL;
    struct error err;
    int count = db_query(scheduler.db, "SELECT * FROM claim_build($1)", DB_ARGS(DB_INT(LEASE_MS)),
                         &row, &err);
    if (count < 0 && !error_is_transient(count) && !coro_is_canceled())
        log_error("cannot look for builds", LOG_ERROR(&err));
    if (count <= 0)
        return false;
    struct attempt *attempt = xcalloc(1, sizeof(*attempt));
    attempt->build = (struct build){
        .id = db_text(row, 0, "id"),
        .org_id = db_text(row, 0, "org_id"),
        .template_name = db_text(row, 0, "template_name"),
        .attempt = db_int(row, 0, "attempts"),
        .plan = json_loads(db_text(row, 0, "plan"), 0, NULL),
        .options = json_loads(db_text(row, 0, "options"), 0, NULL),
        .log = build_log_new(),
    };
    attempt->build.row = take(&row);
    group_spawn(&builds.running, run, attempt);
    return true;
}

/* Until a node is connected, not all templates are known. */
static void scan(UNUSED void *arg)
{
    while (!coro_is_canceled()) {
        builds.look_again = false;
        bool has_room =
            nodes_are_ready() && builds.running.count < (size_t)settings.build_concurrency;
        if (!(has_room && start_next()) && !builds.look_again)
            waitq_wait(&builds.changed, deadline_in(SCAN_PERIOD_MS));
    }
}

void builds_look(void)
{
    builds.look_again = true;
    waitq_wake_all(&builds.changed);
}

static int drop_old(struct error *err)
{
    return execute(scheduler.db, "SELECT trim_build_cache($1 * interval '1 hour', $2)",
                   DB_ARGS(DB_INT(settings.build_cache_h), DB_INT(settings.build_cache_gib << 30)),
                   err)
               ?: execute(scheduler.db,
                          "DELETE FROM builds WHERE id IN (SELECT id FROM builds"
                          "  WHERE completed_at < now() - $1 * interval '1 hour' LIMIT 100)",
                          DB_ARGS(DB_INT(settings.operation_retention_h)), err);
}

void builds_start(void)
{
    static const struct chore cleanup = {"drop old builds", drop_old, CLEANUP_PERIOD_MS};
    chore_start_alone(&cleanup);
    builds.scanner = coro_start(scan, NULL);
}

void builds_stop(void)
{
    coro_stop(take(&builds.scanner));
    group_stop(&builds.running);
}
