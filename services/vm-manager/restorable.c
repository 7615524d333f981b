#include "restorable.h"

#include "base/text.h"
#include "guest/link.h"
#include "guest/versions.h"

#define refuse(err, format, ...)                                   \
    error_reason(err, ERR_PRECONDITION, "snapshot_not_restorable", \
                 format "; its disk can still be booted", __VA_ARGS__)

int restorable_check(const Store__SnapshotInfo *info, const struct shape *wanted,
                     const struct restorer *here, struct error *err)
{
    struct shape shape;
    if (!info || shape_from_message(info->shape, &shape, err) < 0 || !shape_equal(&shape, wanted))
        return error_set(err, ERR_INVALID, "it has another template or size");
    if (info->disk_only)
        return refuse(err, "it has no %s", "memory");
    if (!vmm_same_series(info->vmm_version, here->vmm_version))
        return refuse(err, "it needs %s, and this node has %s", info->vmm_version,
                      here->vmm_version);
    if (!text_equal(info->cpu_model, here->cpu_model))
        return refuse(err, "it needs the CPU %s, and this node has %s", info->cpu_model,
                      here->cpu_model);
    if (info->machine_revision < 1 || info->machine_revision > here->driver->revision)
        return refuse(err, "it needs the devices of machine revision %u, and this release has %u",
                      info->machine_revision, here->driver->revision);
    if (info->agent_protocol > GUEST_PROTOCOL_VERSION)
        return refuse(err, "its agent speaks protocol %u, and this release only up to %d",
                      info->agent_protocol, GUEST_PROTOCOL_VERSION);
    return 0;
}
