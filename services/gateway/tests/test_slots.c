/* The table of slots, with real notes and a model of the pins in the helper's place. */
#include "notes.h"
#include "pins.h"
#include "slots.h"

#include "base/log.h"
#include "base/text.h"
#include "guest/link.h"
#include "loop/loop.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

enum pin {
    ABSENT,
    HALF_MADE,
    FRESH,
    USED
};

static enum pin pins[SLOT_COUNT_MAX];
static bool making_fails;
static bool helper_is_gone; /* as after kill -9: nothing more is destroyed */

static char dir[32];
static int notes_fd = -1;
static struct slots *slots;
static struct error err;

int pins_list(struct fs_names *ret, UNUSED struct error *error)
{
    *ret = (struct fs_names){.names = xcalloc(SLOT_COUNT_MAX, sizeof(char *))};
    for (unsigned i = 0; i < SLOT_COUNT_MAX; i++)
        if (pins[i] != ABSENT)
            ret->names[ret->count++] = xasprintf("%u", i);
    return 0;
}

int pins_is_whole(uint32_t number, UNUSED struct error *error)
{
    return pins[number] >= FRESH;
}

int pins_make(uint32_t number, struct error *error)
{
    assert_int_equal(pins[number], ABSENT);
    coro_yield();
    if (making_fails)
        return error_set(error, ERR_INTERNAL, "no taps today");
    pins[number] = helper_is_gone ? HALF_MADE : FRESH;
    return 0;
}

int pins_destroy(uint32_t number, UNUSED struct error *error)
{
    coro_yield();
    if (!helper_is_gone)
        pins[number] = ABSENT;
    return 0;
}

static size_t count_pins(void)
{
    size_t count = 0;
    for (size_t i = 0; i < SLOT_COUNT_MAX; i++)
        count += pins[i] != ABSENT;
    return count;
}

static const char *vm(unsigned index)
{
    static char id[UUID_SIZE];
    text_format(id, sizeof(id), "00000000-0000-7000-8000-%012u", index);
    return id;
}

static void start(size_t spare_count)
{
    assert_int_equal(slots_start(notes_fd, spare_count, &slots, &err), 0);
}

static void crash(void)
{
    helper_is_gone = true;
    slots_stop(slots);
    helper_is_gone = false;
}

static void settle(void)
{
    for (int i = 0; i < 200; i++)
        coro_yield();
}

static void check_holder(const char *vm_id, uint32_t number, void *arg)
{
    const int *expected = arg;
    uint64_t index = 0;
    assert_true(text_to_u64(strrchr(vm_id, '-') + 1, 1000, &index));
    assert_int_equal(expected[index], number);
    assert_int_equal(pins[number], USED);
}

static int vms_keep_their_slots_and_never_get_a_used_one(UNUSED void *arg)
{
    int held[24];
    memset(held, -1, sizeof(held));
    size_t held_count = 0;
    unsigned seed = 1;
    start(2);
    for (int step = 0; step < 3000; step++) {
        unsigned index = (unsigned)rand_r(&seed) % ARRAY_LEN(held);
        int action = rand_r(&seed) % 20;
        if (action < 9) {
            int number = slots_acquire(slots, vm(index), &err);
            assert_true(number >= 0);
            assert_true(held[index] < 0 ? pins[number] == FRESH : number == held[index]);
            held_count += held[index] < 0;
            held[index] = number;
            pins[number] = USED;
        } else if (action < 16) {
            assert_int_equal(slots_release(slots, vm(index), &err), 0);
            held_count -= held[index] >= 0;
            held[index] = -1;
        } else if (action < 19) {
            coro_yield();
        } else {
            crash();
            start(index % 3);
        }
        assert_int_equal(slots_held_count(slots), held_count);
        slots_each_held(slots, check_holder, held);
    }
    slots_stop(slots);
    assert_int_equal(count_pins(), held_count);
    return 0;
}

static void acquire_for_vm_zero(void *arg)
{
    *(int *)arg = slots_acquire(slots, vm(0), &err);
}

static int concurrent_calls_for_one_vm_share_a_slot(UNUSED void *arg)
{
    start(0);
    int numbers[5];
    struct group calls = {0};
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        group_spawn(&calls, acquire_for_vm_zero, &numbers[i]);
    group_wait(&calls, NO_DEADLINE);
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        assert_int_equal(numbers[i], 0);
    assert_int_equal(slots_held_count(slots), 1);
    slots_stop(slots);
    return 0;
}

static int spares_are_made_ahead_and_leftovers_are_swept(UNUSED void *arg)
{
    pins[100] = HALF_MADE;
    pins[101] = USED;
    assert_int_equal(notes_write(notes_fd, 100, vm(1), &err), 0);
    assert_int_equal(notes_write(notes_fd, 0, vm(2), &err), 0);
    start(3);
    settle();
    assert_int_equal(count_pins(), 3);
    assert_true(pins[0] == FRESH && pins[100] == ABSENT && pins[101] == ABSENT);

    /* The stale note for number 0 must not claim the spare that now has it. */
    crash();
    start(3);
    assert_int_equal(slots_held_count(slots), 0);
    slots_stop(slots);
    return 0;
}

static int a_full_table_refuses_until_a_slot_is_released(UNUSED void *arg)
{
    for (unsigned i = 0; i < SLOT_COUNT_MAX; i++) {
        pins[i] = USED;
        assert_int_equal(notes_write(notes_fd, i, vm(i), &err), 0);
    }
    start(2);
    assert_int_equal(slots_acquire(slots, vm(SLOT_COUNT_MAX), &err), ERR_CAPACITY);
    assert_int_equal(slots_acquire(slots, vm(5), &err), 5);
    assert_int_equal(slots_release(slots, vm(9), &err), 0);
    assert_int_equal(slots_acquire(slots, vm(SLOT_COUNT_MAX), &err), 9);
    assert_int_equal(pins[9], FRESH);
    slots_stop(slots);
    return 0;
}

static int the_caller_learns_why_no_slot_could_be_made(UNUSED void *arg)
{
    start(1);
    assert_int_equal(slots_acquire(slots, "../x", &err), ERR_INVALID);
    making_fails = true;
    assert_int_equal(slots_acquire(slots, vm(0), &err), ERR_INTERNAL);
    assert_string_equal(err.message, "no taps today");
    making_fails = false;
    assert_true(slots_acquire(slots, vm(0), &err) >= 0);
    slots_stop(slots);
    return 0;
}

static int a_later_releases_note_stops_the_start_and_keeps_its_slot(UNUSED void *arg)
{
    pins[3] = USED;
    assert_int_equal(fs_replace(notes_fd, "3.owner", "2 x\n", 4, 0600, FS_CACHED, &err), 0);
    assert_int_equal(slots_start(notes_fd, 1, &slots, &err), ERR_UNSUPPORTED);
    assert_int_equal(pins[3], USED);
    assert_int_equal(faccessat(notes_fd, "3.owner", F_OK, 0), 0);
    return 0;
}

struct scenario {
    int (*run)(void *arg);
};

static void run_scenario(void **state)
{
    memset(pins, 0, sizeof(pins));
    text_copy(dir, sizeof(dir), "/dev/shm/space-notes-XXXXXX");
    assert_non_null(mkdtemp(dir));
    notes_fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    assert_int_equal(loop_run(((struct scenario *)*state)->run, NULL), 0);
}

static int remove_notes(UNUSED void **state)
{
    close_fd(&notes_fd);
    return fs_remove_tree(AT_FDCWD, dir, &err);
}

int main(void)
{
    log_init("test", "warn", false);
#define ON_LOOP(test)                                               \
    {                                                               \
#test, run_scenario, NULL, remove_notes, &(struct scenario) \
        {                                                           \
            test                                                    \
        }                                                           \
    }
    const struct CMUnitTest tests[] = {
        ON_LOOP(vms_keep_their_slots_and_never_get_a_used_one),
        ON_LOOP(concurrent_calls_for_one_vm_share_a_slot),
        ON_LOOP(spares_are_made_ahead_and_leftovers_are_swept),
        ON_LOOP(a_full_table_refuses_until_a_slot_is_released),
        ON_LOOP(the_caller_learns_why_no_slot_could_be_made),
        ON_LOOP(a_later_releases_note_stops_the_start_and_keeps_its_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
