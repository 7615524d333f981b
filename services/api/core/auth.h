/* Who is calling: users' login tokens, and organizations' API keys. Secrets are stored hashed. */
#pragma once

#include "core/core.h"

#define SECRET_SIZE 65 /* 64 hex digits */
#define LOGIN_RETRY_S 6

struct principal {
    char org_id[UUID_SIZE];
    char user_id[UUID_SIZE]; /* empty for a key that belongs to no user */
    bool is_login;
    bool is_admin; /* never with a key */
};

/* Makes the first organization and root@local, unless there is a user. */
int auth_bootstrap(const char *password, struct error *err);

/* Fails with ERR_UNAUTHORIZED, or with ERR_FORBIDDEN for a key that may not use this surface. */
int auth_check(const char *secret, const char *surface, struct principal *ret, struct error *err);

/* Fails with ERR_UNAUTHORIZED, or with ERR_LIMIT after too many failures from `peer`; another try
 * is then allowed within LOGIN_RETRY_S. */
int auth_login(const char *email, const char *password, const char *peer, char token[SECRET_SIZE],
               struct principal *ret, struct error *err);
int auth_logout(const char *token, struct error *err);

/* {user: {id, org_id, email, role, created_at} or null, org: {id, name, created_at}} */
int auth_describe(const struct principal *principal, json_t **ret, struct error *err);

/* Neither yields. */
void secret_generate(char out[SECRET_SIZE]);
void secret_hash(const char *secret, char out[DIGEST_SIZE]);
