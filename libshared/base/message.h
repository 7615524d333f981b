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

#define AUTO_MESSAGE AUTO(message_free_pointer)
