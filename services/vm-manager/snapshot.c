#include "snapshot.h"

#include "guest/link.h"
#include "node.h"

/* All of a large guest's memory may have to reach a slow disk. */
#define CAPTURE_TIMEOUT_MS 600000

int snapshot_take_base(struct vm *vm, const char *snapshot_id, const char *boot_digest,
                       struct error *err)
{
    int64_t deadline = deadline_in(CAPTURE_TIMEOUT_MS);
    int result = vm->identity.driver->capture(vm, deadline, err);
    if (result < 0)
        return result;

    Common__Shape shape = shape_to_message(&vm->identity.shape);
    Store__SnapshotInfo info = STORE__SNAPSHOT_INFO__INIT;
    info.shape = &shape;
    info.boot_digest = (char *)boot_digest;
    info.runtime = (char *)vm->identity.driver->runtime;
    info.vmm_version = node.vmm_version.text;
    info.cpu_model = node.host.cpu_model;
    info.tsc_khz = node.host.tsc_khz;
    info.host_kernel = node.host.kernel;
    info.agent_protocol = GUEST_PROTOCOL_VERSION;
    info.epoch = vm->identity.epoch;
    info.is_base = true;

    Store__CreateSnapshotRequest request = STORE__CREATE_SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)snapshot_id;
    request.vm_id = vm->identity.id;
    request.info = &info;
    return rpc_call(node.store, "CreateSnapshot", &request, NULL, deadline, err);
}

int snapshot_delete(const char *snapshot_id, struct error *err)
{
    Store__SnapshotRequest request = STORE__SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)snapshot_id;
    return rpc_call(node.store, "DeleteSnapshot", &request, NULL, deadline_in(PEER_TIMEOUT_MS),
                    err);
}
