/* A URL that names no sandbox is tried against the sandboxes that such URLs were last for, and only
 * then, within the rates, against those in the database. So a flood of forgeries costs little, and
 * does not hold up URLs that are in use. */
#include "e2b/signature.h"

#include "base/text.h"
#include "core/throttle.h"
#include "crypto/base64.h"
#include "crypto/sha256.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>

#define RECENT_MAX 32
#define CANDIDATES_MAX 4096
#define BATCH 128
#define BATCHES_PER_PEER_SECOND (CANDIDATES_MAX / BATCH)
#define BATCHES_PER_SECOND (2 * BATCHES_PER_PEER_SECOND)
/* The token comes after the path, so each try hashes all of this. */
#define SIGNED_TEXT_MAX 4400

static char recent[RECENT_MAX][UUID_SIZE];
static size_t recent_count;
static struct throttle searches;

bool signature_matches(const struct url *query, const char *operation, const char *token)
{
    const char *given = text_after(url_param(query, "signature") ?: "", "v1_");
    const char *expiry = url_param(query, "signature_expiration");
    AUTO_FREE char *text =
        xasprintf("%s:%s:%s:%s%s%s", url_param(query, "path") ?: "", operation,
                  url_param(query, "username") ?: "", token, expiry ? ":" : "", expiry ?: "");
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((unsigned char *)text, strlen(text), digest);
    explicit_bzero(text, strlen(text));
    AUTO_BUF struct buf expected = {0};
    base64_encode(&expected, digest, sizeof(digest));
    size_t length = strcspn(expected.data, "=");
    return given && strlen(given) == length && CRYPTO_memcmp(given, expected.data, length) == 0;
}

static bool is_by(const struct url *query, const char *operation, const char *sandbox_id)
{
    char token[TOKEN_SIZE];
    token_make(TOKEN_ACCESS, sandbox_id, token);
    return signature_matches(query, operation, token);
}

static int refuse(struct error *err)
{
    return error_set(err, ERR_UNAUTHORIZED, "invalid signature");
}

/* Peers share 256 buckets, since a throttle's keys must be few. */
static int admit_batch(const char *peer, struct error *err)
{
    char bucket[DIGEST_SIZE];
    sha256_hex(peer, strlen(peer), bucket);
    bucket[2] = '\0';
    if (throttle_admit(&searches, bucket, BATCHES_PER_PEER_SECOND, clock_us()) &&
        throttle_admit(&searches, "all", (int64_t)BATCHES_PER_SECOND, clock_us()))
        return 0;
    return error_reason(err, ERR_LIMIT, REASON_RATE,
                        "too many signed URLs that name no sandbox: try again, or use the "
                        "sandbox's own host name");
}

static int search(const struct url *query, const char *operation, const char *peer,
                  char sandbox_id[UUID_SIZE], struct error *err)
{
    for (size_t i = 0; i < MIN(recent_count, RECENT_MAX); i++) {
        if (is_by(query, operation, recent[i])) {
            text_copy(sandbox_id, UUID_SIZE, recent[i]);
            return 0;
        }
    }
    if (admit_batch(peer, err) < 0)
        return ERR_LIMIT;
    AUTO_ROWS PGresult *rows = NULL;
    int count = core_query("SELECT id FROM sandboxes WHERE state <> 'deleted' "
                           "ORDER BY state <> 'running', id DESC LIMIT $1",
                           DB_ARGS(DB_INT(CANDIDATES_MAX)), &rows, err);
    for (int i = 0; i < count; i++) {
        bool starts_batch = i > 0 && i % BATCH == 0;
        if (starts_batch && coro_sleep(1) < 0)
            return wait_error(err, ERR_CANCELED, "check a signature");
        if (starts_batch && admit_batch(peer, err) < 0)
            return ERR_LIMIT;
        if (is_by(query, operation, db_text(rows, i, "id"))) {
            text_copy(sandbox_id, UUID_SIZE, db_text(rows, i, "id"));
            text_copy(recent[recent_count++ % RECENT_MAX], UUID_SIZE, sandbox_id);
            return 0;
        }
    }
    return count < 0 ? count : refuse(err);
}

int signature_check(const struct url *query, const char *operation, const char *peer,
                    char sandbox_id[UUID_SIZE], struct error *err)
{
    const char *expiry = url_param(query, "signature_expiration");
    uint64_t expires_s = INT64_MAX;
    size_t length = strlen(url_param(query, "path") ?: "") +
                    strlen(url_param(query, "username") ?: "") + strlen(expiry ?: "");
    if (length > SIGNED_TEXT_MAX || (expiry && !text_to_u64(expiry, INT64_MAX, &expires_s)))
        return refuse(err);
    if ((int64_t)expires_s < clock_unix_ms() / 1000)
        return error_set(err, ERR_UNAUTHORIZED, "signature is already expired");
    if (!*sandbox_id)
        return search(query, operation, peer, sandbox_id, err);
    return is_by(query, operation, sandbox_id) ? 0 : refuse(err);
}
