#include "core/preview.h"

#include "base/text.h"
#include "core/exposure.h"
#include "core/sandbox.h"
#include "core/traced.h"
#include "crypto/sha256.h"
#include "queue/queue.h"

#include <openssl/crypto.h>
#include <string.h>

#define PREVIEW_COLUMNS                                                                            \
    "p.id, p.sandbox_id, p.port, p.label, p.cookie_hash, p.host_header, p.wakes, "                 \
    "CASE WHEN p.revoked_at IS NOT NULL THEN 'revoked' WHEN p.expires_at <= now() THEN 'expired' " \
    "     ELSE 'active' END AS state, rfc3339(p.created_at) AS created_at, "                       \
    "rfc3339(p.expires_at) AS expires_at, rfc3339(p.revoked_at) AS revoked_at "
#define THE_PREVIEW                                                                         \
    "p.id = $3 AND p.sandbox_id = (SELECT id FROM sandboxes WHERE org_id = $1 AND id = $2 " \
    "                              AND state <> 'deleted') "

void preview_cookie_for(const char *token, char cookie[SECRET_SIZE])
{
    char text[2 * SECRET_SIZE];
    text_format(text, sizeof(text), "preview cookie %s", token);
    sha256_hex(text, strlen(text), cookie);
    explicit_bzero(text, sizeof(text));
}

static int check_outcome(const char *outcome, int port, struct error *err)
{
    if (text_equal(outcome, "ended"))
        return error_reason(err, ERR_CONFLICT, "preview_ended",
                            "the link has been revoked, or has expired");
    if (text_equal(outcome, "closed"))
        return exposure_closed(err, port);
    if (text_equal(outcome, "too_many"))
        return error_reason(err, ERR_LIMIT, REASON_QUOTA,
                            "the sandbox has %d preview links already: revoke one",
                            PREVIEWS_ACTIVE_MAX);
    return core_check_outcome(outcome, err);
}

/* A link lets people in who have no account, so the audit log tells who made it. */
static int commit_change(struct db **transaction, const struct actor *actor, const char *action,
                         const PGresult *rows, struct error *err)
{
    struct preview preview = preview_at(rows, 0);
    AUTO_JSON json_t *details =
        json_pack("{s:i, s:s, s:s}", "port", preview.port, "visibility",
                  preview.is_public ? "public" : "private", "expires_at", preview.expires_at);
    struct audit_event event = {.action = action,
                                .target_id = preview.id,
                                .sandbox_id = preview.sandbox_id,
                                .details = details};
    return audit_commit(transaction, actor, &event, err);
}

int preview_create(const struct actor *actor, const char *sandbox_id,
                   const struct preview_spec *spec, const struct idempotency *idempotency,
                   char token[SECRET_SIZE], PGresult **ret, struct error *err)
{
    char id[UUID_SIZE], label[SECRET_SIZE], cookie[SECRET_SIZE], hash[DIGEST_SIZE];
    uuid_generate(id);
    secret_generate(label);
    label[PREVIEW_LABEL_LENGTH] = '\0';
    secret_generate(token);
    preview_cookie_for(token, cookie);
    secret_hash(cookie, hash);

    AUTO_ROWS PGresult *rows = NULL;
    AUTO_ROLLBACK struct db *transaction = NULL;
    if (audit_begin(actor, &transaction, err) < 0 ||
        core_query_in(transaction,
                      "SELECT outcome, " PREVIEW_COLUMNS
                      "FROM accept_preview($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) a, "
                      "LATERAL (SELECT (a.preview).*) p",
                      DB_ARGS(actor->org_id, idempotency->key, idempotency->request, sandbox_id, id,
                              DB_INT(spec->port), label, spec->is_public ? NULL : hash,
                              spec->host_header, spec->wakes ? "t" : "f", DB_INT(spec->lifetime_s),
                              DB_INT(PREVIEWS_ACTIVE_MAX)),
                      &rows, err) < 0 ||
        check_outcome(db_text(rows, 0, "outcome"), spec->port, err) < 0 ||
        commit_change(&transaction, actor, "preview.create", rows, err) < 0)
        return error_failure(err->code);
    *ret = take(&rows);
    return 0;
}

int preview_get(const char *org_id, const char *sandbox_id, const char *id, PGresult **ret,
                struct error *err)
{
    return core_query_row(NULL, "SELECT " PREVIEW_COLUMNS "FROM previews p WHERE " THE_PREVIEW,
                          DB_ARGS(org_id, sandbox_id, id), "preview link", ret, err);
}

int preview_revoke(const struct actor *actor, const char *sandbox_id, const char *id,
                   PGresult **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    AUTO_ROLLBACK struct db *transaction = NULL;
    if (audit_begin(actor, &transaction, err) < 0 ||
        core_query_row(transaction,
                       "UPDATE previews p SET revoked_at = coalesce(revoked_at, now()) "
                       "WHERE " THE_PREVIEW "RETURNING " PREVIEW_COLUMNS,
                       DB_ARGS(actor->org_id, sandbox_id, id), "preview link", &rows, err) < 0 ||
        commit_change(&transaction, actor, "preview.revoke", rows, err) < 0)
        return error_failure(err->code);
    queue_publish(core.queue, sandbox_id);
    *ret = take(&rows);
    return 0;
}

int preview_list(const char *org_id, const char *sandbox_id, struct range range, PGresult **ret,
                 struct error *err)
{
    AUTO_ROWS PGresult *sandbox = NULL;
    int r = sandbox_get(org_id, sandbox_id, &sandbox, err);
    if (r == 0)
        r = core_query("SELECT " PREVIEW_COLUMNS "FROM previews p "
                       "WHERE sandbox_id = $1 AND id < $2 ORDER BY id DESC LIMIT $3",
                       DB_ARGS(sandbox_id, range.after ?: UUID_ABOVE_ALL, DB_INT(range.limit + 1)),
                       ret, err);
    return r < 0 ? r : 0;
}

struct preview preview_at(const PGresult *rows, int row)
{
    return (struct preview){
        .id = db_text(rows, row, "id"),
        .sandbox_id = db_text(rows, row, "sandbox_id"),
        .label = db_text(rows, row, "label"),
        .created_at = db_text(rows, row, "created_at"),
        .expires_at = db_text(rows, row, "expires_at"),
        .state = db_text(rows, row, "state"),
        .host_header = db_text(rows, row, "host_header"),
        .revoked_at = db_text(rows, row, "revoked_at"),
        .port = (int)db_int(rows, row, "port"),
        .is_public = !db_text(rows, row, "cookie_hash"),
        .wakes = db_bool(rows, row, "wakes"),
    };
}

int preview_find(const char *label, PGresult **ret, struct error *err)
{
    return core_query_row(
        NULL,
        "SELECT " PREVIEW_COLUMNS ", b.org_id, b.state = 'running' AS is_running, "
        "  port_is_closed(b.id, p.port) AS is_closed, "
        "  ceil(extract(epoch FROM p.expires_at - now()))::bigint AS seconds_left "
        "FROM previews p JOIN sandboxes b ON b.id = p.sandbox_id "
        "WHERE label = $1 AND b.state <> 'deleted'",
        DB_ARGS(label), "preview link", ret, err);
}

bool preview_takes_cookie(const PGresult *found, const char *cookie)
{
    const char *wanted = db_text(found, 0, "cookie_hash");
    char hash[DIGEST_SIZE];
    secret_hash(cookie, hash);
    return wanted && strlen(wanted) == strlen(hash) &&
           CRYPTO_memcmp(wanted, hash, strlen(hash)) == 0;
}

int64_t preview_seconds_left(const PGresult *found)
{
    return db_int(found, 0, "seconds_left");
}

int preview_connect(const PGresult *found, struct tunnel **ret, struct error *err)
{
    struct preview preview = preview_at(found, 0);
    if (db_bool(found, 0, "is_closed"))
        return exposure_closed(err, preview.port);
    if (preview.wakes && !db_bool(found, 0, "is_running")) {
        int r = traced_query(NULL, "SELECT WHERE wake_for_preview($1)", DB_ARGS(preview.sandbox_id),
                             NULL, err);
        if (r < 0)
            return r;
        if (r > 0)
            queue_push(core.queue, preview.sandbox_id);
    }
    struct tunnel_grant grant = {db_text(found, 0, "org_id"), preview.sandbox_id, preview.id,
                                 preview.port, .is_counted = false};
    return tunnel_open(&grant, ret, err);
}
