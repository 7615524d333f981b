/* Repeatable numbers for property tests. */
#pragma once

#include <stdint.h>

static inline uint64_t random_below(uint64_t *seed, uint64_t bound)
{
    *seed ^= *seed << 13;
    *seed ^= *seed >> 7;
    *seed ^= *seed << 17;
    return *seed % bound;
}
