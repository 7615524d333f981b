/* Ownership of unpacked protobuf messages. Header only: it needs protobuf-c, which base does not.
 */
#pragma once

#include "base/mem.h"

#include <protobuf-c/protobuf-c.h>

static inline void message_free(void *message)
{
    if (message)
        protobuf_c_message_free_unpacked(message, NULL);
}

static inline void message_free_pointer(void *pointer)
{
    message_free(*(void **)pointer);
}

/* A copy that the caller owns, or NULL for NULL. */
static inline void *message_copy(const void *message)
{
    if (!message)
        return NULL;
    AUTO_FREE uint8_t *packed = xmalloc(protobuf_c_message_get_packed_size(message) + 1);
    size_t length = protobuf_c_message_pack(message, packed);
    void *copy = protobuf_c_message_unpack(((const ProtobufCMessage *)message)->descriptor, NULL,
                                           length, packed);
    if (!copy)
        abort();
    return copy;
}

#define AUTO_MESSAGE AUTO(message_free_pointer)
