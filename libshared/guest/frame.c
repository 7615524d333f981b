#include "guest/frame.h"

#include "guest/link.h"
#include "loop/io.h"

#include <endian.h>
#include <string.h>

#define PREFIX_BYTES sizeof(uint32_t)

static int check_length(size_t length, size_t max_bytes, int code, struct error *err)
{
    if (length <= max_bytes)
        return 0;
    return error_set(err, code, "a frame of %zu bytes is over the limit of %zu", length, max_bytes);
}

int frame_pack(const void *message, struct buf *out, struct error *err)
{
    size_t length = protobuf_c_message_get_packed_size(message);
    int result = check_length(length, GUEST_FRAME_MAX_BYTES, ERR_TOO_LARGE, err);
    if (result < 0)
        return result;

    uint32_t prefix = htobe32(length);
    uint8_t *frame = (uint8_t *)buf_reserve(out, PREFIX_BYTES + length);
    memcpy(frame, &prefix, PREFIX_BYTES);
    protobuf_c_message_pack(message, frame + PREFIX_BYTES);
    buf_commit(out, PREFIX_BYTES + length);
    return 0;
}

int frame_write(int fd, const void *message, int64_t deadline, struct error *err)
{
    AUTO_BUF struct buf frame = {0};
    return frame_pack(message, &frame, err)
               ?: io_write_all(fd, frame.data, frame.length, deadline, err);
}

static int unpack(const ProtobufCMessageDescriptor *type, const uint8_t *body, size_t length,
                  void *ret, struct error *err)
{
    ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, length, body);
    if (!message)
        return error_set(err, ERR_PROTOCOL, "malformed %s frame", type->short_name);
    *(void **)ret = message;
    return 0;
}

ssize_t frame_parse(const void *data, size_t length, const ProtobufCMessageDescriptor *type,
                    void *ret, struct error *err)
{
    uint32_t prefix;
    if (length < PREFIX_BYTES)
        return 0;
    memcpy(&prefix, data, PREFIX_BYTES);
    size_t body_length = be32toh(prefix);
    int result = check_length(body_length, GUEST_FRAME_MAX_BYTES, ERR_PROTOCOL, err);
    if (result < 0 || length - PREFIX_BYTES < body_length)
        return result;
    result = unpack(type, (const uint8_t *)data + PREFIX_BYTES, body_length, ret, err);
    return result < 0 ? result : (ssize_t)(PREFIX_BYTES + body_length);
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
    int result = io_read_exact(fd, &prefix, PREFIX_BYTES, deadline, err);
    if (result < 0)
        return result;
    size_t length = be32toh(prefix);
    result = check_length(length, max_bytes, ERR_PROTOCOL, err);
    if (result < 0)
        return result;

    AUTO_FREE uint8_t *body = xmalloc(length);
    return io_read_exact(fd, body, length, deadline, err) ?: unpack(type, body, length, ret, err);
}
