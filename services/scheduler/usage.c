#include "usage.h"

#include "base/text.h"
#include "chore.h"
#include "node.pb-c.h"
#include "scheduler.h"

#define PERIOD_MS 10000
#define BATCH 50
#define TIMEOUT_MS 5000
#define AMOUNT(value) DB_INT((value)&INT64_MAX)

static void sample(void *sandbox_id)
{
    Node__StatsRequest request = NODE__STATS_REQUEST__INIT;
    request.sandbox_id = sandbox_id;
    struct error ignored;
    AUTO_MESSAGE Node__Stats *stats = NULL;
    if (rpc_call(scheduler.vm_manager, "ReadStats", &request, &stats, deadline_in(TIMEOUT_MS),
                 &ignored) < 0 ||
        !stats->usage)
        return;
    const Guest__Usage *usage = stats->usage;
    execute(scheduler.db, "SELECT record_usage($1, $2, $3, $4, $5, $6)",
            DB_ARGS(sandbox_id, AMOUNT(usage->cpu_usage_us), AMOUNT(usage->memory_current_bytes),
                    AMOUNT(usage->memory_cache_bytes), AMOUNT(usage->disk_used_bytes),
                    AMOUNT(usage->disk_total_bytes)),
            &ignored);
}

/* Leaves out those that another scheduler, or the api, has just sampled. */
static int sample_batch(struct error *err)
{
    static char after[UUID_SIZE];
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db,
                         "SELECT id FROM sandboxes s WHERE state = 'running' "
                         "  AND deadline_action IS NOT NULL AND ($1::uuid IS NULL OR id < $1) "
                         "  AND NOT EXISTS (SELECT FROM usage_samples WHERE sandbox_id = s.id "
                         "                  AND at > now() - interval '5 s') "
                         "ORDER BY id DESC LIMIT $2",
                         DB_ARGS(*after ? after : NULL, DB_INT(BATCH)), &rows, err);
    struct group samplers = {0};
    for (int i = 0; i < count; i++)
        group_spawn(&samplers, sample, (void *)db_text(rows, i, "id"));
    group_wait(&samplers, NO_DEADLINE);
    group_stop(&samplers);
    text_copy(after, sizeof(after), count == BATCH ? db_text(rows, count - 1, "id") : "");
    return count < 0 ? count : count == BATCH;
}

void usage_start(void)
{
    static const struct chore sampling = {"sample usage", sample_batch, PERIOD_MS};
    chore_start(&sampling);
}
