#include "snapshot.h"

#include "agent.h"
#include "base/text.h"
#include "guest/link.h"
#include "metrics/metrics.h"
#include "node.h"
#include "settings/settings.h"

/* All of a large guest's memory may have to reach a slow disk. */
#define CAPTURE_TIMEOUT_MS 600000

METRIC_HISTOGRAM(capture_seconds, "space_capture_seconds",
                 "Captures of VMs, by what was asked for (diff or full) and by result.", "kind",
                 "result");

static int seal(const struct vm *vm, const char *snapshot_id, bool is_base, int64_t deadline,
                struct error *err)
{
    const struct vm_identity *identity = &vm->identity;
    Common__Shape shape = shape_to_message(&identity->shape);
    Store__SnapshotInfo info = STORE__SNAPSHOT_INFO__INIT;
    info.shape = &shape;
    info.boot_digest = (char *)identity->boot_digest;
    info.runtime = (char *)identity->driver->runtime;
    info.vmm_version = (char *)identity->vmm_version.text;
    info.machine_revision = identity->driver->revision;
    info.cpu_model = node.host.cpu_model;
    info.tsc_khz = node.host.tsc_khz;
    info.host_kernel = node.host.kernel;
    info.agent_protocol = GUEST_PROTOCOL_VERSION;
    info.epoch = identity->epoch;
    info.is_base = is_base;

    Store__CreateSnapshotRequest request = STORE__CREATE_SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)snapshot_id;
    request.vm_id = (char *)identity->id;
    request.info = &info;
    return rpc_call(node.store, "CreateSnapshot", &request, NULL, deadline, err);
}

int snapshot_take(struct vm *vm, const char *snapshot_id, unsigned flags, struct error *err)
{
    int64_t start_us = clock_us();
    int64_t deadline = deadline_in(CAPTURE_TIMEOUT_MS);
    bool full = flags & SNAPSHOT_FULL || settings.full_snapshots;
    int result = agent_freeze(vm, err)
                     ?: vm_pause(vm, err)
                     ?: vm->identity.driver->capture(vm, full, deadline, err)
                     ?: seal(vm, snapshot_id, flags & SNAPSHOT_BASE, deadline, err);
    metric_since(&capture_seconds, start_us, full ? "full" : "diff", error_name(result));
    return result;
}

int snapshot_thaw(struct vm *vm, struct error *err)
{
    /* A pause that seemed to fail may have happened, and a capture may still be going on. */
    int result = vm->identity.driver->resume(vm, deadline_in(CAPTURE_TIMEOUT_MS), err);
    if (result < 0)
        return result;
    vm->paused = false;
    return agent_activate(vm, "", err);
}

static int check_restorable(const Store__SnapshotInfo *info, const struct shape *wanted,
                            struct error *err)
{
    struct shape shape;
    if (shape_from_message(info->shape, &shape, err) < 0 || !shape_equal(&shape, wanted))
        return error_set(err, ERR_INVALID, "it has another template or size");
    if (!text_equal(info->vmm_version, node.vmm_version.text) ||
        !text_equal(info->cpu_model, node.host.cpu_model))
        return error_reason(err, ERR_PRECONDITION, "snapshot_not_restorable",
                            "it needs %s on %s, and this node has %s on %s", info->vmm_version,
                            info->cpu_model, node.vmm_version.text, node.host.cpu_model);
    if (info->machine_revision != node.driver->revision)
        return error_reason(err, ERR_PRECONDITION, "snapshot_not_restorable",
                            "it needs the devices of machine revision %u, and this release has %u",
                            info->machine_revision, node.driver->revision);
    return 0;
}

int snapshot_restore(const char *snapshot_id, const struct shape *shape, struct vm **ret,
                     struct error *err)
{
    AUTO_MESSAGE Store__SnapshotList *list = NULL;
    int result = node_wait_for_runtime(err) ?: snapshot_list(&list, err);
    if (result != 0)
        return result;
    const Store__SnapshotInfo *info = NULL;
    for (size_t i = 0; i < list->n_snapshots; i++)
        if (text_equal(list->snapshots[i]->snapshot_id, snapshot_id))
            info = list->snapshots[i]->info;
    if (!info)
        return error_set(err, ERR_NOT_FOUND, "this node has no snapshot %s", snapshot_id);
    if (check_restorable(info, shape, err) < 0)
        return error_wrap(err, "restore snapshot %s", snapshot_id);

    struct vm_identity wanted = {.driver = node.driver, .shape = *shape, .epoch = info->epoch};
    text_copy(wanted.boot_digest, sizeof(wanted.boot_digest), info->boot_digest);
    return vm_start(&wanted, snapshot_id, settings.boot_timeout_s * 1000, ret, err);
}

int snapshot_list(Store__SnapshotList **ret, struct error *err)
{
    return rpc_call(node.store, "ListSnapshots", NULL, ret, deadline_in(PEER_TIMEOUT_MS), err);
}

int snapshot_delete(const char *snapshot_id, struct error *err)
{
    Store__SnapshotRequest request = STORE__SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)snapshot_id;
    return rpc_call(node.store, "DeleteSnapshot", &request, NULL, deadline_in(PEER_TIMEOUT_MS),
                    err);
}
