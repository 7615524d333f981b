/* Secrets, and references to those in outside stores. A value passes through on its way to the
 * broker, and nothing here can read one back. Results are the JSON of credential_json() in SQL,
 * which the caller owns. One that the caller may not see is ERR_NOT_FOUND, and one that they may
 * see but not change ERR_FORBIDDEN. */
#pragma once

#include "core/audit.h"

#define PROVIDER_OWN "spaceport"
#define CREDENTIAL_NAME_MAX 128

/* Does not yield. */
bool credential_name_is_valid(const char *name);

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
    const json_t *hosts; /* canonical; "*" is any */
    enum scope scope;
    const char *scope_id; /* NULL for the caller's own */
    int64_t rate_requests, rate_period_s;
    const char *expires_at;
    const json_t *metadata;
    const char *placeholder; /* what rules must then call it by, in place of its name */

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

/* A named secret that the caller's own sandboxes can use. */
struct usable_secret {
    const char *id, *name, *created_at, *updated_at;
    const char *metadata;    /* JSON */
    const char *placeholder; /* or NULL */
    int64_t version;
    bool may_change;
};

/* Returns the number of rows, newest first; or with a name, the one that it means first. A name may
 * be given in any case if the secret's is in lower case. `id` and `name` may be NULL. */
int credential_list_usable(const struct principal *who, const char *id, const char *name,
                           struct range range, PGresult **ret, struct error *err);
struct usable_secret usable_secret_at(const struct principal *who, const PGresult *rows, int row);

struct rotation {
    const char *value; /* NULL for a reference, whose cached value is dropped */
    bool sets_expiry;
    const char *expires_at; /* NULL for never */
    const json_t *metadata; /* NULL keeps it */
};

int credential_rotate(const struct actor *actor, const char *id, const struct rotation *rotation,
                      json_t **ret, struct error *err);

/* Erases the value. Repeating it is harmless. With `if_unattached` it fails with ERR_PRECONDITION
 * while a policy has the id. */
int credential_revoke(const struct actor *actor, const char *id, bool if_unattached,
                      struct error *err);

/* For core/rule_secret.c. The first gives {key_id, sealed_key, sealed_value} for the row with this
 * id. The second fails with ERR_LIMIT unless the organization may have so many more. */
int credential_seal(const char *org_id, const char *id, const char *value, json_t **ret,
                    struct error *err);
int credential_check_room(struct db *transaction, const char *org_id, size_t count,
                          struct error *err);
