/* Queries to the node's resolvers, or to SPACE_GATEWAY_RESOLVER. A name is asked for as it is, with
 * no search domain. Lookups yield, and fail with ERR_NOT_FOUND if there is no such name. */
#pragma once

#include "base/buf.h"
#include "policy/host.h"

#define RESOLVER_ADDRESSES_MAX 8

struct addresses {
    struct ip at[RESOLVER_ADDRESSES_MAX];
    size_t count; /* 0 if the name exists but has none */
    int ttl_s;
};

/* Checks the setting. */
int resolver_load(struct error *err);
void resolver_unload(void);

/* A name's IPv4 addresses, or else its IPv6 ones. */
int resolver_find(const char *name, struct addresses *ret, struct error *err);
/* Appends the whole response, which may hold no answer. */
int resolver_query(const char *name, uint16_t type, struct buf *response, struct error *err);
