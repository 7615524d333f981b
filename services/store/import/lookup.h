/* Looking a name up as the gateway would, on a thread that may block. */
#pragma once

#include "task.h"

#include "policy/host.h"

struct found {
    struct ip at[8];
    size_t count;
};

/* Gives at least one address, those of IPv4 first. Fails with ERR_NOT_FOUND or ERR_UNAVAILABLE. */
int lookup_name(struct task *task, const char *name, struct found *ret, struct error *err);
