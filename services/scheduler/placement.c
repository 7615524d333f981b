#include "placement.h"

#include "base/text.h"
#include "census.h"
#include "metrics/metrics.h"
#include "nodes.h"
#include "scheduler.h"

/* No launch waits for a census while the chore keeps up. */
#define USUAL_AGE_MS 30000
#define TRIES_MAX 4
#define NOT_RESTORABLE "snapshot_not_restorable"

METRIC_COUNTER(choices, "space_placements_total", "Nodes that were chosen, by the reason.",
               "reason");
METRIC_COUNTER(refusals, "space_placement_refusals_total",
               "Launches that the chosen node has refused.");
METRIC_HISTOGRAM(place_seconds, "space_placement_seconds",
                 "The choice of a sandbox's node, with its commit.");

struct wish {
    struct fleet_need need;
    /* What took the memory that is to be restored; empty if there is none. */
    struct fleet_platform saved_on;
    /* Nothing else has a copy yet. */
    bool home_is_holder;
};

/* Before a launch is given up. Among many nodes, one more or less matters too little for the cost.
 */
static int take_recent_census(struct error *err)
{
    return census_take(census_period_ms() - CENSUS_PERIOD_MIN_MS, err);
}

/* A node may be able to restore what another version of its VMM has saved. */
static struct fleet_platform like_platform(const struct wish *wish)
{
    return fleet_platform_of(wish->saved_on.runtime, wish->saved_on.cpu_model, NULL);
}

static struct fleet_node *pick(const struct wish *wish, enum fleet_reason *ret_reason)
{
    struct fleet *fleet = census_fleet();
    struct fleet_need need = wish->need;
    const struct fleet_node *home = fleet_find(fleet, need.home_node);
    if (home && !wish->home_is_holder && home->launches_since_report >= FLEET_BUSY_LAUNCHES)
        need.home_node = NULL;

    bool has_memory = wish->saved_on.runtime[0];
    need.platform = has_memory ? &wish->saved_on : census_preferred_platform();
    struct fleet_node *node = fleet_choose(fleet, &need, ret_reason);
    if (!need.platform || (node && *ret_reason != FLEET_LAST_RESORT))
        return node;
    struct fleet_platform like = like_platform(wish);
    need.platform = has_memory ? &like : NULL;
    return fleet_choose(fleet, &need, ret_reason);
}

static int explain_none(const struct wish *wish, struct error *err)
{
    const struct fleet *fleet = census_fleet();
    struct fleet_platform like = like_platform(wish);
    bool any_is_open = false, any_is_like = false;
    for (size_t i = 0; i < fleet_count(fleet); i++) {
        any_is_open |= fleet_at(fleet, i)->is_open;
        any_is_like |= fleet_platform_fits(&fleet_at(fleet, i)->platform, &like);
    }
    if (any_is_open && !any_is_like)
        return error_reason(err, ERR_PRECONDITION, NOT_RESTORABLE,
                            "its memory needs the runtime %s and the CPU %s, which no node has; "
                            "its disk can still be booted",
                            like.runtime, like.cpu_model);
    return error_set(err, ERR_UNAVAILABLE, "waiting for a node%s",
                     !any_is_open             ? ""
                     : like.runtime[0]        ? " that can restore its memory"
                     : wish->need.needs_image ? " that has its image"
                                              : "");
}

static int choose(const struct wish *wish, bool needs_room, char ret_node_id[UUID_SIZE],
                  struct error *err)
{
    static const char *const names[] = {[FLEET_HOME] = "home",
                                        [FLEET_WARM] = "warm",
                                        [FLEET_CACHED] = "cached",
                                        [FLEET_ROOM] = "room",
                                        [FLEET_LAST_RESORT] = "last_resort"};
    enum fleet_reason reason = FLEET_LAST_RESORT;
    if (census_take(USUAL_AGE_MS, err) < 0)
        return error_failure(err->code);
    struct fleet_node *node = pick(wish, &reason);
    if (!node || (needs_room && reason == FLEET_LAST_RESORT)) {
        if (take_recent_census(err) < 0)
            return error_failure(err->code);
        node = pick(wish, &reason);
    }
    if (!node)
        return explain_none(wish, err);
    if (needs_room && reason == FLEET_LAST_RESORT)
        return error_reason(err, ERR_CAPACITY, "memory_full", "no node has room for it");
    census_charge(node, &wish->need);
    metric_add(&choices, 1, names[reason]);
    text_copy(ret_node_id, UUID_SIZE, node->id);
    return 0;
}

static struct wish wish_of(const struct operation *operation)
{
    bool is_new = !operation->saved_id;
    struct wish wish = {
        .need = {.digest = operation->template_digest,
                 .size = {operation->vcpus, operation->memory_mib, operation->disk_mib},
                 .takes_warm = is_new,
                 .needs_image = is_new && !operation->release_capture_id,
                 .home_node = operation->holder_id
                                  ?: is_new ? NULL
                                            : operation->home_id},
        .home_is_holder = operation->holder_id,
    };
    for (size_t i = 0; i < operation->refusal_count; i++)
        wish.need.avoid[i] = operation->refused_by[i];
    if (operation->saved_is_restorable && operation->saved_runtime && operation->saved_cpu_model)
        wish.saved_on = fleet_platform_of(operation->saved_runtime, operation->saved_cpu_model,
                                          operation->saved_vmm_version);
    return wish;
}

/* The census may not know yet that a node has been cordoned, so the database has the last word on
 * whether it takes work. Unless `to_place` is NULL, that is the commit which places it there. */
static int choose_open(const struct wish *wish, bool needs_room, struct operation *to_place,
                       char ret_node_id[UUID_SIZE], struct error *err)
{
    for (int tries = 0; tries < TRIES_MAX; tries++) {
        if (choose(wish, needs_room, ret_node_id, err) < 0)
            return error_failure(err->code);
        int is_open = to_place
                          ? operation_place(to_place, ret_node_id, err)
                          : db_query(scheduler.db, "SELECT FROM nodes WHERE id = $1 AND takes_work",
                                     DB_ARGS(ret_node_id), NULL, err);
        if (is_open != 0)
            return MIN(is_open, 0);
        if (census_take(0, err) < 0)
            return error_failure(err->code);
    }
    return error_set(err, ERR_UNAVAILABLE, "waiting for a node");
}

static int place(struct operation *operation, struct error *err)
{
    int64_t start_us = clock_us();
    struct wish wish = wish_of(operation);
    char node_id[UUID_SIZE];
    int result = choose_open(&wish, false, operation, node_id, err);
    if (result == 0)
        metric_since(&place_seconds, start_us);
    return result;
}

/* The create may have been accepted before any node had told of its images. */
static int look_for_template(const struct operation *operation, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(scheduler.db,
                         "WITH pinned AS (UPDATE sandboxes"
                         "  SET template_digest = resolve_template(template)"
                         "  WHERE id = $1 AND template_digest IS NULL RETURNING template_digest) "
                         "SELECT FROM pinned WHERE template_digest IS NULL"
                         "  AND EXISTS (SELECT FROM nodes WHERE images IS NOT NULL)",
                         DB_ARGS(operation->sandbox_id), &row, err);
    return count == 0 ? error_set(err, ERR_UNAVAILABLE, "waiting for a node") : MIN(count, 0);
}

int placement_ensure(struct operation *operation, struct error *err)
{
    if (operation->is_placed)
        return 0;
    if (!nodes_are_many())
        return error_set(err, ERR_UNAVAILABLE, "waiting for a node");
    return operation->template_digest ? place(operation, err) : look_for_template(operation, err);
}

bool placement_try_another(struct operation *operation, struct error *refusal)
{
    bool is_full = refusal->code == ERR_CAPACITY;
    if (!nodes_are_many() || !(is_full || text_equal(refusal->reason, NOT_RESTORABLE)))
        return false;
    metric_add(&refusals, 1);
    if (is_full)
        census_shun(operation->node_id);
    text_copy(operation->refused_by[operation->refusal_count++], UUID_SIZE, operation->node_id);
    if (operation->refusal_count == REFUSALS_MAX)
        return false;

    struct wish wish = wish_of(operation);
    enum fleet_reason reason;
    struct error err;
    if (take_recent_census(&err) == 0 && !pick(&wish, &reason))
        return false;
    if (place(operation, &err) == 0)
        return true;
    *refusal = err;
    return false;
}

int placement_choose(const struct placement_need *need, char ret_node_id[UUID_SIZE],
                     struct error *err)
{
    struct wish wish = {
        .need = {.digest = need->digest,
                 .size = {need->vcpus, need->memory_mib, need->disk_mib},
                 .home_node = need->home_node,
                 .avoid = {need->leaves_node ?: need->avoid_node, need->avoid_node}},
        .home_is_holder = true,
    };
    if (census_take(USUAL_AGE_MS, err) < 0)
        return error_failure(err->code);
    const struct fleet_node *left = fleet_find(census_fleet(), need->leaves_node);
    if (left)
        wish.saved_on = left->platform;
    return choose_open(&wish, need->needs_room, NULL, ret_node_id, err);
}
