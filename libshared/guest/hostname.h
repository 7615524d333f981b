/* A guest's hostname. */
#pragma once

#include "base/mem.h"

#include <string.h>

/* From the random end of its sandbox's id, which must be valid. The caller frees it. */
static inline char *guest_hostname(const char *sandbox_id)
{
    return xasprintf("sbx%s", strrchr(sandbox_id, '-'));
}
