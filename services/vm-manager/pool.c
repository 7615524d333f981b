/* One coroutine, the keeper, makes all changes but claims. It takes one step at a time and then
 * looks afresh. While it works on a VM, that VM is off its pool's list. */
#include "pool.h"

#include "agent.h"
#include "base.h"
#include "base/log.h"
#include "base/text.h"
#include "capacity.h"
#include "metrics/metrics.h"
#include "node.h"
#include "pace.h"

#include <string.h>

#define POOLS_MAX 64
#define TARGET_MAX 1000
/* Only the next VM to be claimed runs. An idle guest costs CPU; a paused one costs none. */
#define AWAKE_COUNT 1

METRIC_GAUGE(warm_vms, "space_warm_vms", "VMs that are ready in warm pools.");
METRIC_COUNTER(claims, "space_pool_claims_total", "Creates, by whether a pool had a VM.", "result");

struct pool {
    struct shape shape;
    uint32_t target;
    bool wanted, prepared;
    struct vm *vms[TARGET_MAX]; /* the first is claimed first */
    uint32_t count;
    LIST_ENTRY(pool) link;
};

static struct {
    LIST_HEAD(, pool) list;
    bool configured, ready;
    struct error problem;
    uint32_t warm_count;
    uint64_t warm_mib;

    struct coro *keeper;
} pools;

static struct pool *find_pool(const struct shape *shape)
{
    struct pool *pool;
    LIST_FOREACH(pool, &pools.list, link)
        if (shape_equal(&pool->shape, shape))
            return pool;
    return NULL;
}

static void count_vm(const struct pool *pool, int change)
{
    pools.warm_count += change;
    pools.warm_mib += (int64_t)change * pool->shape.memory_mib;
    metric_set(&warm_vms, pools.warm_count);
    node_changed();
}

static void on_vm_failure(UNUSED void *owner)
{
    node_changed();
}

/* A running VM goes first. */
static void put_vm(struct pool *pool, struct vm *vm)
{
    uint32_t index = vm->paused ? pool->count : 0;
    memmove(pool->vms + index + 1, pool->vms + index,
            (pool->count++ - index) * sizeof(struct vm *));
    pool->vms[index] = vm;
    vm->on_failure = on_vm_failure;
    count_vm(pool, 1);
}

static struct vm *take_vm(struct pool *pool, uint32_t index)
{
    struct vm *vm = pool->vms[index];
    memmove(pool->vms + index, pool->vms + index + 1,
            (--pool->count - index) * sizeof(struct vm *));
    vm->on_failure = NULL;
    count_vm(pool, -1);
    return vm;
}

/* Emulation loses its translated code at each restore, and any VMM its page mappings: the calls
 * that a create and its first command will make are made once ahead. */
static int add_vm(struct pool *pool, struct error *err)
{
    struct vm *vm = NULL;
    int result = base_restore(&pool->shape, &vm, err)
                     ?: agent_activate(vm, "warm", err) ?: agent_warm(vm, false, err);
    if (result == 0 && pool->count >= AWAKE_COUNT)
        result = vm_pause(vm, err);
    if (result < 0) {
        vm_destroy(vm);
        return result;
    }
    put_vm(pool, vm);
    return 0;
}

static int wake_vm(struct pool *pool, uint32_t index, struct error *err)
{
    struct vm *vm = take_vm(pool, index);
    int result = vm_resume(vm, err);
    if (result < 0)
        vm_destroy(vm);
    else
        put_vm(pool, vm);
    return result;
}

/* Returns 1 after a step, 0 if there is nothing to do, or an error. */
static int tend(struct pool *pool, struct error *err)
{
    /* Pools use only memory that no sandbox was promised, and give it up when one is. */
    bool over_limit = capacity_committed_mib() + pools.warm_mib > node_memory_limit_mib();
    for (uint32_t i = pool->count; i-- > 0;) {
        if (pool->vms[i]->ended || i >= pool->target || over_limit) {
            vm_destroy(take_vm(pool, i));
            return 1;
        }
    }
    if (!pool->wanted) {
        LIST_REMOVE(pool, link);
        free(pool);
        return 1;
    }

    for (uint32_t i = 0; i < MIN(pool->count, AWAKE_COUNT); i++)
        if (pool->vms[i]->paused)
            return wake_vm(pool, i, err) ?: 1;
    if (!pool->prepared) {
        int result = base_prepare(&pool->shape, err);
        pool->prepared = result == 0;
        return result ?: 1;
    }
    if (pool->count < pool->target &&
        capacity_check_memory(pools.warm_mib + pool->shape.memory_mib, err) == 0)
        return add_vm(pool, err) ?: 1;
    return 0;
}

static bool all_can_serve(void)
{
    const struct pool *pool;
    LIST_FOREACH(pool, &pools.list, link)
        if (!pool->prepared || (pool->target > 0 && pool->count == 0))
            return false;
    return true;
}

/* Tells the scheduler what has changed. Trouble that passes by itself is not worth a word. */
static void report(int result, const struct error *err, unsigned failures)
{
    bool ready = pools.ready || (pools.configured && (result == 0 || all_can_serve()));
    bool lasting = result < 0 && (!error_is_transient(result) || failures > 10);
    const char *problem = lasting ? err->message : "";
    if (ready == pools.ready && text_equal(problem, pools.problem.message))
        return;
    if (lasting)
        log_warn("cannot fill a warm pool", LOG_ERROR(err));
    pools.ready = ready;
    text_copy(pools.problem.message, sizeof(pools.problem.message), problem);
    text_sanitize(pools.problem.message);
    node_changed();
}

static void keep_pools(UNUSED void *arg)
{
    for (unsigned failures = 0; !coro_is_canceled();) {
        pace_wait_for_quiet();
        struct error err;
        int result = 0;
        for (struct pool *pool = LIST_FIRST(&pools.list); pool; pool = LIST_NEXT(pool, link))
            if ((result = tend(pool, &err)) != 0)
                break;

        failures = result < 0 ? failures + 1 : 0;
        report(result, &err, failures);
        if (result < 0)
            coro_sleep(MIN(100 * failures, 5000));
        else if (result == 0)
            waitq_wait(&node.changed, deadline_in(30000));
    }
}

void pool_start(void)
{
    pools.keeper = coro_start(keep_pools, NULL);
}

void pool_stop(void)
{
    coro_stop(take(&pools.keeper));
    for (struct pool *pool = LIST_FIRST(&pools.list), *next; pool; pool = next) {
        next = LIST_NEXT(pool, link);
        while (pool->count > 0)
            vm_destroy(take_vm(pool, 0));
        free(pool);
    }
    LIST_INIT(&pools.list);
}

int pool_set_targets(const Node__PoolList *list, struct error *err)
{
    struct shape shapes[POOLS_MAX];
    if (list->n_pools > POOLS_MAX)
        return error_set(err, ERR_INVALID, "a node has at most %d pools", POOLS_MAX);
    for (size_t i = 0; i < list->n_pools; i++) {
        if (list->pools[i]->target > TARGET_MAX)
            return error_set(err, ERR_INVALID, "a pool has at most %d VMs", TARGET_MAX);
        if (shape_from_message(list->pools[i]->shape, &shapes[i], err) < 0)
            return ERR_INVALID;
    }

    struct pool *pool;
    LIST_FOREACH(pool, &pools.list, link) {
        pool->wanted = false;
        pool->target = 0;
    }
    for (size_t i = 0; i < list->n_pools; i++) {
        pool = find_pool(&shapes[i]);
        if (!pool) {
            pool = xcalloc(1, sizeof(*pool));
            pool->shape = shapes[i];
            LIST_INSERT_HEAD(&pools.list, pool, link);
        }
        pool->wanted = true;
        pool->target = list->pools[i]->target;
    }
    pools.configured = true;
    node_changed();
    return 0;
}

struct vm *pool_claim(const struct shape *shape)
{
    for (struct pool *pool; (pool = find_pool(shape)) && pool->count > 0 && !coro_is_canceled();) {
        struct error err;
        struct vm *vm = take_vm(pool, 0);
        if (!vm->ended && vm_resume(vm, &err) == 0) {
            metric_add(&claims, 1, "hit");
            return vm;
        }
        vm_destroy(vm);
    }
    metric_add(&claims, 1, "miss");
    return NULL;
}

struct pool_status pool_status(void)
{
    return (struct pool_status){pools.ready, pools.warm_count, pools.problem.message};
}
