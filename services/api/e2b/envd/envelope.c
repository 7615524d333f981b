#include "e2b/envd/envelope.h"

#include <endian.h>
#include <string.h>

#define FLAG_COMPRESSED 1
#define ITEMS_MAX 65536

size_t envelope_begin(struct buf *out, enum envelope_kind kind)
{
    const char head[ENVELOPE_HEAD_BYTES] = {(char)kind};
    buf_append(out, head, sizeof(head));
    return out->length;
}

void envelope_end(struct buf *out, size_t begun)
{
    uint32_t length = htobe32((uint32_t)(out->length - begun));
    memcpy(out->data + begun - sizeof(length), &length, sizeof(length));
}

ssize_t envelope_parse(const char *data, size_t length, size_t max_bytes, json_t **ret,
                       struct error *err)
{
    if (length > 0 && data[0] == FLAG_COMPRESSED)
        return error_set(err, ERR_INVALID, "messages must be sent without compression");
    if (length > 0 && data[0] != ENVELOPE_MESSAGE)
        return error_set(err, ERR_INVALID, "the body must be messages in Connect's frames");
    if (length < ENVELOPE_HEAD_BYTES)
        return 0;
    uint32_t size;
    memcpy(&size, data + 1, sizeof(size));
    size = be32toh(size);
    if (size > max_bytes)
        return error_set(err, ERR_TOO_LARGE, "a message is over %zu bytes", max_bytes);
    if (length - ENVELOPE_HEAD_BYTES < size)
        return 0;

    AUTO_JSON json_t *message = NULL;
    if (json_parse_at_most(data + ENVELOPE_HEAD_BYTES, size, ITEMS_MAX, &message, err) < 0)
        return error_failure(err->code);
    if (!json_is_object(message))
        return error_set(err, ERR_INVALID, "a message must be a JSON object");
    *ret = take(&message);
    return ENVELOPE_HEAD_BYTES + (ssize_t)size;
}
