/* Random fleets, each beside a plain model of it that is searched whole. */
#include "base/mem.h"
#include "base/text.h"
#include "fleet.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define SEEDS 300
#define NODES_MAX 60
#define DIGESTS 3

static const char *const digests[DIGESTS] = {"aa", "ab", "b"};
static const struct fleet_platform platforms[] = {
    {"fc", "one", "v1"}, {"fc", "one", "v2"}, {"fc", "two", "v1"}, {"qemu", "one", "v1"}};
static const struct fleet_platform any_fc = {"fc", "", ""}, any_version = {"fc", "one", ""};
static const struct fleet_platform *const wanted_platforms[] = {NULL, NULL, &any_fc, &any_version,
                                                                &platforms[1]};
static const struct fleet_size sizes[] = {{1, 512, 8192}, {2, 2048, 8192}};

struct model {
    unsigned seed;
    struct fleet *fleet;
    size_t count;
    struct {
        bool has_image[DIGESTS], has_template[DIGESTS];
        uint32_t warm[DIGESTS][ARRAY_LEN(sizes)];
    } nodes[NODES_MAX];
    /* Those of the last need. */
    size_t digest, size;
};

static void model_free(struct model *model)
{
    fleet_free(&model->fleet);
}

static size_t below(struct model *model, size_t bound)
{
    return (size_t)rand_r(&model->seed) % bound;
}

static struct fleet_node plain_node(size_t index)
{
    struct fleet_node node = {.is_open = true, .memory_limit_mib = 65536};
    text_format(node.id, sizeof(node.id), "node-%04zu", index);
    return node;
}

static void fill(struct model *model, unsigned seed)
{
    *model = (struct model){.seed = seed, .fleet = fleet_new(seed)};
    model->count = below(model, seed % 2 ? NODES_MAX : 5);
    for (size_t i = 0; i < model->count; i++) {
        struct fleet_node node = plain_node(i);
        node.platform = platforms[below(model, 4)];
        node.is_open = below(model, 4) > 0;
        node.is_last_resort = below(model, 8) == 0;
        node.memory_limit_mib = 1024 * (int64_t)below(model, 9);
        node.memory_committed_mib = 512 * (int64_t)below(model, 12);
        fleet_add_node(model->fleet, &node);
        for (size_t d = 0; d < DIGESTS; d++) {
            model->nodes[i].has_image[d] = below(model, 2);
            model->nodes[i].has_template[d] = below(model, 4) == 0;
            if (model->nodes[i].has_image[d])
                fleet_add_image(model->fleet, digests[d]);
            if (model->nodes[i].has_template[d])
                fleet_add_template(model->fleet, digests[d]);
            for (size_t s = 0; s < ARRAY_LEN(sizes); s++) {
                model->nodes[i].warm[d][s] = below(model, 5) ? 0 : below(model, 3);
                fleet_add_warm(model->fleet, digests[d], sizes[s], model->nodes[i].warm[d][s]);
            }
        }
    }
    fleet_seal(model->fleet);
}

static const char *any_id(struct model *model)
{
    size_t index = below(model, model->count + 1);
    return index < model->count ? fleet_at(model->fleet, index)->id : "unknown";
}

static struct fleet_need any_need(struct model *model)
{
    model->digest = below(model, DIGESTS);
    model->size = below(model, ARRAY_LEN(sizes));
    struct fleet_need need = {.digest = digests[model->digest], .size = sizes[model->size]};
    need.takes_warm = below(model, 2);
    need.needs_image = below(model, 4) == 0;
    need.platform = wanted_platforms[below(model, ARRAY_LEN(wanted_platforms))];
    need.only_node = below(model, 8) ? NULL : any_id(model);
    need.home_node = below(model, 3) ? NULL : any_id(model);
    for (size_t i = 0, count = below(model, 3); i < count; i++)
        need.avoid[i] = any_id(model);
    return need;
}

static bool is(const char *id, const struct fleet_node *node)
{
    return id && strcmp(id, node->id) == 0;
}

static bool may_have(const struct model *model, size_t index, const struct fleet_need *need)
{
    const struct fleet_node *node = fleet_at(model->fleet, index);
    if (!node->is_open || is(need->avoid[0], node) || is(need->avoid[1], node))
        return false;
    if (need->needs_image && !model->nodes[index].has_image[model->digest])
        return false;
    const struct fleet_platform *has = &node->platform, *wanted = need->platform;
    if (wanted && !(text_equal(has->runtime, wanted->runtime) &&
                    text_after(has->cpu_model, wanted->cpu_model) &&
                    text_after(has->vmm_version, wanted->vmm_version)))
        return false;
    return !need->only_node || is(need->only_node, node);
}

/* The best that can be said for a node, or -1 if it must not be chosen. */
static int merit(const struct model *model, size_t index, const struct fleet_need *need)
{
    const struct fleet_node *node = fleet_at(model->fleet, index);
    int64_t after_mib = node->memory_committed_mib + need->size.memory_mib;
    if (!may_have(model, index, need))
        return -1;
    if (node->is_last_resort || after_mib > node->memory_limit_mib)
        return FLEET_LAST_RESORT;
    if (is(need->home_node, node))
        return FLEET_HOME;
    if (need->takes_warm && model->nodes[index].warm[model->digest][model->size] > 0)
        return FLEET_WARM;
    bool is_busy = 5 * after_mib > 4 * node->memory_limit_mib || node->launches_since_report >= 16;
    return model->nodes[index].has_template[model->digest] && !is_busy ? FLEET_CACHED : FLEET_ROOM;
}

static void no_node_has_a_better_reason_than_the_chosen_one(UNUSED void **state)
{
    unsigned seen[FLEET_LAST_RESORT + 2] = {0};
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        AUTO(model_free) struct model model = {0};
        fill(&model, seed);
        for (int round = 0; round < 100; round++) {
            struct fleet_need need = any_need(&model);
            int best = -1;
            for (size_t i = 0; i < model.count; i++) {
                int its = merit(&model, i, &need);
                best = its >= 0 && (best < 0 || its < best) ? its : best;
            }
            seen[best + 1]++;

            enum fleet_reason reason;
            struct fleet_node *node = fleet_choose(model.fleet, &need, &reason);
            size_t index = node ? (size_t)(node - fleet_at(model.fleet, 0)) : 0;
            if (node ? merit(&model, index, &need) != best || (int)reason != best : best >= 0)
                fail_msg("seed %u, round %d: the best reason was %d", seed, round, best);
            if (!node)
                continue;
            fleet_charge(model.fleet, node, &need);
            uint32_t *warm = &model.nodes[index].warm[model.digest][model.size];
            *warm -= need.takes_warm && *warm > 0;
        }
    }
    for (size_t i = 0; i < ARRAY_LEN(seen); i++)
        assert_true(seen[i] > 100);
}

static struct fleet *equal_nodes(unsigned seed, size_t count)
{
    struct fleet *fleet = fleet_new(seed);
    for (size_t i = 0; i < count; i++) {
        struct fleet_node node = plain_node(i);
        fleet_add_node(fleet, &node);
    }
    fleet_seal(fleet);
    return fleet;
}

static void nodes_fill_evenly_and_to_the_brim(UNUSED void **state)
{
    const struct fleet_need need = {.digest = "a", .size = sizes[1]};
    for (unsigned seed = 1; seed <= 10; seed++) {
        size_t count = 20 * (size_t)seed;
        AUTO(fleet_free) struct fleet *fleet = equal_nodes(seed, count);
        enum fleet_reason reason;
        for (size_t placed = 1; placed <= 32 * count; placed++) {
            struct fleet_node *node = fleet_choose(fleet, &need, &reason);
            assert_int_equal(reason, FLEET_ROOM);
            fleet_charge(fleet, node, &need);
            assert_true(node->launches_since_report <= placed / count + 8);
        }
        assert_non_null(fleet_choose(fleet, &need, &reason));
        assert_int_equal(reason, FLEET_LAST_RESORT);
    }
}

static void a_pool_is_given_whole_and_only_to_nodes_that_may_have_it(UNUSED void **state)
{
    for (unsigned seed = 1; seed <= 10 * SEEDS; seed++) {
        AUTO(model_free) struct model model = {0};
        fill(&model, seed);
        struct fleet_need need = any_need(&model);
        uint32_t target = below(&model, 40), max_nodes = 1 + below(&model, 12), shares[NODES_MAX];
        int64_t before[NODES_MAX], spare[NODES_MAX];
        for (size_t i = 0; i < model.count; i++)
            spare[i] = before[i] = 1024 * (int64_t)below(&model, 10);
        int first = fleet_spread(model.fleet, &need, target, max_nodes, spare, shares);

        uint32_t total = 0, holders = 0, able = 0;
        for (size_t i = 0; i < model.count; i++) {
            int64_t taken = (int64_t)shares[i] * need.size.memory_mib;
            able += may_have(&model, i, &need);
            total += shares[i];
            holders += shares[i] > 0;
            assert_true(shares[i] == 0 || may_have(&model, i, &need));
            assert_true(spare[i] >= 0);
            assert_true((int)i == first || spare[i] == before[i] - taken);
            /* The first is overfilled only when all the others are full. */
            if (shares[i] > 0 && (int64_t)shares[first] * need.size.memory_mib > before[first])
                assert_true(spare[i] < need.size.memory_mib);
        }
        assert_int_equal(first >= 0, able > 0);
        assert_int_equal(total, able ? target : 0);
        assert_true(holders <= max_nodes);
    }
}

static void spread_in_plenty(struct fleet *fleet, uint32_t target, uint32_t *shares)
{
    int64_t spare[NODES_MAX];
    for (size_t i = 0; i < NODES_MAX; i++)
        spare[i] = 1 << 20;
    fleet_spread(fleet, &(struct fleet_need){.digest = "a", .size = sizes[0]}, target, 10, spare,
                 shares);
}

static void a_change_of_demand_or_of_nodes_moves_few_warm_vms(UNUSED void **state)
{
    AUTO(fleet_free) struct fleet *fleet = equal_nodes(1, NODES_MAX);
    uint32_t before[NODES_MAX] = {0}, after[NODES_MAX];
    for (uint32_t target = 1; target <= 40; target++) {
        spread_in_plenty(fleet, target, after);
        for (size_t i = 0; i < NODES_MAX; i++)
            assert_in_range(after[i], before[i], (target + 9) / 10);
        memcpy(before, after, sizeof(before));
    }
    for (size_t gone = 0; gone < NODES_MAX; gone++) {
        fleet_at(fleet, gone)->is_open = false;
        spread_in_plenty(fleet, 40, after);
        fleet_at(fleet, gone)->is_open = true;
        for (size_t i = 0; i < NODES_MAX; i++)
            assert_true(i == gone ? after[i] == 0 : after[i] >= before[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_node_has_a_better_reason_than_the_chosen_one),
        cmocka_unit_test(nodes_fill_evenly_and_to_the_brim),
        cmocka_unit_test(a_pool_is_given_whole_and_only_to_nodes_that_may_have_it),
        cmocka_unit_test(a_change_of_demand_or_of_nodes_moves_few_warm_vms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
