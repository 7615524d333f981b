/* Giving up privilege. A service gets it from service_main(). */
#pragma once

#include "base/error.h"

#include <sys/types.h>

struct identity {
    uid_t uid;
    gid_t groups[32]; /* the first is the primary one */
    size_t group_count;
};

/* An account's name, or UID:GID[,GID...]. Refuses root. */
int identity_parse(const char *text, struct identity *ret, struct error *err);

/* Becomes that user for good, with no capabilities left to gain. Needs root. */
int identity_assume(const struct identity *identity, struct error *err);

/* Limits every thread to the system calls that services need. The others fail with ENOSYS. */
int seccomp_confine(struct error *err);
