/* Who is calling: users' login tokens, and organizations' API keys. Secrets are stored hashed. */
#pragma once

#include "core/core.h"

#define SECRET_SIZE 65 /* 64 hex digits */
#define ACTOR_SIZE 516 /* a key's name, or an email */

enum role {
    ROLE_MEMBER,
    ROLE_ADMIN, /* of the organization */
};

/* Each may do what those before it may. */
enum platform_role {
    PLATFORM_NONE,
    PLATFORM_OBSERVER, /* reads the nodes */
    PLATFORM_OPERATOR, /* manages every organization, quotas and the CA */
};

struct principal {
    char org_id[UUID_SIZE];
    char user_id[UUID_SIZE]; /* empty for a key that belongs to no user */
    char key_id[UUID_SIZE];  /* empty for a login */
    char name[ACTOR_SIZE];
    /* The project that the request names, or that its key is confined to; else empty. The caller
     * may use it. An organization's default project has the organization's id. */
    char project_id[UUID_SIZE];
    /* For sees_project() in SQL; empty if every project of the organization is open to it. */
    char viewer[UUID_SIZE];
    /* A key has its user's role, or ROLE_ADMIN if it has no user. One that is confined to a
     * project is a member's. */
    enum role role;
    enum platform_role platform_role; /* PLATFORM_NONE with a key */
    bool is_login;
    bool is_admin;               /* may use the admin routes: a login with ROLE_ADMIN */
    int64_t requests_per_second; /* the organization's limit */
};

/* One of those ids as an argument for SQL. */
static inline const char *id_or_null(const char *id)
{
    return id && *id ? id : NULL;
}

/* Makes the first organization and root@local, unless there is a user. */
int auth_bootstrap(const char *password, struct error *err);

/* `project` is an id or a name, or NULL. Fails with ERR_UNAUTHORIZED; with ERR_FORBIDDEN for a key
 * that may not use this surface; or with ERR_NOT_FOUND for a project that is not open to the
 * caller. In those two cases *ret says who was refused. */
int auth_check(const char *secret, const char *surface, const char *project, struct principal *ret,
               struct error *err);

/* The same for whoever has shown that they act for the key with this id. */
int auth_check_key(const char *key_id, const char *surface, struct principal *ret,
                   struct error *err);

enum resource {
    RESOURCE_SANDBOX,
    RESOURCE_OPERATION,
    RESOURCE_SNAPSHOT,
};

/* Fails with ERR_NOT_FOUND unless it is in a project that is open to the caller. For one who sees
 * all of their organization it checks nothing, and leaves that to whoever then uses the id. */
int auth_check_project(const struct principal *principal, enum resource kind, const char *id,
                       struct error *err);

/* {user: a user (core/user.h) or null, org: {id, name, created_at}} */
int auth_describe(const struct principal *principal, json_t **ret, struct error *err);

/* Neither yields. */
void secret_generate(char out[SECRET_SIZE]);
void secret_hash(const char *secret, char out[DIGEST_SIZE]);
