/* What sets a guest apart from the others restored from its snapshot: clock, randomness and name.
 * Nothing here yields. */
#pragma once

#include "base/error.h"

/* Mounts the agent's own files over /etc/hostname, hosts, machine-id and resolv.conf. */
int identity_init(struct error *err);

int identity_set_clock(int64_t unix_ns, struct error *err);
/* Credits the bytes to the kernel's pool, and has its generator reseed at once. */
int identity_reseed(const void *entropy, size_t length, struct error *err);
/* Takes a valid hostname, and with a new one a new machine id. Reseed first. */
int identity_set_name(const char *hostname, struct error *err);
