#include "core/grant.h"

#include "base/text.h"
#include "queue/queue.h"

#include <string.h>

/* The most often that a lookout queries. */
#define LOOK_MS 500

int grant_check(const PGresult *rows, const char *session_id, struct error *err)
{
    if (PQntuples(rows) == 0)
        return error_set(err, ERR_NOT_FOUND, "no such session");
    const char *owner = db_text(rows, 0, "token_owner");
    if (!owner)
        return error_set(err, ERR_UNAUTHORIZED, "the attach token is unknown, expired or replaced");
    if (!text_equal(owner, session_id))
        return error_set(err, ERR_FORBIDDEN, "the attach token belongs to another session");
    if (db_bool(rows, 0, "revoked"))
        return error_set(err, ERR_UNAUTHORIZED, "the session has been revoked");
    if (db_bool(rows, 0, "expired"))
        return error_set(err, ERR_UNAUTHORIZED, "the session has expired");
    return 0;
}

int grant_open(const char *session_id, const char *token, struct grant *ret, struct error *err)
{
    char hash[DIGEST_SIZE];
    secret_hash(token, hash);
    AUTO_ROWS PGresult *rows = NULL;
    if (core_query("SELECT s.sandbox_id, s.kind, s.state, s.target, b.org_id, b.node_id, "
                   "  b.generation, " GRANT_COLUMNS
                   "FROM sessions s JOIN sandboxes b ON b.id = s.sandbox_id WHERE s.id = $1",
                   DB_ARGS(session_id, hash), &rows, err) < 0 ||
        grant_check(rows, session_id, err) < 0)
        return error_failure(err->code);

    struct grant grant = {.generation = db_int(rows, 0, "generation")};
    session_kind_parse(db_text(rows, 0, "kind"), &grant.kind);
    text_copy(grant.id, UUID_SIZE, session_id);
    text_copy(grant.org_id, UUID_SIZE, db_text(rows, 0, "org_id"));
    text_copy(grant.sandbox_id, UUID_SIZE, db_text(rows, 0, "sandbox_id"));
    text_copy(grant.node_id, UUID_SIZE, db_text(rows, 0, "node_id") ?: "");
    const char *target = db_text(rows, 0, "target");
    if (target && json_parse(target, strlen(target), &grant.target, err) < 0)
        return error_set(err, ERR_INTERNAL, "stored target: %s", err->message);
    if (target && text_equal(db_text(rows, 0, "state"), "pending"))
        session_note(session_id, SESSION_STARTED);
    *ret = grant;
    return 0;
}

/* It sleeps first, so a short request costs no query. */
static void look_out(void *arg)
{
    struct grant *grant = arg;
    AUTO_WATCH struct queue_watch *watch = queue_watch_start(core.queue, grant->sandbox_id);
    while (coro_sleep(LOOK_MS) == 0) {
        struct error err;
        int r = core_query("SELECT FROM sessions WHERE id = $1 AND state = 'revoked'",
                           DB_ARGS(grant->id), NULL, &err);
        if (r > 0 && !coro_is_canceled()) {
            grant->is_revoked = true;
            coro_cancel(grant->holder);
            return;
        }
        if (r == 0)
            queue_watch_wait(watch, deadline_in(GRANT_RECHECK_MS));
    }
}

void grant_watch(struct grant *grant)
{
    grant->holder = coro_self();
    if (!grant->lookout)
        grant->lookout = coro_start(look_out, grant);
}

void grant_unwatch(struct grant *grant)
{
    coro_stop(take(&grant->lookout));
}

void grant_close(struct grant *grant)
{
    grant_unwatch(grant);
    json_decref(take(&grant->target));
}
