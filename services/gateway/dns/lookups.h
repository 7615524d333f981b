/* One sandbox's use of the resolver: a small cache, and limits on the rate. No two sandboxes share
 * an answer, so none can learn or sway what another has looked up. */
#pragma once

#include "dns/resolver.h"

#include <sys/queue.h>

#define LOOKUPS_CACHED 32

/* Zeroed is ready for use. */
struct lookups {
    struct cached_lookup *cache[LOOKUPS_CACHED];
    size_t next_victim;
    LIST_HEAD(, pending_lookup) pending;
    /* When each allowance will be whole again, by clock_us(). */
    int64_t all_rested_us, wildcard_rested_us, certificates_rested_us;
};

void lookups_free(struct lookups *lookups);

/* Counts one lookup, or fails with ERR_LIMIT. The labels that a wildcard covers can carry data to
 * whoever serves its zone, so those lookups have a lower limit. */
int lookups_admit(struct lookups *lookups, bool by_wildcard, struct error *err);

/* Counts one certificate that the broker is to sign for the sandbox, or fails with ERR_LIMIT. */
int lookups_admit_certificate(struct lookups *lookups, struct error *err);

/* The addresses of a name that the policy allows. Those who want one name at once share an answer,
 * and renewing one that is in the cache sends no new labels, so it escapes the lower limit. Fails
 * as lookups_admit() and resolver_find() do. Yields. */
int lookups_find(struct lookups *lookups, const char *name, bool by_wildcard, struct addresses *ret,
                 struct error *err);
