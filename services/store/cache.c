#include "cache.h"

#include "background.h"
#include "census.h"
#include "durable/vault.h"
#include "snapshots.h"
#include "upkeep.h"

#include "base/log.h"
#include "base/text.h"
#include "metrics/metrics.h"
#include "settings/settings.h"

#define LEASE_MS 30000
#define SETTLE_MS 250
#define REFRESH_MS 15000
/* While the cache is over its limit: leases run out, and VMs end. */
#define RETRY_MS 3000
#define MAKE_ROOM_MS 10000

METRIC_GAUGE(cache_bytes, "space_snapshot_cache_bytes",
             "What the node's copies of durable snapshots take, each with its shared blocks.");
METRIC_COUNTER(evictions, "space_snapshot_evictions_total", "Copies that were evicted, by cause.",
               "cause");

struct use {
    char *id;
    int64_t at_ms;
    LIST_ENTRY(use) link;
};

struct cache {
    struct store *store;
    LIST_HEAD(, use) uses;
    bool requested;
    uint64_t wanted_bytes;
    uint64_t rounds_begun, rounds_ended, evicted;
    struct waitq changed, round_ended;
    struct coro *coro;
};

struct round {
    struct vault vault;
    uint64_t wanted_bytes;
    struct census census;
    bool pool_is_low;
    const Store__Snapshot *victim;
    struct error err;
};

static struct use *find_use(const struct cache *cache, const char *id)
{
    struct use *use;
    LIST_FOREACH(use, &cache->uses, link) {
        if (text_equal(use->id, id))
            break;
    }
    return use;
}

static bool is_leased(const struct use *use)
{
    return use && clock_ms() - use->at_ms < LEASE_MS;
}

void cache_touch(struct cache *cache, const char *id)
{
    struct error ignored;
    if (snapshots_check_id(id, &ignored) < 0)
        return;
    struct use *use = find_use(cache, id);
    if (!use) {
        use = xcalloc(1, sizeof(*use));
        use->id = xstrdup(id);
        LIST_INSERT_HEAD(&cache->uses, use, link);
    }
    use->at_ms = clock_ms();
}

static void use_free(struct use *use)
{
    free(use->id);
    free(use);
}

static void apply_uses(struct cache *cache, const struct census *census)
{
    for (struct use *use = LIST_FIRST(&cache->uses), *next; use; use = next) {
        next = LIST_NEXT(use, link);
        struct resident *resident = census_find(census, use->id);
        if (resident) {
            resident->used_unix_ms = clock_unix_ms() - (clock_ms() - use->at_ms);
        } else if (!is_leased(use)) {
            LIST_REMOVE(use, link);
            use_free(use);
        }
    }
}

static bool is_over_limit(const struct round *round)
{
    return round->census.durable_bytes > MIB(settings.snapshot_cache_mib);
}

static int measure(struct round *round)
{
    const struct pool *pool = round->vault.pool;
    struct pool_space space;
    if (pool_measure(pool, &space, &round->err) < 0)
        return round->err.code;
    round->pool_is_low = space.free_bytes < 2 * pool->reserve_bytes + round->wanted_bytes;
    return 0;
}

/* What has been deleted counts as free only after a commit. */
static int measure_again_if_low(struct round *round)
{
    return round->pool_is_low ? pool_commit(round->vault.pool, &round->err) ?: measure(round) : 0;
}

static int survey(void *arg)
{
    struct round *round = arg;
    if (measure(round) < 0 || measure_again_if_low(round) < 0 ||
        census_take(round->vault.pool, &round->census, &round->err) < 0)
        return round->err.code;
    if (!round->pool_is_low && !is_over_limit(round))
        return 0;
    return census_mark_ancestors(round->vault.pool, &round->census, &round->err);
}

static int check_victim(void *arg, struct error *err)
{
    struct round *round = arg;
    return vault_holds(&round->vault, round->victim, err);
}

static int delete_victim(void *arg)
{
    struct round *round = arg;
    const struct pool *pool = round->vault.pool;
    if (snapshots_delete(pool, round->victim->snapshot_id, &round->err) < 0)
        return round->err.code;
    return measure_again_if_low(round);
}

/* Returns 1 if the copy is gone. */
static int evict(struct cache *cache, struct round *round)
{
    struct store *store = cache->store;
    const char *id = round->victim->snapshot_id;
    if (is_leased(find_use(cache, id)))
        return 0;
    int held =
        background_run(round->vault.task, BACKGROUND_URGENT, check_victim, round, &round->err);
    if (held <= 0)
        return held;

    struct claim claim = {.snapshot_id = id};
    if (claims_acquire(&store->claims, &claim, &round->err) < 0)
        return round->err.code;
    int result = is_leased(find_use(cache, id)) ? 0 : loop_offload(delete_victim, round) ?: 1;
    claims_release(&store->claims, &claim);
    return result;
}

/* On a full pool a durable snapshot may lack its manifest's copy, so then all are asked about. */
static int trim(struct cache *cache, struct round *round)
{
    struct census *census = &round->census;
    if (loop_offload(survey, round) < 0)
        return round->err.code;
    apply_uses(cache, census);
    census_rank(census);

    for (size_t i = 0; i < census->count && (round->pool_is_low || is_over_limit(round)); i++) {
        const struct resident *resident = &census->residents[i];
        if (!round->pool_is_low && (!resident->durable || resident->ancestor))
            continue;
        const char *cause = round->pool_is_low ? "pool_low" : "limit";
        round->victim = resident->snapshot;
        int result = evict(cache, round);
        if (result < 0)
            return result;
        if (result == 0)
            continue;
        census->durable_bytes -= resident->durable ? resident->snapshot->size_bytes : 0;
        cache->evicted++;
        metric_add(&evictions, 1, cause);
        log_info("evicted a snapshot", LOG_TEXT("snapshot", resident->snapshot->snapshot_id),
                 LOG_TEXT("cause", cause));
        upkeep_request(cache->store->upkeep, true);
    }
    return 0;
}

static void run(void *arg)
{
    struct cache *cache = arg;
    struct store *store = cache->store;
    do {
        struct task task = {.threads = (size_t)settings.object_connections};
        struct round round = {.vault = {store->objects, &task, store->pool},
                              .wanted_bytes = cache->wanted_bytes};
        cache->requested = false;
        cache->wanted_bytes = 0;
        cache->rounds_begun++;
        int result = trim(cache, &round);
        if (result < 0 && result != ERR_CANCELED)
            log_warn("cannot evict snapshots", LOG_ERROR(&round.err));
        metric_set(&cache_bytes, (double)round.census.durable_bytes);
        store_count_traffic(store);
        bool soon = result == 0 && is_over_limit(&round);
        census_free(&round.census);
        cache->rounds_ended++;
        waitq_wake_all(&cache->round_ended);

        if (!cache->requested)
            waitq_wait(&cache->changed, deadline_in(soon ? RETRY_MS : REFRESH_MS));
    } while (coro_sleep(SETTLE_MS) == 0);
}

struct cache *cache_start(struct store *store)
{
    struct cache *cache = xcalloc(1, sizeof(*cache));
    cache->store = store;
    cache->coro = coro_start(run, cache);
    return cache;
}

void cache_stop(struct cache *cache)
{
    coro_stop(cache->coro);
    for (struct use *use = LIST_FIRST(&cache->uses), *next; use; use = next) {
        next = LIST_NEXT(use, link);
        use_free(use);
    }
    free(cache);
}

void cache_request(struct cache *cache)
{
    cache->requested = true;
    waitq_wake_all(&cache->changed);
}

bool cache_make_room(struct cache *cache, uint64_t size_bytes)
{
    uint64_t evicted = cache->evicted;
    uint64_t round = cache->rounds_begun + 1;
    cache->wanted_bytes += size_bytes;
    cache_request(cache);
    int64_t deadline = deadline_in(MAKE_ROOM_MS);
    while (cache->rounds_ended < round && waitq_wait(&cache->round_ended, deadline) == 0)
        continue;
    return cache->evicted > evicted;
}
