#include "volumes.h"

#include "agent.h"
#include "base/log.h"
#include "metrics/metrics.h"
#include "node.h"
#include "snapshot.h"
#include "task.h"

/* A reflink first writes out all that the host has cached of the drive. */
#define STORE_TIMEOUT_MS 600000

METRIC_COUNTER(mount_count, "space_volume_mounts_total",
               "Volumes that were given to VMs to mount.");
METRIC_COUNTER(sync_failures, "space_volume_sync_failures_total",
               "Saves of volumes that went ahead though the guest did not write out its cache.");

int volumes_check(struct volumes volumes, struct error *err)
{
    bool taken[DRIVE_COUNT] = {0};
    for (size_t i = 0; i < volumes.count; i++) {
        uint32_t drive = volumes.items[i]->drive;
        if (drive >= DRIVE_COUNT || taken[drive])
            return error_set(err, ERR_INVALID, "each volume needs its own of the %d drives",
                             DRIVE_COUNT);
        taken[drive] = true;
    }
    return 0;
}

static int fill(const struct vm *vm, const Node__Volume *volume, struct error *err)
{
    Store__FillDriveRequest request = STORE__FILL_DRIVE_REQUEST__INIT;
    request.vm_id = (char *)vm->identity.id;
    request.drive = volume->drive;
    request.size_mib = volume->size_mib;
    request.snapshot_id = volume->snapshot_id;
    return rpc_call(node.store, "FillDrive", &request, NULL, deadline_in(STORE_TIMEOUT_MS), err);
}

static int fill_those(const struct vm *vm, struct volumes volumes, bool are_mounted,
                      struct error *err)
{
    int result = 0;
    for (size_t i = 0; i < volumes.count && result == 0; i++)
        if (volumes.items[i]->is_mounted == are_mounted)
            result = fill(vm, volumes.items[i], err);
    return result;
}

int volumes_refill(const struct vm *vm, struct volumes volumes, struct error *err)
{
    return fill_those(vm, volumes, true, err);
}

struct filling {
    const struct vm *vm;
    struct volumes volumes;
};

static int fill_new(void *arg, struct error *err)
{
    const struct filling *filling = arg;
    return fill_those(filling->vm, filling->volumes, false, err);
}

int volumes_activate(struct vm *vm, const Node__CreateRequest *request, struct error *err)
{
    if (!volumes_have_new(VOLUMES_OF(request)))
        return agent_activate(vm, request->hostname, err);
    if (!vm_has_drives(vm))
        return error_reason(err, ERR_PRECONDITION, "snapshot_has_no_drives",
                            "the snapshot is from before volumes: stop a sandbox that was made "
                            "from it, and use a snapshot of that");

    Guest__VolumeMount items[DRIVE_COUNT], *pointers[DRIVE_COUNT];
    Guest__VolumeMounts mounts = GUEST__VOLUME_MOUNTS__INIT;
    mounts.mounts = pointers;
    mounts.confines_files = request->serves_volume;
    for (size_t i = 0; i < request->n_volumes; i++) {
        const Node__Volume *volume = request->volumes[i];
        if (volume->is_mounted)
            continue;
        Guest__VolumeMount *mount = pointers[mounts.n_mounts++] = &items[i];
        guest__volume_mount__init(mount);
        mount->drive = volume->drive;
        mount->size_mib = volume->size_mib;
        mount->path = volume->path;
        mount->read_only = volume->read_only;
    }

    struct filling filling = {vm, VOLUMES_OF(request)};
    struct task task;
    task_start(&task, fill_new, &filling);
    int result =
        task_finish(&task, agent_activate_mounting(vm, request->hostname, &mounts, err), err);
    if (result == 0)
        metric_add(&mount_count, (double)mounts.n_mounts);
    return result;
}

bool volumes_have_new(struct volumes volumes)
{
    for (size_t i = 0; i < volumes.count; i++)
        if (!volumes.items[i]->is_mounted)
            return true;
    return false;
}

void volumes_list_new(struct volumes volumes, uint32_t ret_mib[DRIVE_COUNT])
{
    for (size_t i = 0; i < volumes.count; i++)
        if (!volumes.items[i]->is_mounted)
            ret_mib[volumes.items[i]->drive] = volumes.items[i]->size_mib;
}

int volumes_grow(struct vm *vm, uint32_t sizes_mib[DRIVE_COUNT], struct error *err)
{
    for (uint32_t i = 0; i < DRIVE_COUNT; i++) {
        if (sizes_mib[i] > 0 && !vm->ended &&
            vm->identity.driver->grow_drive(vm, i, sizes_mib[i], deadline_in(PEER_TIMEOUT_MS),
                                            err) < 0)
            return error_failure(err->code);
        sizes_mib[i] = 0;
    }
    return 0;
}

int volumes_sync(struct vm *vm, struct volumes volumes, bool is_last, struct error *err)
{
    bool any_is_writable = false;
    for (size_t i = 0; i < volumes.count; i++)
        any_is_writable |= !volumes.items[i]->read_only;
    if (!any_is_writable || vm->ended ||
        (vm_resume(vm, err) ?: agent_sync_volumes(vm, is_last, err)) == 0)
        return 0;
    if (coro_is_canceled())
        return wait_error(err, ERR_CANCELED, "sync the volumes");
    metric_add(&sync_failures, 1);
    log_warn("a guest does not sync its volumes", LOG_TEXT("vm", vm->identity.id), LOG_ERROR(err));
    return 0;
}

int volumes_forget(struct volumes volumes, struct error *err)
{
    int result = 0;
    for (size_t i = 0; i < volumes.count && result == 0; i++)
        result = snapshot_delete(volumes.items[i]->snapshot_id, err);
    return result;
}

int volumes_seal(const struct vm *vm, struct volumes volumes, bool may_be_lost, struct error *err)
{
    for (size_t i = 0; i < volumes.count; i++) {
        Store__SealDriveRequest request = STORE__SEAL_DRIVE_REQUEST__INIT;
        request.vm_id = (char *)vm->identity.id;
        request.drive = volumes.items[i]->drive;
        request.size_mib = volumes.items[i]->size_mib;
        request.snapshot_id = volumes.items[i]->snapshot_id;
        int result =
            rpc_call(node.store, "SealDrive", &request, NULL, deadline_in(STORE_TIMEOUT_MS), err);
        if (result == ERR_NOT_FOUND && may_be_lost)
            log_warn("a volume keeps its last saved state", LOG_ERROR(err));
        else if (result < 0)
            return error_wrap(err, "save the volume at %s", volumes.items[i]->path);
    }
    return 0;
}

int volumes_measure(struct volumes volumes, uint64_t ret_bytes[DRIVE_COUNT], struct error *err)
{
    for (size_t i = 0; i < volumes.count; i++) {
        AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
        int result = snapshot_get(volumes.items[i]->snapshot_id, &snapshot, err);
        if (result < 0 && result != ERR_NOT_FOUND)
            return result;
        /* A guest can discard every block. */
        ret_bytes[i] = snapshot ? MAX(snapshot->size_bytes, 1) : 0;
    }
    return 0;
}
