/* Each pool has a coroutine, its keeper, which makes all changes but claims. So a release that is
 * slow to start, or fails to, holds up no other. A keeper takes one step at a time and then looks
 * afresh. While it changes a VM, that VM is off the pool's list. */
#include "pool.h"

#include "agent.h"
#include "base.h"
#include "base/log.h"
#include "base/text.h"
#include "capacity.h"
#include "metrics/metrics.h"
#include "node.h"
#include "pace.h"
#include "startup.h"

#include <string.h>

#define POOLS_MAX 64
#define TARGET_MAX 1000
/* Only the next VM to be claimed runs. An idle guest costs CPU; a paused one costs none. */
#define AWAKE_COUNT 1
#define CHECK_PERIOD_MS 30000
#define RETRY_MAX_MS 5000
/* Each try may be a boot, and only its owner can mend a release. */
#define EXTRA_RETRY_MAX_MS 300000

METRIC_GAUGE(warm_vms, "space_warm_vms", "VMs that are ready in warm pools.");
METRIC_COUNTER(claims, "space_pool_claims_total", "Creates, by whether a pool had a VM.", "result");

struct pool {
    struct shape shape;
    Node__Release *release;
    uint32_t target;
    bool wanted, is_extra, prepared, warming, has_served;
    struct error problem;
    int64_t retry_at, check_at;
    struct vm *vms[TARGET_MAX]; /* the first is claimed first */
    uint32_t count;
    LIST_ENTRY(pool) link;
};

static struct {
    LIST_HEAD(, pool) list;
    bool ready;
    uint32_t warm_count;
    uint64_t warm_mib;
    struct lock refilling; /* one VM at a time, for all pools */
    struct group keepers;
} pools;

static struct pool *find_pool(const struct shape *shape)
{
    struct pool *pool;
    LIST_FOREACH(pool, &pools.list, link)
        if (shape_equal(&pool->shape, shape))
            return pool;
    return NULL;
}

bool pool_is_wanted(const struct shape *shape)
{
    const struct pool *pool = find_pool(shape);
    return pool && pool->wanted;
}

bool pool_has_vm(const struct shape *shape)
{
    const struct pool *pool = find_pool(shape);
    return pool && pool->count > 0;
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
static int add_vm(struct pool *pool, const Node__Release *release, struct error *err)
{
    struct vm *vm = NULL;
    int result = base_restore(&pool->shape, release, NULL, &vm, err)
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

/* A claim asks nothing of the guest, so a hung one has to be found ahead. It can be claimed, and
 * even destroyed, while it is asked. */
static void check_next_vm(struct pool *pool)
{
    pool->check_at = deadline_in(CHECK_PERIOD_MS);
    if (pool->count == 0 || pool->vms[0]->paused || pool->vms[0]->ended)
        return;
    char id[UUID_SIZE];
    text_copy(id, sizeof(id), pool->vms[0]->identity.id);
    struct error err;
    if (agent_check_warm(pool->vms[0], &err) == 0 || coro_is_canceled())
        return;
    if (pool->count > 0 && text_equal(pool->vms[0]->identity.id, id)) {
        log_warn("a warm VM does not answer", LOG_TEXT("vm", id), LOG_ERROR(&err));
        vm_destroy(take_vm(pool, 0));
    }
}

static bool has_room(const struct pool *pool)
{
    struct error ignored;
    return pool->count < pool->target &&
           capacity_check_memory(pools.warm_mib + pool->shape.memory_mib, &ignored) == 0;
}

/* A base snapshot that is missing is made first, so that no other pool waits for that. */
static int refill(struct pool *pool, struct error *err)
{
    AUTO_MESSAGE Node__Release *release = message_copy(pool->release);
    pool->warming = true;
    node_changed();
    int result = base_prepare(&pool->shape, release, err);
    pool->prepared |= result == 0;
    if (result == 0 && lock_acquire(&pools.refilling, NO_DEADLINE) == 0) {
        result = has_room(pool) ? add_vm(pool, release, err) : 0;
        lock_release(&pools.refilling);
    }
    pool->warming = false;
    node_changed();
    return result;
}

/* Returns 1 after a step, 0 if there is nothing to do, or an error. */
static int tend(struct pool *pool, bool rests, struct error *err)
{
    /* Pools use only memory that no sandbox was promised, and give it up when one is. */
    bool over_limit = capacity_committed_mib() + pools.warm_mib > node_memory_limit_mib();
    for (uint32_t i = pool->count; i-- > 0;) {
        if (pool->vms[i]->ended || i >= pool->target || over_limit) {
            vm_destroy(take_vm(pool, i));
            return 1;
        }
    }
    for (uint32_t i = 0; i < MIN(pool->count, AWAKE_COUNT); i++)
        if (pool->vms[i]->paused)
            return wake_vm(pool, i, err) ?: 1;
    if (rests || !pool->wanted)
        return 0;
    return has_room(pool) || (!pool->prepared && !pool->is_extra) ? refill(pool, err) ?: 1 : 0;
}

static void update_readiness(void)
{
    const struct pool *pool;
    LIST_FOREACH(pool, &pools.list, link)
        if (pool->wanted && !pool->is_extra && !pool->has_served)
            return;
    if (!pools.ready)
        node_changed();
    pools.ready = true;
}

/* Tells the scheduler what has changed. Trouble that passes by itself is not worth a word. */
static void report(struct pool *pool, int result, const struct error *err, unsigned failures)
{
    pool->has_served |= result == 0 || (pool->prepared && (pool->target == 0 || pool->count > 0));
    /* A node whose disk is full has to come up, for anything to be deleted. */
    pool->has_served |= result < 0 && text_equal(err->reason, "disk_full");
    update_readiness();
    bool lasting = result < 0 && (!error_is_transient(result) || failures > 10);
    struct error problem = lasting ? *err : (struct error){0};
    text_sanitize(problem.message);
    if (text_equal(problem.message, pool->problem.message))
        return;
    /* What a release's commands print is not for the log. */
    if (lasting)
        log_warn("cannot fill a warm pool", LOG_TEXT("release", pool->shape.template_digest),
                 LOG_TEXT("error",
                          text_equal(err->reason, STARTUP_FAILED) ? err->reason : err->message));
    pool->problem = problem;
    node_changed();
}

static int64_t retry_pause_ms(const struct pool *pool, int result, int64_t failures)
{
    if (pool->is_extra && !error_is_transient(result))
        return MIN(RETRY_MAX_MS * failures * failures, EXTRA_RETRY_MAX_MS);
    return MIN(100 * failures, RETRY_MAX_MS);
}

static void keep_pool(void *arg)
{
    struct pool *pool = arg;
    for (unsigned failures = 0; !coro_is_canceled() && (pool->wanted || pool->count > 0);) {
        pace_wait_for_quiet();
        if (clock_ms() >= pool->check_at)
            check_next_vm(pool);
        struct error err;
        bool rests = clock_ms() < pool->retry_at;
        int result = tend(pool, rests, &err);
        if (result < 0)
            pool->retry_at = deadline_in(retry_pause_ms(pool, result, ++failures));
        else if (!rests)
            failures = 0;
        if (!rests && !coro_is_canceled())
            report(pool, result, &err, failures);
        if (result == 0 && pool->wanted)
            waitq_wait(&node.changed, rests ? MIN(pool->retry_at, pool->check_at) : pool->check_at);
    }
    LIST_REMOVE(pool, link);
    while (pool->count > 0)
        vm_destroy(take_vm(pool, 0));
    message_free(pool->release);
    free(pool);
    node_changed();
}

void pool_stop(void)
{
    group_stop(&pools.keepers);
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
            group_spawn(&pools.keepers, keep_pool, pool);
        }
        message_free(pool->release);
        pool->release = message_copy(list->pools[i]->release);
        pool->is_extra = list->pools[i]->is_extra;
        pool->wanted = true;
        pool->target = list->pools[i]->target;
    }
    update_readiness();
    node_changed();
    return 0;
}

struct vm *pool_claim(const struct shape *shape)
{
    for (struct pool *pool; (pool = find_pool(shape)) && pool->count > 0 && !coro_is_canceled();) {
        struct error err;
        struct vm *vm = take_vm(pool, 0);
        if (!vm_is_ending(vm) && vm_resume(vm, &err) == 0) {
            metric_add(&claims, 1, "hit");
            return vm;
        }
        vm_destroy(vm);
    }
    metric_add(&claims, 1, "miss");
    return NULL;
}

static Node__PoolCount *count_of(const struct pool *pool)
{
    Common__Shape shape = shape_to_message(&pool->shape);
    Node__PoolCount count = NODE__POOL_COUNT__INIT;
    count.shape = &shape;
    count.ready = pool->count;
    count.warming = pool->warming;
    count.problem = (char *)pool->problem.message;
    return message_copy(&count);
}

struct pool_status pool_status(void)
{
    struct pool_status status = {
        .ready = pools.ready, .warm_count = pools.warm_count, .problem = ""};
    const struct pool *pool;
    LIST_FOREACH(pool, &pools.list, link) {
        if (!pool->is_extra && pool->problem.code != 0)
            status.problem = pool->problem.message;
        status.counts = xreallocarray(status.counts, status.count + 1, sizeof(Node__PoolCount *));
        status.counts[status.count++] = count_of(pool);
    }
    return status;
}

void pool_status_free(struct pool_status *status)
{
    for (size_t i = 0; i < status->count; i++)
        message_free(status->counts[i]);
    free(status->counts);
}
