/* Secrets, and references to those in outside stores. A value passes through on its way to the
 * broker, and nothing here can read one back. Results are the JSON of credential_json() in SQL,
 * which the caller owns. One that the caller may not see is ERR_NOT_FOUND, and one that they may
 * see but not change ERR_FORBIDDEN. */
#pragma once

#include "core/audit.h"

#define PROVIDER_OWN "spaceport"

/* From the widest to the narrowest. */
enum scope {
    SCOPE_ORGANIZATION,
    SCOPE_PROJECT,
    SCOPE_USER,
    SCOPE_SANDBOX,
    SCOPE_UNSET, /* the widest that the caller may use */
};

extern const char *const scope_names[SCOPE_UNSET];

/* Pointers may be NULL where the request leaves something out. */
struct credential_spec {
    const char *name;
    const json_t *hosts; /* canonical */
    enum scope scope;
    const char *scope_id; /* NULL for the caller's own */
    int64_t rate_requests, rate_period_s;
    const char *expires_at;

    const char *provider;
    const char *value;           /* with PROVIDER_OWN */
    const char *locator, *field; /* with any other, as is: */
    const struct idempotency *idempotency;
};

int credential_create(const struct actor *actor, const struct credential_spec *spec, json_t **ret,
                      struct error *err);

/* Any may be NULL. With neither an id nor a state, revoked ones are left out. */
struct credential_filter {
    const char *id, *name, *state;
};

/* An array, newest first. */
int credential_list(const struct principal *who, struct credential_filter filter,
                    struct range range, json_t **ret, struct error *err);

struct rotation {
    const char *value; /* NULL for a reference, whose cached value is dropped */
    bool sets_expiry;
    const char *expires_at; /* NULL for never */
};

int credential_rotate(const struct actor *actor, const char *id, const struct rotation *rotation,
                      json_t **ret, struct error *err);

/* Erases the value. Repeating it is harmless. With `if_unattached` it fails with ERR_PRECONDITION
 * while a policy has the id. */
int credential_revoke(const struct actor *actor, const char *id, bool if_unattached,
                      struct error *err);
