/* How a blob is cut up (protos/images.proto). It is a stored format. */
#pragma once

#include "base/mem.h"

#define BLOB_PART_BYTES MIB(2)

/* The length of the part with this index; 0 past the end. */
static inline size_t blob_part_length(uint64_t size_bytes, uint32_t index)
{
    uint64_t offset = (uint64_t)index * BLOB_PART_BYTES;
    return offset < size_bytes ? (size_t)MIN(size_bytes - offset, BLOB_PART_BYTES) : 0;
}
