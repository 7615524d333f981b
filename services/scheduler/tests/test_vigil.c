#include "base/mem.h"
#include "base/text.h"
#include "vigil.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define NODES_MAX 6
#define LEASE_MS 12000L
#define TICK_MS 500

struct world {
    struct vigil vigil;
    size_t count;
    int64_t now_ms;
    bool is_blind; /* the scheduler or the database is away */
    struct {
        int64_t heartbeat, runs_until_ms;
        bool is_cut_off, is_terminated, is_lost;
    } nodes[NODES_MAX];
};

static void look(struct world *world)
{
    struct sighting *seen = xcalloc(NODES_MAX, sizeof(*seen));
    size_t count = 0;
    for (size_t i = 0; i < world->count; i++) {
        if (world->nodes[i].is_lost)
            continue;
        seen[count] = (struct sighting){.heartbeat = world->nodes[i].heartbeat,
                                        .lease_ms = LEASE_MS,
                                        .has_sandboxes = true,
                                        .is_terminated = world->nodes[i].is_terminated};
        text_format(seen[count++].id, UUID_SIZE, "%zu", i);
    }
    vigil_look(&world->vigil, seen, count, world->now_ms, world->now_ms);
    for (size_t i = 0; i < count; i++) {
        size_t index = seen[i].id[0] - '0';
        if (seen[i].verdict != VERDICT_LOST)
            continue;
        assert_true(world->nodes[index].runs_until_ms < world->now_ms);
        world->nodes[index].is_lost = true;
    }
}

/* Returns how many nodes are lost afterwards. */
static size_t pass(struct world *world, int64_t duration_ms)
{
    for (int64_t end_ms = world->now_ms + duration_ms; world->now_ms < end_ms;) {
        world->now_ms += TICK_MS;
        for (size_t i = 0; i < world->count && !world->is_blind; i++) {
            if (world->nodes[i].is_cut_off || world->now_ms % vigil_period_ms(LEASE_MS) != 0)
                continue;
            world->nodes[i].heartbeat++;
            world->nodes[i].runs_until_ms = world->now_ms + LEASE_MS;
        }
        if (!world->is_blind)
            look(world);
    }
    size_t lost = 0;
    for (size_t i = 0; i < world->count; i++)
        lost += world->nodes[i].is_lost;
    return lost;
}

static void one_of_two_is_lost_soon_after_its_lease(UNUSED void **state)
{
    struct world world = {.count = 2};
    pass(&world, 2 * LEASE_MS);
    world.nodes[1].is_cut_off = true;
    assert_int_equal(pass(&world, LEASE_MS), 0);
    assert_int_equal(world.vigil.nodes[1].verdict, VERDICT_SILENT);
    assert_int_equal(pass(&world, LEASE_MS / 2), 1);
    assert_true(world.nodes[1].is_lost);
    vigil_free(&world.vigil);
}

static void nodes_have_a_lease_to_report_after_any_outage(UNUSED void **state)
{
    for (int is_blind = 0; is_blind <= 1; is_blind++) {
        struct world world = {.count = 2};
        pass(&world, 2 * LEASE_MS);
        world.is_blind = is_blind;
        world.nodes[0].is_cut_off = world.nodes[1].is_cut_off = true;
        assert_int_equal(pass(&world, 20 * LEASE_MS), 0);
        world.is_blind = world.nodes[0].is_cut_off = false;
        assert_int_equal(pass(&world, LEASE_MS - 2000), 0);
        world.nodes[1].is_cut_off = false;
        assert_int_equal(pass(&world, 20 * LEASE_MS), 0);
        vigil_free(&world.vigil);
    }
}

static void most_nodes_are_lost_only_on_an_operators_word(UNUSED void **state)
{
    struct world world = {.count = 3};
    pass(&world, 2 * LEASE_MS);
    world.nodes[0].is_cut_off = world.nodes[1].is_cut_off = true;
    assert_int_equal(pass(&world, 20 * LEASE_MS), 0);
    world.nodes[0].is_terminated = true;
    assert_int_equal(pass(&world, TICK_MS), 1);
    assert_int_equal(pass(&world, 2 * LEASE_MS), 2);
    vigil_free(&world.vigil);
}

/* look() checks it. */
static void no_node_is_lost_while_it_may_run(UNUSED void **state)
{
    size_t lost = 0;
    for (unsigned run = 0, seed = 1; run < 300; run++) {
        struct world world = {.count = 1 + rand_r(&seed) % NODES_MAX};
        for (int step = 0; step < 30; step++) {
            size_t index = rand_r(&seed) % world.count;
            world.nodes[index].is_cut_off = rand_r(&seed) % 3 == 0;
            world.nodes[index].is_terminated = rand_r(&seed) % 9 == 0;
            world.is_blind = rand_r(&seed) % 7 == 0;
            pass(&world, rand_r(&seed) % LEASE_MS);
        }
        lost += pass(&world, 0);
        vigil_free(&world.vigil);
    }
    assert_true(lost > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_of_two_is_lost_soon_after_its_lease),
        cmocka_unit_test(nodes_have_a_lease_to_report_after_any_outage),
        cmocka_unit_test(most_nodes_are_lost_only_on_an_operators_word),
        cmocka_unit_test(no_node_is_lost_while_it_may_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
