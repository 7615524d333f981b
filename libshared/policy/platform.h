/* The operator's part of every policy. Private to this library. */
#pragma once

#include "policy/index.h"

struct profile {
    char *name;
    bool is_default;
    struct index *allow, *exemptions;
};

struct platform {
    struct index *deny, *exemptions, *private_ranges;
    struct profile *profiles; /* sorted by name */
    size_t profile_count;
};

/* NULL if there is none of that name. */
const struct profile *platform_find_profile(const struct platform *platform, const char *name);
