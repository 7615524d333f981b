#include "capacity.h"

#include "metrics/metrics.h"
#include "node.h"
#include "settings/settings.h"
#include "store.pb-c.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/statvfs.h>

#define HOST_FLOOR_MIB 256
/* What a capture leaves of the pool for running guests to write to. */
#define CAPTURE_MARGIN_MIB 64

METRIC_GAUGE(committed_bytes, "space_memory_committed_bytes",
             "Guest memory promised to sandboxes.");

static uint64_t committed_mib, capturing_mib;

static void set_committed(uint64_t size_mib)
{
    committed_mib = size_mib;
    metric_set(&committed_bytes, (double)MIB(size_mib));
    node_changed();
}

static int measure_pool(uint64_t *ret_free_mib, struct error *err)
{
    struct statvfs pool;
    if (statvfs(settings.pool_dir, &pool) < 0)
        return error_errno(err, errno, "examine %s", settings.pool_dir);
    *ret_free_mib = (uint64_t)pool.f_bavail * pool.f_frsize / MIB(1);
    return 0;
}

static int try_reserve(uint64_t size_mib, struct error *err)
{
    uint64_t free_mib = 0;
    if (measure_pool(&free_mib, err) < 0)
        return error_failure(err->code);
    free_mib -= MIN(free_mib, capturing_mib);
    if (free_mib < size_mib + CAPTURE_MARGIN_MIB)
        return error_reason(err, ERR_CAPACITY, "disk_full",
                            "not enough disk on the node: saving the sandbox may take %" PRIu64
                            " MiB, and %" PRIu64 " MiB are free; delete a sandbox or a snapshot",
                            size_mib + CAPTURE_MARGIN_MIB, free_mib);
    capturing_mib += size_mib;
    return 0;
}

int capacity_reserve_capture(uint64_t size_mib, struct error *err)
{
    int result = try_reserve(size_mib, err);
    if (result != ERR_CAPACITY)
        return result;
    /* The pool may be full of copies that the store can fetch again. */
    Store__MakeRoomRequest request = STORE__MAKE_ROOM_REQUEST__INIT;
    request.size_mib = capturing_mib + size_mib + CAPTURE_MARGIN_MIB;
    rpc_call(node.store, "MakeRoom", &request, NULL, deadline_in(PEER_TIMEOUT_MS), err);
    return try_reserve(size_mib, err);
}

void capacity_release_capture(uint64_t size_mib)
{
    capturing_mib -= size_mib;
}

int capacity_check_disk(struct error *err)
{
    uint64_t free_mib = 0;
    if (measure_pool(&free_mib, err) < 0)
        return error_failure(err->code);
    if (free_mib < (uint64_t)settings.pool_reserve_mib)
        return error_reason(err, ERR_CAPACITY, "disk_full",
                            "not enough disk on the node: %" PRIu64 " MiB are free, and %" PRId64
                            " MiB are kept in reserve; delete a sandbox",
                            free_mib, settings.pool_reserve_mib);
    return 0;
}

int capacity_check_memory(uint64_t more_mib, struct error *err)
{
    uint64_t limit_mib = node_memory_limit_mib();
    if (committed_mib + more_mib > limit_mib)
        return error_reason(err, ERR_CAPACITY, "memory_full",
                            "not enough memory on the node: %" PRIu64 " MiB asked for, and %" PRIu64
                            " of %" PRIu64 " MiB are taken; delete a sandbox or ask for less",
                            more_mib, committed_mib, limit_mib);
    uint64_t available_mib = host_available_mib();
    if (available_mib < HOST_FLOOR_MIB)
        return error_reason(err, ERR_CAPACITY, "memory_full",
                            "not enough memory on the node: the host has %" PRIu64 " MiB left",
                            available_mib);
    return 0;
}

int capacity_commit(uint64_t size_mib, struct error *err)
{
    int result = capacity_check_memory(size_mib, err);
    if (result == 0)
        capacity_recommit(size_mib);
    return result;
}

void capacity_recommit(uint64_t size_mib)
{
    set_committed(committed_mib + size_mib);
}

void capacity_release(uint64_t size_mib)
{
    set_committed(committed_mib - size_mib);
}

uint64_t capacity_committed_mib(void)
{
    return committed_mib;
}
