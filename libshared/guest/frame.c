#include "guest/frame.h"

#include "guest/link.h"
#include "loop/io.h"

#include <endian.h>
#include <string.h>

int frame_write(int fd, const void *message, int64_t deadline, struct error *err)
{
    size_t length = protobuf_c_message_get_packed_size(message);
    if (length > GUEST_FRAME_MAX_BYTES)
        return error_set(err, ERR_TOO_LARGE, "a frame of %zu bytes is over the limit of %d", length,
                         GUEST_FRAME_MAX_BYTES);

    uint32_t prefix = htobe32(length);
    AUTO_FREE uint8_t *frame = xmalloc(sizeof(prefix) + length);
    memcpy(frame, &prefix, sizeof(prefix));
    protobuf_c_message_pack(message, frame + sizeof(prefix));
    return io_write_all(fd, frame, sizeof(prefix) + length, deadline, err);
}

int frame_read(int fd, const ProtobufCMessageDescriptor *type, void *ret, int64_t deadline,
               struct error *err)
{
    return frame_read_within(fd, GUEST_FRAME_MAX_BYTES, type, ret, deadline, err);
}

int frame_read_within(int fd, size_t max_bytes, const ProtobufCMessageDescriptor *type, void *ret,
                      int64_t deadline, struct error *err)
{
    uint32_t prefix;
    int result = io_read_exact(fd, &prefix, sizeof(prefix), deadline, err);
    if (result < 0)
        return result;
    size_t length = be32toh(prefix);
    if (length > max_bytes)
        return error_set(err, ERR_PROTOCOL, "a frame of %zu bytes is over the limit of %zu", length,
                         max_bytes);

    AUTO_FREE uint8_t *body = xmalloc(length);
    result = io_read_exact(fd, body, length, deadline, err);
    if (result < 0)
        return result;
    ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, length, body);
    if (!message)
        return error_set(err, ERR_PROTOCOL, "malformed %s frame", type->short_name);
    *(void **)ret = message;
    return 0;
}
