#include "core/feed.h"

#include "base/text.h"
#include "core/operation.h"
#include "queue/queue.h"
#include "settings/settings.h"

#define FEED_BATCH 100
#define RETRY_MS 250
/* A scheduler that dies between its commit and its message leaves a change unannounced. */
#define RECHECK_MS 10000

static int peek_operations(const struct feed *feed, int limit, PGresult **ret, struct error *err)
{
    /* In a sandbox's feed, an operation's events wait until the earlier operations have ended.
     * That way none can appear behind a position that a reader has passed. */
    return core_query(
        "SELECT * FROM ("
        "  SELECT CASE WHEN $3::uuid IS NULL THEN o.position * 1048576 ELSE 0 END + e.sequence "
        "           AS position, "
        "         e.sequence, e.operation_id, o.verb, e.type, e.state, e.message, "
        "         coalesce(o.sandbox_id, o.volume_id) AS sandbox_id, o.volume_id, "
        "         o.args->'recovery' AS recovery, "
        "         o.origin, rfc3339(e.created_at) AS created_at, "
        "         CASE WHEN e.state NOT IN ('queued', 'running') THEN o.result_state END "
        "           AS sandbox_state "
        "  FROM operations o JOIN operation_events e ON e.operation_id = o.id "
        "  WHERE o.org_id = $1 AND (o.sandbox_id = $2 OR o.id = $3) "
        "    AND o.position >= $4::bigint / 1048576 "
        "    AND (o.id = $3 OR $3 IS NULL AND NOT EXISTS ("
        "    SELECT FROM operations "
        "    WHERE sandbox_id = $2 AND position < o.position AND completed_at IS NULL))"
        ") event WHERE position > $4 ORDER BY position LIMIT $5",
        DB_ARGS(feed->org_id, feed->sandbox_id, *feed->operation_id ? feed->operation_id : NULL,
                DB_INT(feed->after), DB_INT(limit + 1)),
        ret, err);
}

int feed_open_operation(const char *org_id, const char *id, int64_t after, struct feed *ret,
                        struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = operation_get(org_id, id, &rows, err);
    if (r < 0)
        return r;
    *ret = (struct feed){.org_id = org_id, .after = after, .peek = peek_operations};
    text_copy(ret->sandbox_id, UUID_SIZE, operation_at(rows, 0).sandbox_id);
    text_copy(ret->operation_id, UUID_SIZE, id);
    return 0;
}

int feed_open_sandbox(const char *org_id, const char *id, int64_t after, struct feed *ret,
                      struct error *err)
{
    /* A reader that resumes may yet have to learn of the deletion. */
    int r =
        core_query_row(NULL,
                       "SELECT FROM sandboxes "
                       "WHERE org_id = $1 AND id = $2 AND (state <> 'deleted' OR $3::bigint > 0)",
                       DB_ARGS(org_id, id, DB_INT(after)), "sandbox", NULL, err);
    if (r < 0)
        return r;
    *ret = (struct feed){.org_id = org_id, .after = after, .peek = peek_operations};
    text_copy(ret->sandbox_id, UUID_SIZE, id);
    return 0;
}

void feed_close(struct feed *feed)
{
    queue_watch_stop(&feed->watch);
}

static int has_more_to_come(const struct feed *feed, struct error *err)
{
    return core_query(
        "SELECT FROM operations "
        "WHERE sandbox_id = $1 AND completed_at IS NULL AND ($2::uuid IS NULL OR id = $2) "
        "UNION ALL SELECT FROM sandboxes WHERE id = $1 AND state <> 'deleted' AND $2 IS NULL",
        DB_ARGS(feed->sandbox_id, *feed->operation_id ? feed->operation_id : NULL), NULL, err);
}

/* Whether more can come is asked first, so that the last events are not missed. */
static int feed_take(struct feed *feed, PGresult **ret, struct error *err)
{
    int live = (feed->is_live ?: has_more_to_come)(feed, err);
    if (live < 0)
        return live;
    AUTO_ROWS PGresult *rows = NULL;
    int count = feed->peek(feed, FEED_BATCH, &rows, err);
    if (count < 0)
        return count;
    feed->ended = !live && count <= FEED_BATCH;
    if (count > 0) {
        feed->after = db_int(rows, count - 1, "position");
        *ret = take(&rows);
    }
    return count;
}

int feed_next(struct feed *feed, PGresult **ret, struct error *err)
{
    if (!feed->watch)
        feed->watch = queue_watch_start(core.queue, feed->sandbox_id);
    int64_t give_up = NO_DEADLINE;
    while (!feed->ended) {
        int r = feed_take(feed, ret, err);
        if (r == ERR_UNAVAILABLE && clock_ms() < give_up) {
            if (give_up == NO_DEADLINE)
                give_up = deadline_in(settings.api_reconnect_s * 1000);
            r = coro_sleep(RETRY_MS);
        } else if (r != 0 || feed->ended) {
            return r;
        } else {
            give_up = NO_DEADLINE;
            r = queue_watch_wait(feed->watch, deadline_in(RECHECK_MS));
        }
        if (r == ERR_CANCELED)
            return wait_error(err, r, "wait for events");
    }
    return 0;
}

struct operation_event operation_event_at(const PGresult *rows, int row)
{
    return (struct operation_event){
        .sequence = db_int(rows, row, "sequence"),
        .operation_id = db_text(rows, row, "operation_id"),
        .sandbox_id = db_text(rows, row, "sandbox_id"),
        .verb = db_text(rows, row, "verb"),
        .origin = db_text(rows, row, "origin"),
        .is_of_volume = db_text(rows, row, "volume_id") != NULL,
        .recovery = db_text(rows, row, "recovery"),
        .sandbox_state = db_text(rows, row, "sandbox_state"),
        .type = db_text(rows, row, "type"),
        .state = db_text(rows, row, "state"),
        .message = db_text(rows, row, "message"),
        .created_at = db_text(rows, row, "created_at"),
    };
}
