#include "memory.h"

#include "metrics/metrics.h"
#include "node.h"

#include <inttypes.h>

#define HOST_FLOOR_MIB 256

METRIC_GAUGE(committed_bytes, "space_memory_committed_bytes",
             "Guest memory promised to sandboxes.");

static uint64_t committed_mib;

static void set_committed(uint64_t size_mib)
{
    committed_mib = size_mib;
    metric_set(&committed_bytes, (double)MIB(size_mib));
    node_changed();
}

int memory_check(uint64_t more_mib, struct error *err)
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

int memory_commit(uint64_t size_mib, struct error *err)
{
    int result = memory_check(size_mib, err);
    if (result == 0)
        memory_recommit(size_mib);
    return result;
}

void memory_recommit(uint64_t size_mib)
{
    set_committed(committed_mib + size_mib);
}

void memory_release(uint64_t size_mib)
{
    set_committed(committed_mib - size_mib);
}

uint64_t memory_committed_mib(void)
{
    return committed_mib;
}
