/* A session whose attach token has been checked: all that the data plane knows of its caller. */
#pragma once

#include "core/session.h"

struct grant {
    char id[UUID_SIZE];
    char org_id[UUID_SIZE];
    char sandbox_id[UUID_SIZE];
    char node_id[UUID_SIZE]; /* with `generation`: as it was when the token was checked */
    int64_t generation;
    enum session_kind kind;
    json_t *target; /* what session_open() was given, or NULL */
    bool is_revoked;

    /* The rest is private. */
    struct coro *lookout, *holder;
};

#define AUTO_GRANT AUTO(grant_close)

/* How often an open stream looks for a revocation unasked: the event bus can lose a message. */
#define GRANT_RECHECK_MS 30000

/* `token` is without its prefix. Fails with ERR_NOT_FOUND, ERR_UNAUTHORIZED, and ERR_FORBIDDEN for
 * another session's token. It is no access, and counts against no limit. */
int grant_open(const char *session_id, const char *token, struct grant *ret, struct error *err);
/* From now on, a revocation sets is_revoked and cancels the calling coroutine, within a second. The
 * grant must stay where it is. Does not yield. */
void grant_watch(struct grant *grant);
/* Ends that, which must be done before that coroutine ends. grant_close() does it too. */
void grant_unwatch(struct grant *grant);
/* Accepts a zeroed one. */
void grant_close(struct grant *grant);

/* For a query of `sessions s` whose $2 is the token's hash: the columns that grant_check() needs.
 */
#define GRANT_COLUMNS                                                    \
    "s.state = 'revoked' AS revoked, s.expires_at <= now() AS expired, " \
    "(SELECT session_id FROM attach_tokens "                             \
    " WHERE token_hash = $2 AND expires_at > now()) AS token_owner "

/* Fails as grant_open() does. Does not yield. */
int grant_check(const PGresult *rows, const char *session_id, struct error *err);
