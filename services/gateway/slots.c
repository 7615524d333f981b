/* A slot goes one way, so that no VM ever gets what another has used:
 *
 *     (maker) -> spare -> held -> spent -> (reaper)
 *
 * Only "held" is written down, before the VM learns its number. After a restart, a whole slot with
 * a note is held and any other is spent: a spare cannot be told from one that was just released.
 *
 * The maker and the reaper sleep until there is work, so requests never wait for the helper while
 * there are spares, and an idle gateway never wakes. */
#include "slots.h"

#include "notes.h"
#include "pins.h"

#include "base/log.h"
#include "base/text.h"
#include "guest/link.h"
#include "loop/loop.h"
#include "metrics/metrics.h"

#define RETRY_MS 1000

METRIC_GAUGE(slot_count, "space_slots", "Network slots, by state.", "state");
METRIC_COUNTER(acquisitions, "space_slot_acquisitions_total",
               "Slots given to VMs, by whether a spare was ready.", "spare");
METRIC_COUNTER(failures, "space_slot_failures_total", "Failures to make or destroy a slot.",
               "step");
METRIC_HISTOGRAM(step_time, "space_slot_step_seconds", "The time to make or destroy a slot.",
                 "step");

struct slot {
    uint32_t number;
    char vm_id[UUID_SIZE];
    TAILQ_ENTRY(slot) link;
};

struct slot_list {
    TAILQ_HEAD(, slot) entries;
    size_t count;
    const char *state;
};

struct slots {
    int notes_fd;
    size_t spare_target;
    struct slot_list spare, held, spent;

    bool taken[SLOT_COUNT_MAX];
    size_t taken_count;
    uint32_t next_number;

    size_t waiting;         /* calls of slots_acquire() that found no spare */
    uint64_t failure_count; /* they give up when it rises */
    struct error failure;

    struct waitq changed;
    struct coro *maker, *reaper;
};

static void list_init(struct slot_list *list, const char *state)
{
    TAILQ_INIT(&list->entries);
    list->state = state;
    metric_set(&slot_count, 0, state);
}

static void list_add(struct slot_list *list, struct slot *slot)
{
    TAILQ_INSERT_TAIL(&list->entries, slot, link);
    list->count++;
    metric_set(&slot_count, (double)list->count, list->state);
}

static struct slot *list_remove(struct slot_list *list, struct slot *slot)
{
    TAILQ_REMOVE(&list->entries, slot, link);
    list->count--;
    metric_set(&slot_count, (double)list->count, list->state);
    return slot;
}

/* NULL if the list is empty. */
static struct slot *list_pop(struct slot_list *list)
{
    struct slot *first = TAILQ_FIRST(&list->entries);
    return first ? list_remove(list, first) : NULL;
}

static struct slot *slot_new(struct slots *slots, uint32_t number)
{
    struct slot *slot = xcalloc(1, sizeof(*slot));
    slot->number = number;
    slots->taken[number] = true;
    slots->taken_count++;
    return slot;
}

static void slot_free(struct slots *slots, struct slot *slot)
{
    slots->taken[slot->number] = false;
    slots->taken_count--;
    free(slot);
}

static struct slot *find_held(const struct slots *slots, const char *vm_id)
{
    struct slot *slot;
    TAILQ_FOREACH(slot, &slots->held.entries, link) {
        if (text_equal(slot->vm_id, vm_id))
            return slot;
    }
    return NULL;
}

/* Numbers go round, so that a user id rests for as long as it can. One must be free. */
static uint32_t free_number(struct slots *slots)
{
    uint32_t number = slots->next_number;
    while (slots->taken[number])
        number = (number + 1) % SLOT_COUNT_MAX;
    slots->next_number = (number + 1) % SLOT_COUNT_MAX;
    return number;
}

static int make_spare(struct slots *slots)
{
    struct slot *slot = slot_new(slots, free_number(slots));
    int64_t start_us = clock_us();
    struct error err;
    int result = pins_make(slot->number, &err);
    if (result < 0) {
        log_error("cannot make a slot", LOG_ERROR(&err));
        metric_add(&failures, 1, "make");
        slots->failure = err;
        slots->failure_count++;
        slot_free(slots, slot);
    } else {
        metric_since(&step_time, start_us, "make");
        list_add(&slots->spare, slot);
    }
    waitq_wake_all(&slots->changed);
    return result;
}

static void run_maker(void *arg)
{
    struct slots *slots = arg;
    while (!coro_is_canceled()) {
        if (slots->spare.count >= slots->spare_target + slots->waiting ||
            slots->taken_count == SLOT_COUNT_MAX)
            waitq_wait(&slots->changed, NO_DEADLINE);
        else if (make_spare(slots) < 0)
            coro_sleep(RETRY_MS);
    }
}

static int destroy(const struct slot *slot)
{
    int64_t start_us = clock_us();
    struct error err;
    if (pins_destroy(slot->number, &err) < 0) {
        log_error("cannot destroy a slot", LOG_ERROR(&err));
        metric_add(&failures, 1, "destroy");
        return err.code;
    }
    metric_since(&step_time, start_us, "destroy");
    return 0;
}

static void run_reaper(void *arg)
{
    struct slots *slots = arg;
    while (!coro_is_canceled()) {
        struct slot *slot = list_pop(&slots->spent);
        if (!slot) {
            waitq_wait(&slots->changed, NO_DEADLINE);
        } else if (destroy(slot) < 0) {
            list_add(&slots->spent, slot);
            coro_sleep(RETRY_MS);
        } else {
            slot_free(slots, slot);
            waitq_wake_all(&slots->changed);
        }
    }
}

/* Returns 1 and the VM that holds the slot, or 0. When in doubt it fails, since the other answer
 * would take a running VM's slot away. */
static int find_holder(struct slots *slots, uint32_t number, char vm_id[UUID_SIZE],
                       struct error *err)
{
    int whole = pins_is_whole(number, err);
    if (whole <= 0)
        return whole;
    int result = notes_read(slots->notes_fd, number, vm_id, err);
    if (result == ERR_INVALID)
        log_warn("ignoring a damaged note", LOG_ERROR(err));
    if (result == ERR_INVALID || result == ERR_NOT_FOUND)
        return 0;
    return result < 0 ? error_wrap(err, "SPACE_GATEWAY_STATE_DIR") : 1;
}

static int adopt(struct slots *slots, struct error *err)
{
    AUTO(fs_names_free) struct fs_names pins = {0};
    if (pins_list(&pins, err) < 0)
        return err->code;

    AUTO_FREE bool *held = xcalloc(SLOT_COUNT_MAX, sizeof(*held));
    for (size_t i = 0; i < pins.count; i++) {
        uint64_t number;
        if (!text_to_u64(pins.names[i], SLOT_COUNT_MAX - 1, &number) || slots->taken[number])
            continue;
        char vm_id[UUID_SIZE] = "";
        int found = find_holder(slots, (uint32_t)number, vm_id, err);
        if (found < 0)
            return found;
        struct slot *slot = slot_new(slots, (uint32_t)number);
        text_copy(slot->vm_id, sizeof(slot->vm_id), vm_id);
        list_add(found ? &slots->held : &slots->spent, slot);
        held[number] = found;
    }
    /* A note without its slot would claim the next one of that number. */
    return notes_sweep(slots->notes_fd, held, err);
}

static void slots_free(struct slots *slots)
{
    struct slot *slot;
    while ((slot = list_pop(&slots->held) ?: list_pop(&slots->spent)))
        slot_free(slots, slot);
    free(slots);
}

int slots_start(int notes_fd, size_t spare_count, struct slots **ret, struct error *err)
{
    struct slots *slots = xcalloc(1, sizeof(*slots));
    slots->notes_fd = notes_fd;
    slots->spare_target = spare_count;
    list_init(&slots->spare, "spare");
    list_init(&slots->held, "held");
    list_init(&slots->spent, "spent");
    if (adopt(slots, err) < 0) {
        slots_free(slots);
        return err->code;
    }
    log_info("slots adopted", LOG_INT("held", slots->held.count),
             LOG_INT("to_destroy", slots->spent.count));

    slots->maker = coro_start(run_maker, slots);
    slots->reaper = coro_start(run_reaper, slots);
    *ret = slots;
    return 0;
}

void slots_stop(struct slots *slots)
{
    coro_stop(slots->maker);
    coro_stop(slots->reaper);

    bool was_shielded = coro_shield(true);
    struct slot *slot;
    while ((slot = list_pop(&slots->spare) ?: list_pop(&slots->spent))) {
        destroy(slot);
        slot_free(slots, slot);
    }
    coro_shield(was_shielded);
    slots_free(slots);
}

/* Returns when the VM has a slot after all, from a call like this one, or when there is a spare. */
static int wait_for_spare(struct slots *slots, const char *vm_id, struct error *err)
{
    uint64_t failure_count = slots->failure_count;
    while (slots->spare.count == 0 && !find_held(slots, vm_id)) {
        if (slots->held.count == SLOT_COUNT_MAX)
            return error_reason(err, ERR_CAPACITY, "no_slot", "all %d network slots are in use",
                                SLOT_COUNT_MAX);
        if (slots->failure_count != failure_count) {
            *err = slots->failure;
            return error_failure(err->code);
        }
        int result = waitq_wait(&slots->changed, NO_DEADLINE);
        if (result < 0)
            return wait_error(err, result, "wait for a slot");
    }
    return 0;
}

static int check_vm_id(const char *vm_id, struct error *err)
{
    return uuid_is_valid(vm_id) ? 0 : error_set(err, ERR_INVALID, "malformed VM id");
}

int slots_acquire(struct slots *slots, const char *vm_id, struct error *err)
{
    if (check_vm_id(vm_id, err) < 0)
        return err->code;

    bool was_ready = slots->spare.count > 0;
    if (!was_ready) {
        slots->waiting++;
        waitq_wake_all(&slots->changed);
        int result = wait_for_spare(slots, vm_id, err);
        slots->waiting--;
        if (result < 0)
            return result;
    }
    struct slot *slot = find_held(slots, vm_id);
    if (slot)
        return (int)slot->number;

    slot = TAILQ_FIRST(&slots->spare.entries);
    if (notes_write(slots->notes_fd, slot->number, vm_id, err) < 0)
        return error_wrap(err, "note the holder of slot %u", slot->number);
    text_copy(slot->vm_id, sizeof(slot->vm_id), vm_id);
    list_add(&slots->held, list_remove(&slots->spare, slot));
    metric_add(&acquisitions, 1, was_ready ? "ready" : "awaited");
    waitq_wake_all(&slots->changed);
    return (int)slot->number;
}

int slots_release(struct slots *slots, const char *vm_id, struct error *err)
{
    if (check_vm_id(vm_id, err) < 0)
        return err->code;
    struct slot *slot = find_held(slots, vm_id);
    if (!slot)
        return 0;
    if (notes_remove(slots->notes_fd, slot->number, err) < 0)
        return err->code;
    list_add(&slots->spent, list_remove(&slots->held, slot));
    waitq_wake_all(&slots->changed);
    return 0;
}

int slots_find(const struct slots *slots, const char *vm_id, struct error *err)
{
    if (check_vm_id(vm_id, err) < 0)
        return err->code;
    const struct slot *slot = find_held(slots, vm_id);
    return slot ? (int)slot->number : error_set(err, ERR_NOT_FOUND, "VM %s has no slot", vm_id);
}

size_t slots_held_count(const struct slots *slots)
{
    return slots->held.count;
}

void slots_each_held(const struct slots *slots,
                     void (*visit)(const char *vm_id, uint32_t number, void *arg), void *arg)
{
    const struct slot *slot;
    TAILQ_FOREACH(slot, &slots->held.entries, link)
        visit(slot->vm_id, slot->number, arg);
}
