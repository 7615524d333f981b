#include "core/idle.h"

#include "base/log.h"
#include "base/text.h"
#include "core/traced.h"
#include "queue/queue.h"

#define WRITE_DELAY_MS 250
#define RENEW_MS 20000
/* How long the holds of a process that has died stay in force. */
#define LEASE "60 s"
/* While the database is away. A release that is dropped leaves its hold to expire. */
#define RELEASED_MAX 65536

/* Each is an object of holds' ids and their sandboxes. */
static json_t *held, *unwritten, *released;
static struct waitq changed;
static struct coro *keeper;

enum readiness idle_take_readiness(const char *sandbox_id, const char *answer)
{
    if (text_equal(answer, "woken"))
        queue_push(core.queue, sandbox_id);
    if (text_equal(answer, "running"))
        return READINESS_RUNNING;
    if (text_equal(answer, "asleep"))
        return READINESS_ASLEEP;
    return text_equal(answer, "ended") ? READINESS_ENDED : READINESS_COMING;
}

int idle_access(const char *sandbox_id, bool is_command, enum readiness *ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r =
        traced_query(NULL, "SELECT access_sandbox(s, $2) AS answer FROM sandboxes s WHERE id = $1",
                     DB_ARGS(sandbox_id, is_command ? "t" : "f"), &rows, err);
    if (r < 0)
        return r;
    *ret = r == 0 ? READINESS_ENDED : idle_take_readiness(sandbox_id, db_text(rows, 0, "answer"));
    return 0;
}

int idle_set_timeout(const char *org_id, const char *sandbox_id, int64_t timeout_s,
                     const struct idempotency *idempotency, PGresult **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    if (core_query(
            "SELECT outcome, rfc3339(expires_at) AS expires_at "
            "FROM accept_timeout($1, $2, $3, $4, $5)",
            DB_ARGS(org_id, idempotency->key, idempotency->request, sandbox_id, DB_INT(timeout_s)),
            &rows, err) < 0 ||
        core_check_outcome(db_text(rows, 0, "outcome"), err) < 0)
        return error_failure(err->code);
    if (text_equal(db_text(rows, 0, "outcome"), "staged"))
        return error_set(err, ERR_PRECONDITION,
                         "the sandbox has no single timeout that suspends or deletes it: "
                         "update its `auto_lifecycle` instead");
    *ret = take(&rows);
    return 0;
}

void idle_hold_take(struct idle_hold *hold, const char *sandbox_id)
{
    if (*hold->id)
        return;
    uuid_generate(hold->id);
    AUTO_JSON json_t *sandbox = json_string(sandbox_id);
    json_object_set(held, hold->id, sandbox);
    json_object_set(unwritten, hold->id, sandbox);
    waitq_wake_all(&changed);
}

void idle_hold_release(struct idle_hold *hold)
{
    if (!*hold->id)
        return;
    if (json_object_size(released) < RELEASED_MAX)
        json_object_set(released, hold->id, json_object_get(held, hold->id));
    json_object_del(held, hold->id);
    json_object_del(unwritten, hold->id);
    *hold->id = '\0';
    waitq_wake_all(&changed);
}

static bool write_holds(bool all)
{
    AUTO_JSON json_t *releases = json_copy(released);
    AUTO_FREE char *held_text = json_format(all ? held : unwritten);
    AUTO_FREE char *released_text = json_format(releases);
    json_object_clear(unwritten);
    json_object_clear(released);
    struct error err;
    int r = core_query("SELECT keep_holds($1, $2, '" LEASE "')", DB_ARGS(held_text, released_text),
                       NULL, &err);
    if (r == ERR_UNAVAILABLE || r == ERR_CANCELED)
        json_object_update(released, releases);
    else if (r < 0)
        log_error("cannot record which sandboxes have open streams", LOG_ERROR(&err));
    return r >= 0;
}

static void keep_holds(UNUSED void *arg)
{
    int64_t renew_at = deadline_in(RENEW_MS);
    for (;;) {
        if (json_object_size(unwritten) + json_object_size(released) == 0)
            waitq_wait(&changed, json_object_size(held) > 0 ? renew_at : NO_DEADLINE);
        /* Gathers changes, and keeps the writes out of a short command's way. */
        if (coro_sleep(WRITE_DELAY_MS) < 0)
            return;
        bool all = clock_ms() >= renew_at;
        if (!write_holds(all))
            renew_at = clock_ms();
        else if (all)
            renew_at = deadline_in(RENEW_MS);
    }
}

void idle_start(void)
{
    held = json_object();
    unwritten = json_object();
    released = json_object();
    keeper = coro_start(keep_holds, NULL);
}

static void write_last_releases(UNUSED void *arg)
{
    write_holds(false);
}

void idle_stop(void)
{
    if (!keeper)
        return;
    coro_stop(take(&keeper));
    struct group last = {0};
    if (json_object_size(released) > 0)
        group_spawn(&last, write_last_releases, NULL);
    bool was_shielded = coro_shield(true);
    group_wait(&last, deadline_in(WRITE_DELAY_MS));
    coro_shield(was_shielded);
    group_stop(&last);
    json_decref(take(&held));
    json_decref(take(&unwritten));
    json_decref(take(&released));
}
