#include "snapshot.h"

#include "base/log.h"
#include "base/text.h"
#include "capacity.h"
#include "guest/link.h"
#include "metrics/metrics.h"
#include "node.h"
#include "pace.h"
#include "record.h"
#include "restorable.h"
#include "settings/settings.h"
#include "task.h"

/* All of a large guest's memory may have to reach a slow disk. */
#define CAPTURE_TIMEOUT_MS 600000
#define STAYS_CACHED_MS 2000

METRIC_HISTOGRAM(capture_seconds, "space_capture_seconds",
                 "Captures of VMs, by what was asked for (diff, full or disk) and by result.",
                 "kind", "result");

/* `info` has what the VM's identity does not tell. */
static int seal(const struct vm *vm, const char *snapshot_id, Store__SnapshotInfo info,
                uint64_t *ret_size_bytes, struct error *err)
{
    const struct vm_identity *identity = &vm->identity;
    Common__Shape shape = shape_to_message(&identity->shape);
    info.shape = &shape;
    info.boot_digest = (char *)identity->boot_digest;
    info.runtime = (char *)identity->driver->runtime;
    info.vmm_version = (char *)identity->vmm_version.text;
    info.machine_revision = identity->machine_revision;
    info.cpu_model = node.host.cpu_model;
    info.tsc_khz = node.host.tsc_khz;
    info.host_kernel = node.host.kernel;
    info.agent_protocol = GUEST_PROTOCOL_VERSION;
    info.epoch = identity->epoch;

    Store__CreateSnapshotRequest request = STORE__CREATE_SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)snapshot_id;
    request.vm_id = (char *)identity->id;
    request.info = &info;
    AUTO_MESSAGE Store__Snapshot *sealed = NULL;
    int result = rpc_call(node.store, "CreateSnapshot", &request, &sealed,
                          deadline_in(CAPTURE_TIMEOUT_MS), err);
    if (result == 0 && ret_size_bytes)
        *ret_size_bytes = sealed->size_bytes;
    return result;
}

static bool is_full(unsigned flags)
{
    return flags & SNAPSHOT_FULL || settings.full_snapshots;
}

int snapshot_reserve(const struct vm *vm, unsigned flags, uint64_t *ret_mib, struct error *err)
{
    bool writes_all = vm->identity.driver->full_capture_writes_all &&
                      (is_full(flags) || !vm->identity.tracks_dirty_pages);
    uint64_t size_mib = writes_all ? vm->identity.shape.memory_mib : vm_private_mib(vm);
    int result = capacity_reserve_capture(size_mib, err);
    if (result == 0)
        *ret_mib = size_mib;
    return result;
}

void snapshot_unreserve(uint64_t size_mib)
{
    capacity_release_capture(size_mib);
}

struct names {
    const char *vm_id;
    struct buf packed;
};

/* Without them the guest only has to look its hosts up again: no reason to fail a suspend. */
static int read_names(void *arg, struct error *err)
{
    struct names *names = arg;
    if (names->vm_id && network_read_names(names->vm_id, &names->packed, err) < 0)
        log_warn("a snapshot lacks its guest's host names", LOG_TEXT("vm", names->vm_id),
                 LOG_ERROR(err));
    return 0;
}

int snapshot_take(struct vm *vm, const char *snapshot_id, unsigned flags, uint64_t *ret_size_bytes,
                  struct error *err)
{
    int64_t start_us = clock_us();
    struct names names = {.vm_id = flags & SNAPSHOT_BASE ? NULL : vm->identity.id};
    struct task reading;
    task_start(&reading, read_names, &names);
    int result =
        vm->identity.driver->capture(vm, is_full(flags), deadline_in(CAPTURE_TIMEOUT_MS), err);
    result = task_finish(&reading, result, err);

    Store__SnapshotInfo info = STORE__SNAPSHOT_INFO__INIT;
    info.is_base = (flags & SNAPSHOT_BASE) != 0;
    info.names = (ProtobufCBinaryData){names.packed.length, (uint8_t *)names.packed.data};
    result = result ?: seal(vm, snapshot_id, info, ret_size_bytes, err);
    buf_free(&names.packed);
    metric_since(&capture_seconds, start_us, is_full(flags) ? "full" : "diff", error_name(result));
    return result;
}

int snapshot_take_disk(const struct vm *vm, const char *snapshot_id, uint64_t *ret_size_bytes,
                       struct error *err)
{
    int64_t start_us = clock_us();
    Store__SnapshotInfo info = STORE__SNAPSHOT_INFO__INIT;
    info.disk_only = true;
    int result = seal(vm, snapshot_id, info, ret_size_bytes, err);
    metric_since(&capture_seconds, start_us, "disk", error_name(result));
    return result;
}

/* The very version that took the snapshot if the node has kept it, and otherwise the node's own. */
static struct helper_version choose_vmm(const Store__SnapshotInfo *info)
{
    struct error ignored;
    struct helper_kept kept = {.kind = node.driver->kind};
    struct privsep_message message = {.request = &kept, .request_size = sizeof(kept)};
    bool is_kept = info && !text_equal(info->vmm_version, node.vmm_version.text) &&
                   text_copy(kept.version.text, sizeof(kept.version.text), info->vmm_version) &&
                   privsep_call(node.helper, HELPER_FIND_KEPT_VMM, &message, &ignored) == 0;
    return is_kept ? kept.version : node.vmm_version;
}

static int plan_restore(const char *snapshot_id, struct vm_identity *wanted, Store__Snapshot **ret,
                        struct error *err)
{
    AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
    int result = snapshot_get(snapshot_id, &snapshot, err);
    if (result != 0)
        return result;
    const Store__SnapshotInfo *info = snapshot->info;
    wanted->vmm_version = choose_vmm(info);
    struct restorer here = {node.driver, wanted->vmm_version.text, node.host.cpu_model};
    if (restorable_check(info, &wanted->shape, &here, err) < 0)
        return error_wrap(err, "restore snapshot %s", snapshot_id);
    wanted->epoch = info->epoch;
    wanted->machine_revision = info->machine_revision;
    text_copy(wanted->boot_digest, sizeof(wanted->boot_digest), info->boot_digest);
    *ret = take(&snapshot);
    return 0;
}

static int plan_boot(struct vm_identity *wanted, struct error *err)
{
    AUTO_MESSAGE Store__Description *store = NULL;
    int result = rpc_call(node.store, "Describe", NULL, &store, deadline_in(PEER_TIMEOUT_MS), err);
    if (result == 0)
        text_copy(wanted->boot_digest, sizeof(wanted->boot_digest), store->boot_digest);
    return result;
}

/* A fork's children map one file, so the first to start reads ahead for all. */
static bool needs_prefetch(const char *snapshot_id)
{
    static char last_id[SNAPSHOT_ID_MAX_BYTES + 1];
    static int64_t warm_until;
    bool is_warm = text_equal(last_id, snapshot_id) && clock_ms() < warm_until;
    text_copy(last_id, sizeof(last_id), snapshot_id);
    warm_until = deadline_in(STAYS_CACHED_MS);
    return !is_warm;
}

int snapshot_start(struct vm_plan plan, const struct shape *shape, struct vm **ret,
                   struct error *err)
{
    int result = node_wait_for_runtime(err);
    if (result < 0)
        return result;
    struct vm_identity wanted = {.driver = node.driver, .shape = *shape};
    AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
    result = plan.boot_disk ? plan_boot(&wanted, err)
                            : plan_restore(plan.snapshot_id, &wanted, &snapshot, err);
    result = result ?: pace_enter(PACE_SNAPSHOT_START, err);
    if (result < 0)
        return result;

    struct binding binding = *plan.binding;
    if (snapshot)
        binding.names = snapshot->info->names;
    plan.binding = &binding;
    plan.prefetch = !plan.boot_disk && needs_prefetch(plan.snapshot_id);
    plan.timeout_ms = settings.boot_timeout_s * 1000;
    result = vm_start(&wanted, &plan, ret, err);
    pace_leave(PACE_SNAPSHOT_START);
    return result;
}

int snapshot_get(const char *snapshot_id, Store__Snapshot **ret, struct error *err)
{
    Store__SnapshotRequest request = STORE__SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)snapshot_id;
    return rpc_call(node.store, "GetSnapshot", &request, ret, deadline_in(PEER_TIMEOUT_MS), err);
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
