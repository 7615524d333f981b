/* Secrets in outside stores, behind the operator's list and a short cache. */
#pragma once

#include "base/buf.h"

struct reference {
    const char *org_id, *id;
    const char *version; /* a new one empties the cache */
    const char *provider, *locator;
    const char *field; /* may be NULL */
};

/* Checks the settings. Call it before the loop runs. */
int outside_prepare(struct error *err);
/* Bracket all use of outside_get(). */
void outside_start(void);
void outside_stop(void);

#define REASON_HOST_NOT_ALLOWED "host_not_allowed"

/* Fails with ERR_INVALID or ERR_FORBIDDEN, and with that reason if only the host is at fault.
 * `host` may be NULL. Does not yield. */
int outside_check(const char *org_id, const char *provider, const char *locator, const char *host,
                  struct error *err);

/* Fills an empty buffer, to be freed with secret_free(). Returns 1 if it had to wait for the store,
 * else 0. Fails as outside_check() and store_reply_read() do, having logged the cause. Yields. */
int outside_get(const struct reference *reference, const char *host, struct buf *ret,
                struct error *err);
