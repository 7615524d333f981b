/* Allocation, which aborts when it fails, and release at the end of a scope. */
#pragma once

#include "base/error.h"

#include <stdlib.h>

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define UNUSED __attribute__((unused))
#define KIB(n) ((size_t)(n) << 10)
#define MIB(n) ((size_t)(n) << 20)
#ifndef MIN
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#endif

#define RETURNS_NONNULL __attribute__((returns_nonnull))
RETURNS_NONNULL void *xmalloc(size_t size);
RETURNS_NONNULL void *xcalloc(size_t count, size_t size);
RETURNS_NONNULL void *xreallocarray(void *memory, size_t count, size_t size);
RETURNS_NONNULL char *xstrdup(const char *text);
RETURNS_NONNULL char *xstrndup(const char *text, size_t length);
RETURNS_NONNULL char *xasprintf(const char *format, ...) PRINTF_LIKE(1);

/* Closes *fd unless it is negative, and sets it to -1. Keeps errno. */
void close_fd(int *fd);

static inline void free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

#define AUTO(function) __attribute__((cleanup(function)))
#define AUTO_FREE AUTO(free_pointer)
#define AUTO_CLOSE AUTO(close_fd)

/* Hand on what a scoped variable holds, leaving it empty. */
#define take(pointer_address)                                      \
    ({                                                             \
        __typeof__(*(pointer_address)) taken = *(pointer_address); \
        *(pointer_address) = NULL;                                 \
        taken;                                                     \
    })

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}
