#include "settle.h"

#include "agent.h"
#include "base/log.h"
#include "guest/hostname.h"
#include "metrics/metrics.h"
#include "table.h"
#include "volumes.h"

#define FIRST_RETRY_MS 100
#define LAST_RETRY_MS 5000
#define NAME_TIMEOUT_MS 30000

METRIC_COUNTER(freeze_failures, "space_freeze_failures_total",
               "Pauses and captures that went ahead though the guest did not freeze its workload.");

int settle_hold_still(struct sandbox *sandbox, struct error *err)
{
    struct vm *vm = sandbox->vm;
    if (sandbox->state.paused)
        return vm_pause(vm, err);

    /* A change that failed may have left it paused, and unable to answer. */
    int result = vm_resume(vm, err);
    if (result < 0)
        return result;
    /* The freeze only keeps the workload from running before it has the time again. The pause is
     * what makes a snapshot whole, and needs nothing of the guest. */
    if (agent_freeze(vm, err) < 0) {
        if (err->code == ERR_CANCELED)
            return ERR_CANCELED;
        metric_add(&freeze_failures, 1);
        log_warn("a guest does not freeze its workload", LOG_TEXT("sandbox", sandbox->id),
                 LOG_ERROR(err));
    }
    return vm_pause(vm, err);
}

int settle_vm(struct sandbox *sandbox, struct error *err)
{
    if (!sandbox->state.unsettled || sandbox->vm->ended)
        return 0;
    AUTO_FREE char *hostname = sandbox->state.is_unused ? guest_hostname(sandbox->id) : NULL;
    int result = sandbox->state.paused
                     ? vm_pause(sandbox->vm, err)
                     : vm_resume(sandbox->vm, err) ?: agent_thaw(sandbox->vm, hostname ?: "", err);
    if (result < 0)
        return result;
    sandbox->state.unsettled = false;
    /* One who is waiting writes the record in a moment. */
    if (!sandbox->settled.first)
        sandbox_try_record(sandbox);
    waitq_wake_all(&sandbox->settled);
    return 0;
}

static bool awaits_its_name(const struct sandbox *sandbox)
{
    const struct sandbox_state *state = &sandbox->state;
    return state->is_unused && state->unsettled && !state->paused && !sandbox->vm->ended;
}

int settle_for_use(const char *id, struct error *err)
{
    struct sandbox *sandbox = table_find(id);
    if (!sandbox || !sandbox->state.is_unused)
        return 0;
    int64_t deadline = deadline_in(NAME_TIMEOUT_MS);
    sandbox->users++;
    /* Only a success wakes it early. */
    while (awaits_its_name(sandbox) && clock_ms() < deadline && !coro_is_canceled())
        waitq_wait(&sandbox->settled, deadline_in(FIRST_RETRY_MS));
    sandbox->users--;
    if (awaits_its_name(sandbox))
        return error_set(err, ERR_UNAVAILABLE, "the sandbox's agent does not answer");
    if (sandbox->state.is_unused && !sandbox->state.paused) {
        sandbox->state.is_unused = false;
        sandbox_try_record(sandbox);
    }
    return 0;
}

static int settle_slot(struct sandbox *sandbox, struct error *err)
{
    if (!sandbox->state.unbound)
        return 0;
    int result =
        network_bind(sandbox->vm->identity.id, &(struct binding){.sandbox_id = sandbox->id}, err);
    /* Binding again after a crash is harmless, so this can wait for the next record. */
    sandbox->state.unbound = result < 0;
    return result;
}

/* It cannot be canceled, so that the next change finds a guest that is not waiting for a drive. As
 * with the slot, doing it again is harmless. */
static int settle_drives(struct sandbox *sandbox, struct error *err)
{
    bool shielded = coro_shield(true);
    int result = volumes_grow(sandbox->vm, sandbox->state.ungrown_mib, err);
    coro_shield(shielded);
    return result;
}

static bool has_work(const struct sandbox *sandbox)
{
    bool has_ungrown = false;
    for (size_t i = 0; i < DRIVE_COUNT; i++)
        has_ungrown |= sandbox->state.ungrown_mib[i] > 0;
    return sandbox->vm && !sandbox->vm->ended &&
           (sandbox->state.unsettled || sandbox->state.unbound || has_ungrown);
}

static void keep_settling(void *arg)
{
    struct sandbox *sandbox = arg;
    for (int64_t pause_ms = FIRST_RETRY_MS; has_work(sandbox);) {
        struct error err;
        int result = settle_drives(sandbox, &err);
        if (coro_is_canceled())
            return;
        result = settle_vm(sandbox, &err) ?: result;
        result = settle_slot(sandbox, &err) ?: result;
        if (result == 0 || coro_sleep(pause_ms) < 0)
            return;
        if (pause_ms < LAST_RETRY_MS && 2 * pause_ms >= LAST_RETRY_MS)
            log_warn("cannot put a sandbox in order; still trying",
                     LOG_TEXT("sandbox", sandbox->id), LOG_ERROR(&err));
        pause_ms = MIN(2 * pause_ms, LAST_RETRY_MS);
    }
}

void settle_start(struct sandbox *sandbox)
{
    if (has_work(sandbox))
        sandbox->settler = coro_start(keep_settling, sandbox);
}

void settle_stop(struct sandbox *sandbox)
{
    coro_stop(take(&sandbox->settler));
}
