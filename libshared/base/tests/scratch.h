/* A cmocka set-up and tear-down that give a test an empty working directory. */
#pragma once

#include "base/fs.h"
#include "base/text.h"

#include <unistd.h>

static char scratch[32]; /* its absolute path */

static inline int scratch_enter(UNUSED void **state)
{
    text_copy(scratch, sizeof(scratch), "/tmp/spaceport-test-XXXXXX");
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static inline int scratch_remove(UNUSED void **state)
{
    struct error problem;
    return chdir("/") ?: fs_remove_tree(AT_FDCWD, scratch, &problem);
}
