#include "park.h"

#include "base/clock.h"
#include "base/text.h"
#include "cgroup.h"
#include "postgres.h"
#include "roster.h"
#include "say.h"
#include "state.h"
#include "unit_metric.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#define POLL_MIN_MS 20
#define POLL_MAX_MS 500
#define REPORT_MIN_MS 1000
#define REPORT_MAX_MS 15000
#define API_GRACE_MS 30000
#define WAKE_PATIENCE_S 300
#define NAMED_MAX 20
#define UPLOADED_METRIC "space_object_uploaded_bytes_total"

/* Each of these queries gives {"left", "moves", "notes"}: how many things are still to be waited
 * for, a value that changes with any progress, and a line for each thing that went wrong or has not
 * ended. They take the position of the last operation before this command's. */

#define SANDBOX_LABEL "'sbx_' || s.id || coalesce(' (' || s.name || ')', '')"
#define OUR_FAILURES                                                                         \
    "SELECT DISTINCT ON (sandbox_id) sandbox_id, coalesce(error_message, state) AS why "     \
    "FROM operations WHERE origin = 'stack' AND position > %" PRIu64 " AND completed_at IS " \
    "NOT NULL AND state <> 'succeeded' ORDER BY sandbox_id, position"

#define SUSPENDS_QUERY                                                                             \
    "WITH failed AS (" OUR_FAILURES "), "                                                          \
    "open AS (SELECT DISTINCT ON (sandbox_id) * FROM operations WHERE completed_at IS NULL "       \
    "  ORDER BY sandbox_id, position), "                                                           \
    "unsaved AS (SELECT " SANDBOX_LABEL " AS label, f.why, o.progress, o.id IS NOT NULL AS busy, " \
    "  coalesce(f.why, s.state || coalesce(', ' || coalesce(o.error_message, "                     \
    "    nullif(o.progress, ''), o.verb || ' is ' || o.state), '')) AS note "                      \
    "  FROM sandboxes s LEFT JOIN failed f ON f.sandbox_id = s.id "                                \
    "  LEFT JOIN open o ON o.sandbox_id = s.id "                                                   \
    "  WHERE s.state NOT IN ('deleting', 'deleted') AND ("                                         \
    "    s.state NOT IN ('suspended', 'stopped', 'failed') OR (s.state = 'failed' AND "            \
    "    f.why IS NOT NULL) OR EXISTS (SELECT FROM operations WHERE sandbox_id = s.id AND "        \
    "    completed_at IS NULL AND verb NOT IN ('suspend', 'delete')))) "                           \
    "SELECT json_build_object('left', count(*) FILTER (WHERE why IS NULL), "                       \
    "  'busy', count(*) FILTER (WHERE busy), 'failed', count(why), 'down', going_down(), "         \
    "  'moves', md5(string_agg(label || coalesce(progress, ''), '' ORDER BY label)), "             \
    "  'notes', (array_agg(label || ': ' || note ORDER BY label))[:%d]) FROM unsaved"

#define UPLOADS_QUERY                                                              \
    "SELECT json_build_object('left', count(*), 'failed', count(upload_problem), " \
    "  'down', going_down(), 'moves', count(*), "                                  \
    "  'notes', (array_agg(DISTINCT upload_problem) FILTER "                       \
    "  (WHERE upload_problem IS NOT NULL))[:%d], "                                 \
    "  'captures', (SELECT count(*) FROM captures WHERE state <> 'purging')) FROM pending_uploads"

#define WAKES_QUERY                                                                        \
    "WITH failed AS (" OUR_FAILURES ") "                                                   \
    "SELECT json_build_object('left', count(DISTINCT sandbox_id), "                        \
    "  'moves', md5(string_agg(id || progress, '' ORDER BY id)), "                         \
    "  'failed', (SELECT count(*) FROM failed), "                                          \
    "  'notes', (SELECT (array_agg(" SANDBOX_LABEL " || ': ' || why ORDER BY s.id))[:%d] " \
    "            FROM failed JOIN sandboxes s ON s.id = sandbox_id)) "                     \
    "FROM operations WHERE origin = 'stack' AND completed_at IS NULL"

/* One wait: it polls, reports what is left, and notices when nothing moves. */
struct watch {
    const struct stack *stack;
    int64_t patience_s;
    const char *doing;
    json_t *latest;
    int64_t started, moved_at, reported_at, pause_ms;
    int reported_left;
    double sent_bytes; /* of uploads */
};

static struct watch watch_start(const struct stack *stack, int64_t patience_s, const char *doing)
{
    int64_t now = clock_ms();
    return (struct watch){stack, patience_s, doing, NULL, now, now, now, POLL_MIN_MS, 0, 0};
}

static void watch_free(struct watch *watch)
{
    json_decref(watch->latest);
}

static int count_of(const struct watch *watch, const char *key)
{
    return (int)json_integer_value(json_object_get(watch->latest, key));
}

static const char *sandboxes(int count)
{
    return count == 1 ? "sandbox" : "sandboxes";
}

static int query_number(const struct stack *stack, const char *sql, uint64_t *ret,
                        struct error *err)
{
    AUTO_BUF struct buf result = {0};
    if (postgres_query(stack, sql, &result, err) < 0)
        return error_failure(err->code);
    if (!result.length || !text_to_u64(text_trim(result.data), INT64_MAX, ret))
        return error_set(err, ERR_PROTOCOL, "the database did not answer with a number");
    return 0;
}

static int last_operation(const struct stack *stack, uint64_t *ret, struct error *err)
{
    return query_number(stack, "SELECT coalesce(max(position), 0) FROM operations", ret, err);
}

static int watch_poll(struct watch *watch, const char *sql, struct error *err)
{
    AUTO_BUF struct buf result = {0};
    json_t *now = NULL;
    if (postgres_query(watch->stack, sql, &result, err) < 0 ||
        json_parse(buf_text(&result), result.length, &now, err) < 0)
        return error_failure(err->code);
    if (!json_equal(json_object_get(now, "moves"), json_object_get(watch->latest, "moves")))
        watch->moved_at = clock_ms();
    json_decref(watch->latest);
    watch->latest = now;
    return 0;
}

/* Fails with ERR_TIMEOUT when the patience has run out. */
static int watch_pause(struct watch *watch, struct error *err)
{
    int64_t now = clock_ms();
    if (now - watch->moved_at > watch->patience_s * 1000)
        return error_set(err, ERR_TIMEOUT, "there was no progress for %d s",
                         (int)watch->patience_s);
    int left = count_of(watch, "left");
    if (now - watch->reported_at >=
            (left == watch->reported_left ? REPORT_MAX_MS : REPORT_MIN_MS) &&
        left) {
        char sent[48] = "";
        if (watch->sent_bytes > 0)
            text_format(sent, sizeof(sent), "; %.0f MiB sent", watch->sent_bytes / MIB(1));
        say("  %d still %s after %d s%s", left, watch->doing, (int)((now - watch->started) / 1000),
            sent);
        watch->reported_at = now;
        watch->reported_left = left;
    }
    sleep_ms(watch->pause_ms);
    watch->pause_ms = MIN(watch->pause_ms * 3 / 2, POLL_MAX_MS);
    return 0;
}

static void say_notes(const struct watch *watch, int total)
{
    const json_t *notes = json_object_get(watch->latest, "notes");
    size_t index;
    const json_t *note;
    json_array_foreach(notes, index, note)
        say("  %s", json_string_value(note) ?: "");
    if (json_array_size(notes) == NAMED_MAX && total > NAMED_MAX)
        say("  and %d more", total - NAMED_MAX);
}

static sigset_t ctrl_c(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    return signals;
}

static bool take_ctrl_c(void)
{
    sigset_t signals = ctrl_c();
    return sigtimedwait(&signals, NULL, &(struct timespec){0}) > 0;
}

/* Without a supervisor, waiting for a unit that has died is in vain. */
static int check_units(const struct stack *stack, struct error *err)
{
    static const enum unit_id needed[] = {UNIT_POSTGRES, UNIT_STORE, UNIT_VM_MANAGER,
                                          UNIT_SCHEDULER};
    struct roster roster = roster_read(stack);
    if (roster.is_outdated)
        return error_set(err, ERR_PRECONDITION,
                         "an earlier release started the services; `spaceport up` replaces them "
                         "while the sandboxes run");
    for (size_t i = 0; !roster.supervisor && i < ARRAY_LEN(needed); i++)
        if (!roster.units[needed[i]].pid)
            return error_set(err, ERR_PRECONDITION,
                             "%s and the supervisor are not running; `spaceport up` replaces them "
                             "while the sandboxes run",
                             units[needed[i]].name);
    return 0;
}

static int refuse_requests(const struct stack *stack, struct error *err)
{
    if (fs_replace(AT_FDCWD, RUN_PATH(stack, PARKING_FILE), "", 0, 0644, FS_CACHED, err) < 0)
        return error_failure(err->code);
    AUTO_CLOSE int pidfd = cgroup_open_process(UNIT_CGROUP(stack, units[UNIT_API].name),
                                               roster_read(stack).units[UNIT_API].pid);
    if (pidfd >= 0 && !process_stop(pidfd, SIGTERM, API_GRACE_MS))
        say("warning: api did not stop within %d s, and was killed", API_GRACE_MS / 1000);
    return 0;
}

void park_admit_requests(const struct stack *stack)
{
    unlink(RUN_PATH(stack, PARKING_FILE));
}

/* Returns 1 once there is nothing more to wait for. */
static int suspend_step(struct watch *watch, uint64_t *since, struct error *err)
{
    /* It waits for the claims under way, which the statement that calls it cannot see. */
    uint64_t ignored;
    if (*since == UINT64_MAX &&
        (query_number(watch->stack, "SELECT going_down()::integer", &ignored, err) < 0 ||
         last_operation(watch->stack, since, err) < 0))
        return error_failure(err->code);
    bool is_first = !watch->latest;
    AUTO_FREE char *sql = xasprintf(SUSPENDS_QUERY, *since, NAMED_MAX);
    if (watch_poll(watch, sql, err) < 0)
        return error_failure(err->code);
    int left = count_of(watch, "left");
    if (!left)
        return 1;
    if (is_first) {
        say("Suspending %d %s...", left, sandboxes(left));
        watch->reported_left = left;
    }
    /* A sandbox that was busy is queued by a later call, which also tries a failed one again. */
    uint64_t queued;
    bool all_are_queued = count_of(watch, "busy") >= left + count_of(watch, "failed");
    return all_are_queued ? 0 : query_number(watch->stack, "SELECT park_sandboxes()", &queued, err);
}

static int await_suspends(struct watch *watch, struct error *err)
{
    for (uint64_t since = UINT64_MAX;;) {
        struct error problem;
        int rc = suspend_step(watch, &since, &problem);
        if (rc > 0)
            return 0;
        if (check_units(watch->stack, err) < 0)
            return error_failure(err->code);
        if (take_ctrl_c())
            return error_set(err, ERR_CANCELED, "interrupted");
        if (watch_pause(watch, err) < 0)
            return rc < 0 ? error_set(err, ERR_TIMEOUT, "%s", problem.message) : ERR_TIMEOUT;
    }
}

static int suspend_all(const struct stack *stack, int64_t patience_s, struct error *err)
{
    AUTO(watch_free) struct watch watch = watch_start(stack, patience_s, "to suspend");
    int rc = await_suspends(&watch, err);
    int unsaved = count_of(&watch, "left") + count_of(&watch, "failed");
    if (rc == ERR_CANCELED || !unsaved)
        return rc;
    say("Not suspended:");
    say_notes(&watch, unsaved);
    return rc < 0 ? rc
                  : error_set(err, ERR_PRECONDITION, "%d %s could not be suspended", unsaved,
                              sandboxes(unsaved));
}

/* One large upload is progress too. The count starts again when the store does. */
static void note_sent_bytes(struct watch *watch, double *last_total)
{
    double total = unit_metric(watch->stack, UNIT_STORE, UPLOADED_METRIC);
    if (*last_total >= 0 && total > *last_total) {
        watch->sent_bytes += total - *last_total;
        watch->moved_at = clock_ms();
    }
    if (total > 0 || *last_total < 0)
        *last_total = total;
}

/* Returns whether the database has any capture, or cannot say. */
static bool await_uploads(const struct stack *stack, int64_t patience_s)
{
    AUTO(watch_free) struct watch watch = watch_start(stack, patience_s, "to upload");
    AUTO_FREE char *sql = xasprintf(UPLOADS_QUERY, NAMED_MAX);
    struct error err;
    double last_total = -1;
    for (bool announced = false;;) {
        note_sent_bytes(&watch, &last_total);
        if (watch_poll(&watch, sql, &err) == 0) {
            int left = count_of(&watch, "left");
            if (left == count_of(&watch, "failed"))
                break;
            if (!announced) {
                say("Uploading %d saved state%s; Ctrl-C goes on without waiting...", left,
                    left == 1 ? "" : "s");
                watch.reported_left = left;
            }
            announced = true;
        }
        if (take_ctrl_c() || check_units(stack, &err) < 0 || watch_pause(&watch, &err) < 0)
            break;
    }
    int left = count_of(&watch, "left");
    if (left) {
        say("warning: %d saved state%s only in the pool. Keep the pool; the next `up` uploads "
            "what is missing.",
            left, left == 1 ? " is" : "s are");
        say_notes(&watch, 0);
    }
    return !watch.latest || count_of(&watch, "captures");
}

int park_sandboxes(const struct stack *stack, int64_t patience_s, bool *ret_stores_objects,
                   struct error *err)
{
    /* One that is pending is what ended a foreground `up`. */
    sigset_t signals = ctrl_c();
    sigprocmask(SIG_BLOCK, &signals, NULL);
    take_ctrl_c();
    if (check_units(stack, err) < 0 || refuse_requests(stack, err) < 0 ||
        suspend_all(stack, patience_s, err) < 0)
        return error_failure(err->code);
    *ret_stores_objects = await_uploads(stack, patience_s);
    return 0;
}

static int check_signals(struct error *err)
{
    sigset_t pending;
    if (sigpending(&pending) == 0 &&
        (sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM)))
        return error_set(err, ERR_CANCELED, "interrupted");
    return 0;
}

static int wake_all(const struct stack *stack, struct error *err)
{
    uint64_t since, queued;
    if (last_operation(stack, &since, err) < 0 ||
        query_number(stack, "SELECT unpark_sandboxes()", &queued, err) < 0)
        return error_wrap(err, "`spaceport up` will try again");
    if (!queued)
        return 0;
    say("Waking %d %s...", (int)queued, sandboxes((int)queued));

    AUTO(watch_free) struct watch watch = watch_start(stack, WAKE_PATIENCE_S, "to wake");
    watch.reported_left = (int)queued;
    AUTO_FREE char *sql = xasprintf(WAKES_QUERY, since, NAMED_MAX);
    while (watch_poll(&watch, sql, err) < 0 || count_of(&watch, "left"))
        if (check_signals(err) < 0 || watch_pause(&watch, err) < 0)
            return error_wrap(err, "the rest goes on in the background");
    int failed = count_of(&watch, "failed");
    if (failed) {
        say("warning: %d %s did not wake; `spaceport wake` tries again:", failed,
            sandboxes(failed));
        say_notes(&watch, failed);
    }
    return 0;
}

void park_undo(const struct stack *stack)
{
    park_admit_requests(stack);
    struct error err;
    if (wake_all(stack, &err) < 0)
        say("warning: not every sandbox is awake; %s", err.message);
}
