/* Buffers that hold secrets. */
#pragma once

#include "base/buf.h"

#include <string.h>

#define AUTO_SECRET AUTO(secret_free)

/* Wipes, then frees. */
static inline void secret_free(struct buf *secret)
{
    if (secret->data)
        explicit_bzero(secret->data, secret->capacity);
    buf_free(secret);
}
