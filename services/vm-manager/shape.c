#include "shape.h"

#include "base/text.h"
#include "helper/protocol.h"

int shape_from_message(const Common__Shape *message, struct shape *ret, struct error *err)
{
    if (!message || !digest_is_valid(message->template_digest))
        return error_set(err, ERR_INVALID, "malformed template digest");
    if (message->vcpus < 1 || message->vcpus > VM_VCPUS_MAX)
        return error_set(err, ERR_INVALID, "a VM has 1 to %d vCPUs", VM_VCPUS_MAX);
    if (message->memory_mib < VM_MEMORY_MIB_MIN || message->memory_mib > VM_MEMORY_MIB_MAX)
        return error_set(err, ERR_INVALID, "a VM has %d to %d MiB of memory", VM_MEMORY_MIB_MIN,
                         VM_MEMORY_MIB_MAX);

    *ret = (struct shape){
        .vcpus = message->vcpus, .memory_mib = message->memory_mib, .disk_mib = message->disk_mib};
    text_copy(ret->template_digest, sizeof(ret->template_digest), message->template_digest);
    return 0;
}

Common__Shape shape_to_message(const struct shape *shape)
{
    Common__Shape message = COMMON__SHAPE__INIT;
    message.template_digest = (char *)shape->template_digest;
    message.vcpus = shape->vcpus;
    message.memory_mib = shape->memory_mib;
    message.disk_mib = shape->disk_mib;
    return message;
}

bool shape_equal(const struct shape *a, const struct shape *b)
{
    return text_equal(a->template_digest, b->template_digest) && a->vcpus == b->vcpus &&
           a->memory_mib == b->memory_mib && a->disk_mib == b->disk_mib;
}
