#include "collector.h"

#include "background.h"
#include "durable/collect.h"

#include "base/log.h"
#include "metrics/metrics.h"
#include "settings/settings.h"

METRIC_COUNTER(collected, "space_object_collected_chunks_total",
               "Unused chunks that were deleted.");
METRIC_COUNTER(rounds, "space_object_collections_total", "Collections of chunks, by result.",
               "result");

struct collector {
    struct store *store;
    bool requested;
    struct coro *coro;
};

struct round {
    struct vault vault;
    uint64_t deleted;
};

static int collect(void *arg, struct error *err)
{
    struct round *round = arg;
    return collect_run(&round->vault, &round->deleted, err);
}

static int sweep(void *objects, UNUSED struct error *err)
{
    objects_sweep(objects);
    return 0;
}

static void run(void *arg)
{
    struct collector *collector = arg;
    struct store *store = collector->store;
    while (coro_sleep(settings.object_gc_interval_s * 1000) == 0) {
        struct task task = {0};
        struct error err;
        background_run(&task, BACKGROUND_YIELDING, sweep, store->objects, &err);
        if (!collector->requested)
            continue;
        collector->requested = false;
        struct round round = {.vault = {store->objects, &task, store->pool}};
        int result = background_run(&task, BACKGROUND_YIELDING, collect, &round, &err);
        metric_add(&collected, (double)round.deleted);
        metric_add(&rounds, 1, error_name(result));
        store_count_traffic(store);
        if (result < 0 && result != ERR_CANCELED) {
            log_warn("cannot collect unused chunks", LOG_ERROR(&err));
            collector->requested = true;
        }
    }
}

struct collector *collector_start(struct store *store)
{
    struct collector *collector = xcalloc(1, sizeof(*collector));
    collector->store = store;
    collector->requested = true;
    collector->coro = coro_start(run, collector);
    return collector;
}

void collector_stop(struct collector *collector)
{
    coro_stop(collector->coro);
    free(collector);
}

void collector_request(struct collector *collector)
{
    collector->requested = true;
}
