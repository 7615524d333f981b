#include "timers.h"

#include "chore.h"
#include "metrics/metrics.h"
#include "runner.h"
#include "samples.h"
#include "scheduler.h"

#define PERIOD_MS 500
#define BATCH 200
#define SAMPLE_BATCH 50
#define SAMPLE_TIMEOUT_MS 10000
/* A guest is active if it has used this share of a core, or the network, since the last sample. */
#define ACTIVE_CPU_PERCENT 5

METRIC_COUNTER(fired_count, "space_timers_fired_total",
               "Operations that idle rules and snapshot schedules have queued.", "verb");
METRIC_HISTOGRAM(pass_seconds, "space_timer_pass_seconds",
                 "Looks for timers that are due, by whether they found any.", "found");

static int fire(struct error *err)
{
    int64_t start_us = clock_us();
    AUTO_ROWS PGresult *rows = NULL;
    int count =
        db_query(scheduler.db, "SELECT * FROM fire_timers($1)", DB_ARGS(DB_INT(BATCH)), &rows, err);
    if (count >= 0)
        metric_since(&pass_seconds, start_us, count > 0 ? "some" : "none");
    for (int i = 0; i < count; i++) {
        if (!db_text(rows, i, "fired"))
            continue;
        metric_add(&fired_count, 1, db_text(rows, i, "fired"));
        runner_look_at(db_text(rows, i, "sandbox"));
    }
    return count < 0 ? count : count >= BATCH;
}

/* The counters are the guest's word, so they are cut to fit; all that it can gain by lying is what
 * it could by spinning. A first sample counts as activity, since nothing is known before it. */
static void record_activity(const char *sandbox_id, const Node__Stats *stats)
{
    static const char sql[] =
        "UPDATE sandboxes SET guest_active_at = CASE"
        "    WHEN (guest_sample->>'bytes')::bigint = $3"
        "      AND $2::bigint - (guest_sample->>'cpu_us')::bigint BETWEEN 0 AND $4::int * 10000"
        "        * extract(epoch FROM now() - (guest_sample->>'at')::timestamptz)"
        "    THEN guest_active_at ELSE now() END,"
        "  guest_sample = jsonb_build_object('at', now(), 'cpu_us', $2, 'bytes', $3) "
        "WHERE id = $1";
    struct error ignored;
    execute(scheduler.db, sql,
            DB_ARGS(sandbox_id, DB_INT(stats->usage->cpu_usage_us & INT64_MAX),
                    DB_INT(stats->traffic ? stats->traffic->forwarded_bytes & INT64_MAX : 0),
                    DB_INT(ACTIVE_CPU_PERCENT)),
            &ignored);
}

/* Only guests with a rule on their activity: four times within its time, and twice a minute. */
static int sample_guests(struct error *err)
{
    static const char sql[] =
        "UPDATE sandboxes SET guest_sample_due_at = now() + interval '1 s' * (SELECT"
        "  least(30, min(after_s) / 4.0) FROM jsonb_to_recordset(lifecycle->'stages')"
        "  AS stage (source text, after_s bigint) WHERE source = 'guest') "
        "WHERE id IN (SELECT id FROM sandboxes WHERE guest_sample_due_at <= now()"
        "  ORDER BY guest_sample_due_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED) "
        "RETURNING id, node_id";
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db, sql, DB_ARGS(DB_INT(SAMPLE_BATCH)), &rows, err);
    samples_take(rows, SAMPLE_TIMEOUT_MS, record_activity);
    return count < 0 ? count : count == SAMPLE_BATCH;
}

void timers_start(void)
{
    static const struct chore firing = {"fire timers", fire, PERIOD_MS};
    static const struct chore sampling = {"sample guests", sample_guests, PERIOD_MS};
    chore_start(&firing);
    chore_start(&sampling);
}
