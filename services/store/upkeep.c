#include "upkeep.h"

#include "boot.h"

#include "base/fs.h"
#include "base/log.h"
#include "loop/loop.h"
#include "metrics/metrics.h"

#include <malloc.h>

/* Rounds are at least this far apart, which bounds the commits that a run of deletes causes. */
#define SETTLE_MS 500
/* Guests change the free space without a word to the store. */
#define REFRESH_MS 15000

METRIC_GAUGE(size_bytes, "space_pool_size_bytes", "The size of the pool's filesystem.");
METRIC_GAUGE(free_bytes, "space_pool_free_bytes", "The free space of the pool's filesystem.");
METRIC_GAUGE(reserve_bytes, "space_pool_reserve_bytes", "Creates fail with less free than this.");
METRIC_GAUGE(objects, "space_pool_objects", "What the pool holds, by kind.", "kind");

static const char *const kinds[] = {"templates", "snapshots", "vms", "boot"};

struct upkeep {
    const struct pool *pool;
    bool requested, after_delete;
    struct waitq changed;
    struct coro *coro;
};

struct round {
    const struct pool *pool;
    bool after_delete;
    struct pool_space space;
    size_t counts[ARRAY_LEN(kinds)];
    struct error err;
};

static int run_round(void *arg)
{
    struct round *round = arg;
    const struct pool *pool = round->pool;
    struct error *err = &round->err;
    malloc_trim(0);
    if (round->after_delete && (pool_commit(pool, err) < 0 || boot_sweep(pool, err) < 0))
        return err->code;

    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        AUTO(fs_names_free) struct fs_names list = {0};
        if (fs_list(pool->fd, kinds[i], &list, err) < 0)
            return err->code;
        round->counts[i] = list.count;
    }
    return pool_measure(pool, &round->space, err);
}

static void publish(const struct round *round)
{
    metric_set(&size_bytes, (double)round->space.total_bytes);
    metric_set(&free_bytes, (double)round->space.free_bytes);
    metric_set(&reserve_bytes, (double)round->pool->reserve_bytes);
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++)
        metric_set(&objects, (double)round->counts[i], kinds[i]);
}

static void run(void *arg)
{
    struct upkeep *upkeep = arg;
    do {
        struct round round = {.pool = upkeep->pool, .after_delete = upkeep->after_delete};
        upkeep->requested = upkeep->after_delete = false;
        if (loop_offload(run_round, &round) < 0)
            log_warn("upkeep of the pool failed", LOG_ERROR(&round.err));
        else
            publish(&round);

        if (!upkeep->requested)
            waitq_wait(&upkeep->changed, deadline_in(REFRESH_MS));
    } while (coro_sleep(SETTLE_MS) == 0);
}

struct upkeep *upkeep_start(const struct pool *pool)
{
    struct upkeep *upkeep = xcalloc(1, sizeof(*upkeep));
    upkeep->pool = pool;
    /* The last store may have ended between a delete and its round. */
    upkeep->after_delete = true;
    upkeep->coro = coro_start(run, upkeep);
    return upkeep;
}

void upkeep_stop(struct upkeep *upkeep)
{
    coro_stop(upkeep->coro);
    free(upkeep);
}

void upkeep_request(struct upkeep *upkeep, bool after_delete)
{
    upkeep->requested = true;
    upkeep->after_delete |= after_delete;
    waitq_wake_all(&upkeep->changed);
}
