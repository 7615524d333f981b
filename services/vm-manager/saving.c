/* Capture, Suspend, Stop and SaveVolumes. Each records its warnings (record.h), holds the VM still,
 * and has the store seal a snapshot. Only then may the VM go: a crash at any earlier point leaves
 * it whole, to be adopted and to run on. */
#include "agent.h"
#include "base.h"
#include "base/log.h"
#include "base/message.h"
#include "base/text.h"
#include "pace.h"
#include "settle.h"
#include "snapshot.h"
#include "table.h"
#include "volumes.h"

static int check_snapshot_id(const char *id, struct error *err)
{
    if (!text_is_made_of(id, TEXT_LOWER TEXT_DIGITS "-", SNAPSHOT_ID_MAX_BYTES) ||
        text_after(id, BASE_PREFIX))
        return error_set(err, ERR_INVALID, "malformed snapshot id");
    return 0;
}

static int check_request(const char *snapshot_id, struct volumes volumes, struct error *err)
{
    int result = volumes_check(volumes, err);
    for (size_t i = 0; i < volumes.count && result == 0; i++)
        result = check_snapshot_id(volumes.items[i]->snapshot_id, err);
    return result == 0 && snapshot_id ? check_snapshot_id(snapshot_id, err) : result;
}

/* Volumes are sealed ahead of their snapshot. So until that exists, any that have been sealed are
 * from another pause than its own. */
static int forget_stale_volumes(const char *snapshot_id, struct volumes volumes, struct error *err)
{
    AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
    int result = volumes.count > 0 ? snapshot_get(snapshot_id, &snapshot, err) : 0;
    return result == ERR_NOT_FOUND ? volumes_forget(volumes, err) : result;
}

static int take_snapshot(struct sandbox *sandbox, const Node__CaptureRequest *request,
                         uint64_t *ret_size_bytes, struct error *err)
{
    const char *snapshot_id = request->snapshot_id;
    struct volumes volumes = VOLUMES_OF(request);
    struct sandbox_state *state = &sandbox->state;
    unsigned flags = request->full || state->capture_unfinished ? SNAPSHOT_FULL : 0;
    /* Before the guest is disturbed, and before the next capture has to be a full one. */
    uint64_t reserved_mib = 0;
    int result = forget_stale_volumes(snapshot_id, volumes, err)
                     ?: snapshot_reserve(sandbox->vm, flags, &reserved_mib, err);
    if (result < 0)
        return result;

    pace_request_begins();
    state->unsettled = state->capture_unfinished = true;
    text_copy(state->unfinished_snapshot, sizeof(state->unfinished_snapshot), snapshot_id);
    result = sandbox_record(sandbox, err)
                 ?: volumes_sync(sandbox->vm, volumes, false, err) ?: settle_hold_still(sandbox, err) ?: volumes_seal(sandbox->vm, volumes, false, err)
                 ?: snapshot_take(sandbox->vm, snapshot_id, flags, ret_size_bytes, err);
    pace_request_ends();
    snapshot_unreserve(reserved_mib);
    if (result < 0)
        return sandbox_check_alive(sandbox, err) ?: result;
    state->capture_unfinished = false;
    state->unfinished_snapshot[0] = '\0';
    return 0;
}

static int take_disk(struct sandbox *sandbox, const Node__CaptureRequest *request,
                     uint64_t *ret_size_bytes, struct error *err)
{
    struct vm *vm = sandbox->vm;
    struct volumes volumes = VOLUMES_OF(request);
    sandbox->state.unsettled = true;
    int result = forget_stale_volumes(request->snapshot_id, volumes, err);
    if (result == 0)
        result = sandbox_record(sandbox, err) ?: volumes_sync(vm, volumes, false, err);
    if (result == 0)
        result = vm_resume(vm, err) ?: agent_flush(vm, err) ?: vm_pause(vm, err);
    if (result == 0)
        result = volumes_seal(vm, volumes, false, err);
    if (result == 0)
        result = snapshot_take_disk(vm, request->snapshot_id, ret_size_bytes, err);
    return result < 0 ? sandbox_check_alive(sandbox, err) ?: result : 0;
}

/* If this fails it is tried again after the change, whose own result is the one to report. */
static int run_on(struct sandbox *sandbox, int result)
{
    struct error ignored;
    if (settle_vm(sandbox, &ignored) < 0)
        sandbox_try_record(sandbox);
    return result;
}

int sandbox_capture(const Node__CaptureRequest *request, uint64_t *ret_size_bytes,
                    struct error *err)
{
    const char *snapshot_id = request->snapshot_id;
    AUTO_CHANGE struct sandbox *sandbox = NULL;
    int result = check_request(snapshot_id, VOLUMES_OF(request), err)
                     ?: change_begin(request->sandbox_id, request->generation, &sandbox, err)
                     ?: sandbox_check_alive(sandbox, err);
    if (result == 0 && text_equal(sandbox->state.unfinished_snapshot, snapshot_id))
        result = snapshot_delete(snapshot_id, err);
    if (result != 0)
        return result;
    if (request->disk_only)
        return run_on(sandbox, take_disk(sandbox, request, ret_size_bytes, err));
    return run_on(sandbox, take_snapshot(sandbox, request, ret_size_bytes, err));
}

/* For a repeated call, which finds the VM gone. */
static int find_saved(const struct sandbox *sandbox, const char *snapshot_id,
                      uint64_t *ret_size_bytes, struct error *err)
{
    AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
    int result = snapshot_get(snapshot_id, &snapshot, err);
    if (result == 0)
        *ret_size_bytes = snapshot->size_bytes;
    return result == ERR_NOT_FOUND ? sandbox_check_alive(sandbox, err) : result;
}

static int let_go(struct sandbox *sandbox, const char *message, const char *snapshot_id)
{
    vm_release(sandbox_disown_vm(sandbox));
    log_info(message, LOG_TEXT("sandbox", sandbox->id), LOG_TEXT("snapshot", snapshot_id));
    return 0;
}

int sandbox_suspend(const Node__CaptureRequest *request, uint64_t *ret_size_bytes,
                    struct error *err)
{
    const char *snapshot_id = request->snapshot_id;
    AUTO_CHANGE struct sandbox *sandbox = NULL;
    int result = check_request(snapshot_id, VOLUMES_OF(request), err)
                     ?: change_begin(request->sandbox_id, request->generation, &sandbox, err);
    if (result != 0)
        return result;
    if (!sandbox->vm)
        return find_saved(sandbox, snapshot_id, ret_size_bytes, err);

    result = sandbox_check_alive(sandbox, err)
                 ?: snapshot_delete(snapshot_id, err)
                 ?: take_snapshot(sandbox, request, ret_size_bytes, err);
    return result < 0 ? run_on(sandbox, result) : let_go(sandbox, "sandbox suspended", snapshot_id);
}

/* Stopping is the way out of a guest or a VMM that hangs, so neither can prevent it. */
static int quiet_disk(struct sandbox *sandbox, bool flush, struct volumes to_sync,
                      struct error *err)
{
    struct vm *vm = sandbox->vm;
    if (vm->ended)
        return 0;
    sandbox->state.unsettled = true;
    int result = sandbox_record(sandbox, err) ?: volumes_sync(vm, to_sync, true, err);
    if (result < 0)
        return result;
    if (flush && (vm_resume(vm, err) < 0 || agent_flush(vm, err) < 0)) {
        if (err->code == ERR_CANCELED)
            return ERR_CANCELED;
        log_warn("a guest does not flush its disk", LOG_TEXT("sandbox", sandbox->id),
                 LOG_ERROR(err));
    }
    /* Paused rather than ended, so that it can run on if the store fails. */
    return vm->ended || vm_pause(vm, err) == 0 ? 0 : vm_fail(vm, err);
}

int sandbox_stop(const Node__StopRequest *request, uint64_t *ret_size_bytes, struct error *err)
{
    struct volumes volumes = VOLUMES_OF(request);
    const char *snapshot_id = request->snapshot_id;
    AUTO_CHANGE struct sandbox *sandbox = NULL;
    int result = check_request(snapshot_id, VOLUMES_OF(request), err)
                     ?: change_begin(request->sandbox_id, request->generation, &sandbox, err);
    if (result != 0)
        return result;
    if (!sandbox->vm)
        return find_saved(sandbox, snapshot_id, ret_size_bytes, err);

    result = snapshot_delete(snapshot_id, err)
                 ?: volumes_forget(volumes, err) ?: quiet_disk(sandbox, request->flush, request->flush ? volumes : (struct volumes){0}, err) ?: volumes_seal(sandbox->vm, volumes, false, err)
                 ?: snapshot_take_disk(sandbox->vm, snapshot_id, ret_size_bytes, err);
    return result < 0 ? run_on(sandbox, result) : let_go(sandbox, "sandbox stopped", snapshot_id);
}

static int hold_still_for(struct sandbox *sandbox, struct volumes volumes, struct error *err)
{
    sandbox->state.unsettled = true;
    return sandbox_record(sandbox, err)
               ?: volumes_sync(sandbox->vm, volumes, false, err)
               ?: sandbox->vm->ended ? 0 : vm_pause(sandbox->vm, err);
}

int sandbox_save_volumes(const Node__SaveVolumesRequest *request, struct error *err)
{
    struct volumes volumes = VOLUMES_OF(request);
    AUTO_CHANGE struct sandbox *sandbox = NULL;
    int result = check_request(NULL, volumes, err)
                     ?: change_begin(request->sandbox_id, request->generation, &sandbox, err);
    if (result != 0)
        return result;
    if (!sandbox->vm)
        return request->ends ? 0 : sandbox_check_alive(sandbox, err);

    result = volumes_forget(volumes, err)
                 ?: (request->ends ? quiet_disk(sandbox, false, volumes, err)
                                   : hold_still_for(sandbox, volumes, err))
                 ?: volumes_seal(sandbox->vm, volumes, request->ends, err);
    if (result < 0 || !request->ends)
        return run_on(sandbox, result);
    vm_destroy(sandbox_disown_vm(sandbox));
    return 0;
}
