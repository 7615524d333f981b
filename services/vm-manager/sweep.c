#include "sweep.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway.pb-c.h"
#include "node.h"
#include "pace.h"
#include "settings/settings.h"
#include "store.pb-c.h"
#include "vm.h"

#include <unistd.h>

/* Lets the request that asked for it finish first, and gathers those that come together. */
#define DELAY_MS 50
#define RETRY_MS 500
/* Catches what a peer made after the call to it had been given up. */
#define PERIOD_MS 60000

static struct {
    struct coro *coro;
    struct waitq asked;
    bool wanted;
} sweeper;

static bool runs(const char *vm_id)
{
    const struct vm *vm = vm_find(vm_id);
    return vm && !vm->ended;
}

static char *jails_path(enum vmm_kind kind)
{
    static const char *const names[] = VMM_NAMES;
    return xasprintf("%s/" JAILS_DIR "/%s", settings.pool_dir, names[kind]);
}

/* A jail goes only after its VMM, so without one nothing can be using the slot or the disk. */
static bool has_jail(const char *vm_id)
{
    for (enum vmm_kind kind = 0; kind < VMM_KIND_COUNT; kind++) {
        AUTO_FREE char *jails = jails_path(kind);
        AUTO_FREE char *jail = xasprintf("%s/%s", jails, vm_id);
        if (access(jail, F_OK) == 0)
            return true;
    }
    return false;
}

bool sweep_sees_jails(void)
{
    for (enum vmm_kind kind = 0; kind < VMM_KIND_COUNT; kind++) {
        struct error ignored;
        AUTO_FREE char *path = jails_path(kind);
        AUTO(fs_names_free) struct fs_names jails = {0};
        if (fs_list(AT_FDCWD, path, &jails, &ignored) == 0 && jails.count > 0)
            return true;
    }
    return false;
}

/* Each of these goes on past a failure, and reports the last. */

static int sweep_jails(enum vmm_kind kind, struct error *err)
{
    AUTO_FREE char *path = jails_path(kind);
    AUTO(fs_names_free) struct fs_names jails = {0};
    int result = fs_list(AT_FDCWD, path, &jails, err);
    for (size_t i = 0; i < jails.count; i++) {
        if (!uuid_is_valid(jails.names[i]) || runs(jails.names[i]))
            continue;
        struct helper_vm name = {.kind = kind};
        text_copy(name.id, sizeof(name.id), jails.names[i]);
        struct privsep_message message = {.request = &name, .request_size = sizeof(name)};
        result = privsep_call(node.helper, HELPER_REMOVE, &message, err) ?: result;
    }
    return result;
}

static int sweep_slots(int64_t timeout_ms, struct error *err)
{
    AUTO_MESSAGE Gateway__SlotList *list = NULL;
    int result = rpc_call(node.gateway, "ListSlots", NULL, &list, deadline_in(timeout_ms), err);
    for (size_t i = 0; list && i < list->n_slots; i++) {
        Gateway__SlotRequest request = GATEWAY__SLOT_REQUEST__INIT;
        request.vm_id = list->slots[i]->vm_id;
        if (!runs(request.vm_id) && !has_jail(request.vm_id))
            result =
                rpc_call(node.gateway, "ReleaseSlot", &request, NULL, deadline_in(timeout_ms), err)
                    ?: result;
    }
    return result;
}

/* The disk of a VM that has failed stays until its sandbox is deleted. */
static int sweep_disks(int64_t timeout_ms, struct error *err)
{
    AUTO_MESSAGE Store__VmList *list = NULL;
    int result = rpc_call(node.store, "ListVms", NULL, &list, deadline_in(timeout_ms), err);
    for (size_t i = 0; list && i < list->n_vm_ids; i++) {
        Store__VmRequest request = STORE__VM_REQUEST__INIT;
        request.vm_id = list->vm_ids[i];
        if (!vm_find(request.vm_id))
            result = rpc_call(node.store, "DeleteVm", &request, NULL, deadline_in(timeout_ms), err)
                         ?: result;
    }
    return result;
}

static int sweep(int64_t timeout_ms, struct error *err)
{
    int result = 0;
    for (enum vmm_kind kind = 0; kind < VMM_KIND_COUNT; kind++)
        result = sweep_jails(kind, err) ?: result;
    result = sweep_slots(timeout_ms, err) ?: result;
    return sweep_disks(timeout_ms, err) ?: result;
}

static void run_sweeper(UNUSED void *arg)
{
    for (unsigned failures = 0; !coro_is_canceled();) {
        struct error err;
        sweeper.wanted = false;
        failures = sweep(PEER_TIMEOUT_MS, &err) < 0 ? failures + 1 : 0;
        if (failures % 120 == 10)
            log_warn("cannot release what VMs have left", LOG_ERROR(&err));
        if (failures == 0 && !sweeper.wanted)
            waitq_wait(&sweeper.asked, deadline_in(PERIOD_MS));
        coro_sleep(failures > 0 ? RETRY_MS : DELAY_MS);
        pace_wait_for_quiet();
    }
}

void sweep_start(void)
{
    sweeper.coro = coro_start(run_sweeper, NULL);
}

void sweep_stop(void)
{
    if (!sweeper.coro)
        return;
    coro_stop(take(&sweeper.coro));
    struct error ignored;
    bool shielded = coro_shield(true);
    sweep(RETRY_MS, &ignored);
    coro_shield(shielded);
}

void sweep_soon(void)
{
    sweeper.wanted = true;
    waitq_wake_all(&sweeper.asked);
}
