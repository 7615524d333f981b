/* Logging in with a password, and changing it.
 *
 * A wrong password fails with ERR_UNAUTHORIZED. After too many from the actor's peer, counted over
 * all replicas, calls fail with ERR_LIMIT; another try is then allowed within LOGIN_RETRY_S. */
#pragma once

#include "core/audit.h"
#include "core/password.h"

#define LOGIN_RETRY_S 6

/* Of `actor`, only the peer and the request's id are used. */
int login_open(const struct actor *actor, const char *email, const char *password,
               char token[SECRET_SIZE], struct principal *ret, struct error *err);
int login_close(const struct actor *actor, const char *token, struct error *err);

/* Ends the user's logins, but for the one with `token`. A wrong `current` is ERR_FORBIDDEN. */
int login_change_password(const struct actor *actor, const char *token, const char *current,
                          const char *wanted, struct error *err);

/* password_hash(), off the loop and one at a time. Fails with ERR_LIMIT if too many wait. */
int login_hash_password(const char *password, char out[PASSWORD_HASH_SIZE], struct error *err);
