#include "output_log.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define RECORD_MAX_BYTES KIB(64)
#define READERS 3
#define STEPS 6000

static uint8_t data[RECORD_MAX_BYTES];

/* A record's contents follow from its number. */
static size_t length_of(uint64_t seq)
{
    return seq % 3 ? RECORD_MAX_BYTES - seq % 1000 : 1 + seq % 7;
}

static void append(struct output_log *log, int64_t now_ms)
{
    uint64_t seq = log->next_seq;
    memset(data, (uint8_t)seq, length_of(seq));
    output_log_append(log, seq % 2, data, length_of(seq), now_ms);
}

static size_t fill(struct output_log *log, int64_t now_ms)
{
    size_t count = 0;
    for (; count < 1000 && output_log_has_room(log, OUTPUT_LEAD_BYTES, now_ms); count++)
        append(log, now_ms);
    return count;
}

static size_t cost_between(uint64_t first_seq, uint64_t next_seq)
{
    size_t cost = 0;
    for (uint64_t seq = first_seq; seq < next_seq; seq++)
        cost += length_of(seq) + OUTPUT_RECORD_OVERHEAD_BYTES;
    return cost;
}

static void a_reader_that_left_holds_the_writer_only_for_the_grace_period(UNUSED void **state)
{
    AUTO(output_log_free) struct output_log log;
    output_log_init(&log);
    struct output_reader reader;
    output_log_join(&log, &reader, 0);
    assert_in_range(fill(&log, 0), 16, 32);
    output_log_leave(&log, &reader, 5);

    assert_int_equal(fill(&log, 4 + OUTPUT_GRACE_MS), 0);
    output_log_trim(&log, 0, 4 + OUTPUT_GRACE_MS);
    assert_int_equal(log.first_seq, 1);
    assert_int_equal(fill(&log, 5 + OUTPUT_GRACE_MS), 1000);
    assert_true(log.first_seq > 1);
}

static void a_reader_beyond_the_end_starts_over(UNUSED void **state)
{
    AUTO(output_log_free) struct output_log log;
    output_log_init(&log);
    append(&log, 0);
    const uint64_t positions[] = {1, 2, UINT64_MAX};
    for (size_t i = 0; i < ARRAY_LEN(positions); i++) {
        struct output_reader reader;
        output_log_join(&log, &reader, positions[i]);
        assert_int_equal(output_log_skip_gap(&log, &reader), i > 0);
        assert_int_equal(output_log_read(&log, &reader) != NULL, i > 0);
        output_log_leave(&log, &reader, 0);
    }
}

struct world {
    struct output_log log;
    struct output_reader readers[READERS];
    /* The model: each reader's next record, or 0 while it is away, and the same for the departed.
     */
    uint64_t wants[READERS];
    uint64_t departed_wants;
    int64_t now_ms, departed_ms;
    unsigned short random[3];
    size_t gaps, stalls;
};

static size_t pick(struct world *world, size_t bound)
{
    return (size_t)nrand48(world->random) % bound;
}

static uint64_t model_pace(const struct world *world)
{
    uint64_t pace = world->departed_wants;
    for (size_t i = 0; i < READERS; i++)
        pace = MAX(pace, world->wants[i]);
    return pace ? MAX(pace, world->log.first_seq) : 0;
}

static void step_write(struct world *world)
{
    uint64_t pace = model_pace(world);
    bool room = !pace || cost_between(pace, world->log.next_seq) < OUTPUT_LEAD_BYTES;
    assert_int_equal(output_log_has_room(&world->log, OUTPUT_LEAD_BYTES, world->now_ms), room);
    if (room)
        append(&world->log, world->now_ms);
    world->stalls += !room;
}

static void step_read(struct world *world, size_t i)
{
    bool fell_out = world->wants[i] < world->log.first_seq;
    assert_int_equal(output_log_skip_gap(&world->log, &world->readers[i]), fell_out);
    world->gaps += fell_out;
    uint64_t seq = world->wants[i] = MAX(world->wants[i], world->log.first_seq);

    const struct output_record *record = output_log_read(&world->log, &world->readers[i]);
    assert_int_equal(record == NULL, seq == world->log.next_seq);
    if (!record)
        return;
    assert_int_equal(record->seq, seq);
    assert_int_equal(record->is_stderr, seq % 2);
    assert_int_equal(record->length, length_of(seq));
    assert_int_equal(record->data[record->length - 1], (uint8_t)seq);
    world->wants[i]++;
}

static void step_join_or_leave(struct world *world, size_t i)
{
    if (world->wants[i]) {
        output_log_leave(&world->log, &world->readers[i], world->now_ms);
        world->departed_wants = MAX(world->departed_wants, world->wants[i]);
        world->departed_ms = world->now_ms;
        world->wants[i] = 0;
    } else {
        world->wants[i] = world->log.next_seq - pick(world, MIN(world->log.next_seq, 300));
        output_log_join(&world->log, &world->readers[i], world->wants[i] - 1);
    }
}

static void step(struct world *world)
{
    world->now_ms += (int64_t)pick(world, 200);
    if (world->now_ms >= world->departed_ms + OUTPUT_GRACE_MS)
        world->departed_wants = 0;

    uint64_t pace = model_pace(world), first_seq = world->log.first_seq;
    size_t action = pick(world, 1000), i = pick(world, READERS);
    size_t max_bytes = OUTPUT_LOG_MAX_BYTES;
    if (action < 2) {
        max_bytes = pick(world, OUTPUT_LOG_MAX_BYTES);
        output_log_trim(&world->log, max_bytes, world->now_ms);
    } else if (action < 12) {
        step_join_or_leave(world, i);
    } else if (action < 300) {
        step_write(world);
    } else if (world->wants[i] && pick(world, i * i + 1) == 0) {
        step_read(world, i);
    }

    /* It is bounded, keeps what is unread, and drops no more than it must. */
    const struct output_log *log = &world->log;
    assert_int_equal(output_log_size(log), cost_between(log->first_seq, log->next_seq));
    assert_true(output_log_size(log) <= OUTPUT_LOG_MAX_BYTES);
    assert_true(!pace || log->first_seq <= pace);
    if (log->first_seq != first_seq)
        assert_true(cost_between(log->first_seq - 1, log->next_seq) > max_bytes);
}

static void it_follows_its_model_whatever_the_readers_do(UNUSED void **state)
{
    size_t gaps = 0, stalls = 0;
    for (unsigned short seed = 0; seed < 20; seed++) {
        struct world world = {.random = {seed, seed, 1}};
        output_log_init(&world.log);
        for (size_t i = 0; i < STEPS; i++)
            step(&world);
        for (size_t i = 0; i < READERS; i++) {
            if (world.wants[i])
                step_join_or_leave(&world, i);
        }
        output_log_free(&world.log);
        gaps += world.gaps;
        stalls += world.stalls;
    }
    assert_true(gaps > 0 && stalls > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reader_that_left_holds_the_writer_only_for_the_grace_period),
        cmocka_unit_test(a_reader_beyond_the_end_starts_over),
        cmocka_unit_test(it_follows_its_model_whatever_the_readers_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
