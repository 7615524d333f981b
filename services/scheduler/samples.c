#include "samples.h"

#include "nodes.h"

struct sample {
    const char *sandbox_id, *node_id;
    int64_t deadline;
    sample_fn record;
};

static void take_one(void *arg)
{
    const struct sample *sample = arg;
    Node__StatsRequest request = NODE__STATS_REQUEST__INIT;
    request.sandbox_id = (char *)sample->sandbox_id;
    struct error ignored;
    AUTO_MESSAGE Node__Stats *stats = NULL;
    int result =
        node_call(sample->node_id, "ReadStats", &request, &stats, sample->deadline, &ignored);
    if (result == 0 && stats->usage)
        sample->record(sample->sandbox_id, stats);
}

void samples_take(const PGresult *rows, int64_t timeout_ms, sample_fn record)
{
    int count = PQntuples(rows);
    AUTO_FREE struct sample *samples = xcalloc(count + 1, sizeof(*samples));
    struct group samplers = {0};
    for (int i = 0; i < count; i++) {
        samples[i] = (struct sample){db_text(rows, i, "id"), db_text(rows, i, "node_id"),
                                     deadline_in(timeout_ms), record};
        group_spawn(&samplers, take_one, &samples[i]);
    }
    group_wait(&samplers, NO_DEADLINE);
    group_stop(&samplers);
}
