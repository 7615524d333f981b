#include "usage.h"

#include "base/text.h"
#include "chore.h"
#include "samples.h"
#include "scheduler.h"

#define PERIOD_MS 10000
#define BATCH 50
/* Among many sandboxes, each is sampled less often rather than the database kept busy. */
#define BATCH_PAUSE_MS 500
#define TIMEOUT_MS 5000
#define AMOUNT(value) DB_INT((value)&INT64_MAX)

static void record_usage(const char *sandbox_id, const Node__Stats *stats)
{
    struct error ignored;
    const Guest__Usage *usage = stats->usage;
    execute(scheduler.db, "SELECT record_usage($1, $2, $3, $4, $5, $6)",
            DB_ARGS(sandbox_id, AMOUNT(usage->cpu_usage_us), AMOUNT(usage->memory_current_bytes),
                    AMOUNT(usage->memory_cache_bytes), AMOUNT(usage->disk_used_bytes),
                    AMOUNT(usage->disk_total_bytes)),
            &ignored);
}

/* Leaves out those that the api has just sampled. */
static int sample_batch(struct error *err)
{
    static char after[UUID_SIZE];
    AUTO_ROWS PGresult *rows = NULL;
    int count =
        db_query(scheduler.db,
                 "SELECT id, node_id FROM sandboxes s WHERE state = 'running' "
                 "  AND deadline_action IS NOT NULL AND id < $1 "
                 "  AND NOT EXISTS (SELECT FROM usage_samples WHERE sandbox_id = s.id "
                 "                  AND at > now() - interval '5 s') "
                 "ORDER BY id DESC LIMIT $2",
                 DB_ARGS(*after ? after : "ffffffff-ffff-ffff-ffff-ffffffffffff", DB_INT(BATCH)),
                 &rows, err);
    samples_take(rows, TIMEOUT_MS, record_usage);
    text_copy(after, sizeof(after), count == BATCH ? db_text(rows, count - 1, "id") : "");
    return count < 0 ? count : count == BATCH && coro_sleep(BATCH_PAUSE_MS) == 0;
}

void usage_start(void)
{
    static const struct chore sampling = {"sample usage", sample_batch, PERIOD_MS};
    chore_start_alone(&sampling);
}
