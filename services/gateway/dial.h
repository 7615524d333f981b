/* The gateway's connections to the outside, on a guest's behalf. */
#pragma once

#include "dns/lookups.h"

#include "policy/policy.h"

struct dial_request {
    const char *name; /* canonical, and allowed; NULL to dial `address` */
    struct ip address;
    uint16_t port;
    enum transport transport;

    struct lookups *lookups;
    bool by_wildcard;
    /* Asked about each address just before it is dialled. Must not yield. */
    void (*check)(void *arg, const struct ip *address, struct verdict *ret);
    void *arg;
};

/* Returns a connected, non-blocking socket. Fails with ERR_FORBIDDEN, and fills *refusal, if no
 * address may be dialled. Those of the node itself never may. Yields. */
int dial(const struct dial_request *request, struct verdict *refusal, struct error *err);

/* False if names are left to the upstream proxy. */
bool dial_resolves_names(void);
