#include "sandbox.h"

#include "base.h"
#include "base/log.h"
#include "base/text.h"
#include "capacity.h"
#include "lease.h"
#include "pace.h"
#include "pool.h"
#include "settle.h"
#include "snapshot.h"
#include "startup.h"
#include "table.h"
#include "volumes.h"

#define HOSTNAME_MAX_BYTES 63

/* A slot reaches nothing until it is bound, so with no rules the create need not wait for that. */
static bool binds_later(const Node__CreateRequest *request)
{
    return !request->snapshot_id[0] && !(request->network && request->network->rules[0]);
}

static struct binding binding_of(const Node__CreateRequest *request)
{
    return (struct binding){.sandbox_id = request->sandbox_id, .network = request->network};
}

/* The request, if its VM can be activated as it starts: it needs no settings first, and no drives
 * filled meanwhile. */
static const Node__CreateRequest *early_activation(const Node__CreateRequest *request)
{
    return request->boot_disk || volumes_have_new(VOLUMES_OF(request)) ? NULL : request;
}

/* Both of these destroy the VM if they fail. */

static int activate(struct vm **vm, const Node__CreateRequest *request, struct error *err)
{
    /* The workload runs from here on, and a VM that exists by now is stopped with the rest. */
    int result = lease_check_create(request, err) ?: volumes_activate(*vm, request, err);
    if (result == 0 && (*vm)->ended)
        result = error_set(err, ERR_UNAVAILABLE, "%s", (*vm)->failure);
    if (result < 0)
        vm_destroy(take(vm));
    return result;
}

static int bind_slot(struct vm **vm, const Node__CreateRequest *request, struct error *err)
{
    struct binding binding = binding_of(request);
    int result = binds_later(request) ? 0 : network_bind((*vm)->identity.id, &binding, err);
    if (result < 0)
        vm_destroy(take(vm));
    return result;
}

/* Such a VM has no workload yet, so it may be bound last. */
static int start_from_template(const Node__CreateRequest *request, const struct shape *shape,
                               struct vm **vm, struct error *err)
{
    int result = capacity_check_disk(err);
    if (result < 0)
        return result;
    /* A warm VM may have died unnoticed. That is no reason for the create to fail. */
    *vm = pool_claim(shape);
    if (*vm && (result = activate(vm, request, err)) < 0 &&
        text_equal(err->reason, "snapshot_not_local"))
        return result;
    if (!*vm) {
        const Node__CreateRequest *early = early_activation(request);
        result = base_restore(shape, request->release, early, vm, err);
        if (result == 0 && !early)
            result = activate(vm, request, err);
    }
    return result ?: bind_slot(vm, request, err);
}

/* A warm VM has had entropy of its own. Its name and the time can wait until after the reply. */
static int start_from_pool(const Node__CreateRequest *request, const struct shape *shape,
                           struct vm **vm, struct error *err)
{
    int result = capacity_check_disk(err);
    if (result < 0)
        return result;
    *vm = pool_has_vm(shape) ? pool_claim(shape) : NULL;
    return *vm ? bind_slot(vm, request, err) : error_set(err, ERR_CAPACITY, "the pool is empty");
}

static int start_from_snapshot(const Node__CreateRequest *request, const struct shape *shape,
                               struct vm **vm, struct error *err)
{
    struct binding binding = binding_of(request);
    struct vm_plan plan = {.snapshot_id = request->snapshot_id,
                           .boot_disk = request->boot_disk,
                           .binding = &binding,
                           .volumes = VOLUMES_OF(request),
                           .activation = early_activation(request)};
    int result = snapshot_start(plan, shape, vm, err);
    if (result != 0 || plan.activation)
        return result;
    if (request->boot_disk && startup_configure(*vm, request->release, err) < 0) {
        vm_destroy(take(vm));
        return error_failure(err->code);
    }
    result = activate(vm, request, err);
    if (result != 0 || !request->boot_disk)
        return result;

    /* The start command waits for the mounts, like any other, so they cannot be left for later. */
    uint32_t sizes_mib[DRIVE_COUNT] = {0};
    volumes_list_new(VOLUMES_OF(request), sizes_mib);
    if (volumes_grow(*vm, sizes_mib, err) < 0) {
        vm_destroy(take(vm));
        return error_failure(err->code);
    }
    startup_begin(*vm, request->release);
    return 0;
}

/* A VM that is being replaced keeps its place, and its disk, until the new one has been recorded.
 */
static int install(struct sandbox *sandbox, struct vm *vm, const Node__CreateRequest *request,
                   bool is_claim, struct error *err)
{
    struct vm *replaced = sandbox->vm;
    struct sandbox_state before = sandbox->state;
    sandbox->vm = vm;
    sandbox->state = (struct sandbox_state){.generation = before.generation,
                                            .unbound = binds_later(request),
                                            .is_unused = is_claim,
                                            .unsettled = is_claim};
    volumes_list_new(VOLUMES_OF(request), sandbox->state.ungrown_mib);
    text_copy(sandbox->state.origin, sizeof(sandbox->state.origin), request->snapshot_id);
    int result = vm->ended ? error_set(err, ERR_UNAVAILABLE, "%s", vm->failure)
                           : sandbox_record(sandbox, err);
    if (result < 0) {
        sandbox->vm = replaced;
        sandbox->state = before;
        vm_destroy(vm);
        return result;
    }
    sandbox_own_vm(sandbox, replaced);
    log_info("sandbox started", LOG_TEXT("sandbox", sandbox->id), LOG_TEXT("vm", vm->identity.id));
    vm_destroy(replaced);
    return 0;
}

static int start(struct sandbox *sandbox, const Node__CreateRequest *request,
                 const struct shape *shape, bool is_claim, struct error *err)
{
    int result = capacity_commit(shape->memory_mib, err);
    if (result < 0)
        return result;
    pace_request_begins();
    struct vm *vm = NULL;
    result = is_claim                  ? start_from_pool(request, shape, &vm, err)
             : request->snapshot_id[0] ? start_from_snapshot(request, shape, &vm, err)
                                       : start_from_template(request, shape, &vm, err);
    result = result ?: install(sandbox, vm, request, is_claim, err);
    pace_request_ends();
    if (result < 0)
        capacity_release(shape->memory_mib);
    return result;
}

/* A VM from another snapshot was left by a create that the scheduler has given up. */
static bool needs_vm(const struct sandbox *sandbox, const Node__CreateRequest *request)
{
    return !sandbox->vm ||
           (request->snapshot_id[0] &&
            (sandbox->vm->ended || !text_equal(sandbox->state.origin, request->snapshot_id)));
}

int sandbox_create(const Node__CreateRequest *request, const struct sandbox **ret,
                   struct error *err)
{
    if (!text_is_made_of(request->hostname, TEXT_LOWER TEXT_DIGITS "-", HOSTNAME_MAX_BYTES))
        return error_set(err, ERR_INVALID, "malformed hostname");
    if (request->boot_disk && !request->snapshot_id[0])
        return error_set(err, ERR_INVALID, "a disk to boot needs its snapshot's id");
    struct shape shape;
    AUTO_CHANGE struct sandbox *sandbox = NULL;
    int result = lease_check_create(request, err) ?: shape_from_message(request->shape, &shape, err) ?: volumes_check(VOLUMES_OF(request), err)
                     ?: change_begin(request->sandbox_id, request->generation, &sandbox, err);
    if (result != 0)
        return result;
    if (sandbox->state.deleted)
        return error_set(err, ERR_STALE, "the sandbox has been deleted");

    result = needs_vm(sandbox, request) ? start(sandbox, request, &shape, false, err)
                                        : sandbox_record(sandbox, err);
    if (result == 0)
        *ret = sandbox;
    return result;
}

int sandbox_claim(const Node__ClaimRequest *request, const struct sandbox **ret, struct error *err)
{
    Node__CreateRequest create = NODE__CREATE_REQUEST__INIT;
    create.sandbox_id = request->sandbox_id;
    create.node_id = request->node_id;
    create.network = request->network;
    if (table_find(request->sandbox_id))
        return error_set(err, ERR_CONFLICT, "the node knows that sandbox already");
    struct shape shape;
    AUTO_CHANGE struct sandbox *sandbox = NULL;
    int result = lease_check_create(&create, err) ?: shape_from_message(request->shape, &shape, err)
                     ?: change_begin(request->sandbox_id, 1, &sandbox, err)
                     ?: start(sandbox, &create, &shape, true, err);
    if (result == 0)
        *ret = sandbox;
    return result;
}

int sandbox_inspect(const Node__ChangeRequest *request, const struct sandbox **ret,
                    struct error *err)
{
    AUTO_CHANGE struct sandbox *sandbox = NULL;
    int result = change_begin(request->sandbox_id, request->generation, &sandbox, err)
                     ?: sandbox_record(sandbox, err);
    if (result == 0)
        *ret = sandbox;
    return result;
}

int sandbox_pause(const Node__ChangeRequest *request, struct error *err)
{
    AUTO_CHANGE struct sandbox *sandbox = NULL;
    int result = change_begin(request->sandbox_id, request->generation, &sandbox, err)
                     ?: sandbox_check_alive(sandbox, err);
    if (result != 0)
        return result;

    bool was_paused = sandbox->state.paused;
    sandbox->state.unsettled = true;
    if (sandbox_record(sandbox, err) < 0 || settle_hold_still(sandbox, err) < 0)
        return sandbox_check_alive(sandbox, err) ?: error_failure(err->code);
    sandbox->state.paused = true;
    sandbox->state.unsettled = false;
    result = sandbox_record(sandbox, err);
    if (result < 0) {
        sandbox->state.paused = was_paused;
        sandbox->state.unsettled = true;
        return result;
    }
    /* Nobody knows when it will run again, so their clients are not left waiting. */
    vm_cut_channels(sandbox->vm);
    return 0;
}

int sandbox_resume(const Node__ChangeRequest *request, struct error *err)
{
    AUTO_CHANGE struct sandbox *sandbox = NULL;
    int result = change_begin(request->sandbox_id, request->generation, &sandbox, err)
                     ?: sandbox_check_alive(sandbox, err);
    if (result != 0 || !sandbox->state.paused)
        return result;

    sandbox->state.paused = false;
    sandbox->state.unsettled = true;
    if (sandbox_record(sandbox, err) < 0 || vm_resume(sandbox->vm, err) < 0) {
        sandbox->state.paused = true;
        sandbox_try_record(sandbox);
        return sandbox_check_alive(sandbox, err) ?: error_failure(err->code);
    }
    /* The VM runs. If its agent does not answer, the thaw is tried again afterwards. */
    settle_vm(sandbox, err);
    return 0;
}

int sandbox_set_network(const Node__SetNetworkRequest *request, struct error *err)
{
    AUTO_CHANGE struct sandbox *sandbox = NULL;
    int result = change_begin(request->sandbox_id, request->generation, &sandbox, err)
                     ?: sandbox_check_alive(sandbox, err);
    if (result != 0)
        return result;

    /* Recorded first, or after a crash the closed network would replace these rules. */
    bool was_unbound = sandbox->state.unbound;
    sandbox->state.unbound = false;
    struct binding binding = {.sandbox_id = sandbox->id, .network = request->network};
    result = sandbox_record(sandbox, err) ?: network_bind(sandbox->vm->identity.id, &binding, err);
    sandbox->state.unbound = result < 0 && was_unbound;
    return result;
}

static int end(const char *id, uint64_t generation, bool for_good, struct error *err)
{
    AUTO_CHANGE struct sandbox *sandbox = NULL;
    int result = change_begin(id, generation, &sandbox, err);
    if (result < 0)
        return result;
    sandbox->state.deleted |= for_good;
    struct vm *vm = sandbox_disown_vm(sandbox);
    if (vm)
        log_info(for_good ? "sandbox deleted" : "sandbox discarded", LOG_TEXT("sandbox", id));
    vm_destroy(vm);
    return 0;
}

int sandbox_discard(const Node__ChangeRequest *request, struct error *err)
{
    return end(request->sandbox_id, request->generation, false, err);
}

int sandbox_delete(const Node__DeleteRequest *request, struct error *err)
{
    /* A call that is stuck in the VMM would hold the delete up. */
    const struct sandbox *busy = table_find(request->sandbox_id);
    if (busy && busy->vm && (busy->changing.held || busy->state.unsettled) &&
        request->generation >= busy->state.generation)
        vm_kill(busy->vm);
    return end(request->sandbox_id, request->generation, true, err);
}
