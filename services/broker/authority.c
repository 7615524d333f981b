/* A program reads its roots once, and may then run, or lie in a snapshot, for months. So a CA signs
 * its successor before its key is erased, and a leaf comes with those signatures:
 *
 *     leaf <- CA 3 (signed by CA 2) <- CA 2 (signed by CA 1)
 *
 * Most clients stop at the first CA that they trust, but GnuTLS (git and apt, on Debian) looks only
 * at the chain's end. So guests are given every CA that the chain leads to. They are also given
 * those that retired within the hour, whose leaves a gateway may still be using. */
#include "authority.h"

#include "base/id.h"
#include "base/log.h"
#include "base/message.h"
#include "base/text.h"
#include "certificate.h"
#include "crypto/base64.h"
#include "custody.h"
#include "metrics/metrics.h"

#include <string.h>

/* Java follows a path through at most five intermediates. */
#define CROSS_CERTIFICATES_MAX 4
#define TRUSTED_MAX 8
#define RENEW_LEAF_MS (10 * 60 * 1000)
#define RETIRED_GRACE_S (60 * 60)
#define RENEW_CA_BEFORE_S (365L * DAY_S)

METRIC_COUNTER(rotations, "space_ca_rotations_total", "Interception CAs that were put in use.");
METRIC_GAUGE(expiry, "space_ca_expiry_seconds",
             "When the interception CA expires, in Unix time; 0 if its key cannot be opened.");

struct authority {
    struct db *db;
    const struct keyring *ring;
    PGresult *rows; /* newest first; the first is in use */
    /* The last one that was opened. */
    char issuer_id[UUID_SIZE];
    struct issuer issuer;
};

struct authority *authority_new(struct db *db, const struct keyring *ring)
{
    struct authority *authority = xcalloc(1, sizeof(*authority));
    authority->db = db;
    authority->ring = ring;
    return authority;
}

void authority_free(struct authority *authority)
{
    db_rows_free(&authority->rows);
    issuer_free(&authority->issuer);
    free(authority);
}

static int read_rows(struct db *db, PGresult **ret, struct error *err)
{
    return db_query(db,
                    "SELECT id, certificate, cross_certificate, sealed_key,"
                    " coalesce(retired_at > now() - $1 * interval '1 second', true) AS recent"
                    " FROM authorities ORDER BY position DESC LIMIT $2",
                    DB_ARGS(DB_INT(RETIRED_GRACE_S), DB_INT(TRUSTED_MAX)), ret, err);
}

/* After it authority->rows has a row, and stays as it is until the caller yields. */
static int refresh(struct authority *authority, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = read_rows(authority->db, &rows, err);
    if (count < 0)
        return authority->rows && error_is_transient(count) ? 0 : count;
    if (count == 0)
        return error_set(err, ERR_UNAVAILABLE, "the interception CA has not been made yet");
    db_rows_free(&authority->rows);
    authority->rows = take(&rows);
    return 0;
}

static int decode(const PGresult *rows, int row, const char *column, struct buf *out,
                  struct error *err)
{
    const char *text = db_text(rows, row, column);
    if (!text || !base64_decode(out, text, strlen(text)))
        return error_set(err, ERR_PRECONDITION, "the %s of CA %s is damaged", column,
                         db_text(rows, row, "id"));
    return 0;
}

/* Puts the first row's CA in authority->issuer. Does not yield. */
static int open_issuer(struct authority *authority, const PGresult *rows, struct error *err)
{
    const char *id = db_text(rows, 0, "id"), *sealed = db_text(rows, 0, "sealed_key") ?: "";
    if (text_equal(id, authority->issuer_id))
        return 0;
    issuer_free(&authority->issuer);
    authority->issuer_id[0] = '\0';
    metric_set(&expiry, 0);

    AUTO_FREE char *context = custody_ca_context(id);
    AUTO_BUF struct buf certificate = {0};
    AUTO_SECRET struct buf key = {0};
    if (decode(rows, 0, "certificate", &certificate, err) < 0 ||
        keyring_unseal(authority->ring, context, sealed, &key, err) < 0 ||
        issuer_import(&certificate, &key, &authority->issuer, err) < 0)
        return error_wrap(err, "cannot open the interception CA's key");
    text_copy(authority->issuer_id, sizeof(authority->issuer_id), id);

    struct tm end;
    if (ASN1_TIME_to_tm(X509_get0_notAfter(authority->issuer.certificate), &end))
        metric_set(&expiry, (double)timegm(&end));
    return 0;
}

static char *encode(const struct buf *der)
{
    struct buf text = {0};
    base64_encode(&text, der->data, der->length);
    return buf_take(&text);
}

/* `predecessor` is NULL, or is used before the first yield. */
static int add_ca(const struct master_key *master_key, struct db *transaction, const char *id,
                  const struct issuer *predecessor, struct error *err)
{
    AUTO_ISSUER struct issuer issuer = {0};
    AUTO_BUF struct buf certificate = {0}, cross = {0};
    AUTO_SECRET struct buf key = {0};
    if (issuer_generate(id, &issuer, err) < 0 ||
        (predecessor && issuer_cross_sign(predecessor, &issuer, &cross, err) < 0))
        return error_failure(err->code);
    issuer_export(&issuer, &certificate, &key);

    AUTO_FREE char *context = custody_ca_context(id);
    AUTO_FREE char *sealed = seal(&master_key->key, context, key.data, key.length);
    AUTO_FREE char *certificate_text = encode(&certificate);
    AUTO_FREE char *cross_text = predecessor ? encode(&cross) : NULL;
    if (db_query(transaction,
                 "UPDATE authorities SET sealed_key = NULL, retired_at = now()"
                 " WHERE retired_at IS NULL",
                 DB_NO_ARGS, NULL, err) < 0)
        return error_failure(err->code);
    return db_query(transaction,
                    "INSERT INTO authorities (id, certificate, cross_certificate, sealed_key)"
                    " VALUES ($1, $2, $3, $4)",
                    DB_ARGS(id, certificate_text, cross_text, sealed), NULL, err);
}

enum occasion {
    IF_DUE,
    ALWAYS,
    AFRESH, /* the old key has leaked */
};

static bool is_near_its_end(const struct issuer *issuer)
{
    time_t limit = time(NULL) + RENEW_CA_BEFORE_S;
    return X509_cmp_time(X509_get0_notAfter(issuer->certificate), &limit) < 0;
}

static int rotate(struct authority *authority, const char *id, enum occasion occasion,
                  struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_ROWS PGresult *rows = NULL;
    const struct master_key *master_key;
    int count, repeated;
    if (db_begin(authority->db, &transaction, err) < 0 || custody_lock(transaction, err) < 0 ||
        custody_key_in_use(transaction, authority->ring, &master_key, err) < 0 ||
        (repeated = db_query(transaction, "SELECT FROM authorities WHERE id = $1", DB_ARGS(id),
                             NULL, err)) < 0 ||
        (count = read_rows(transaction, &rows, err)) < 0)
        return error_failure(err->code);
    if (repeated)
        return 0;

    /* None is in use after a lost master key was given up. */
    bool linked = count > 0 && db_text(rows, 0, "sealed_key") && occasion != AFRESH;
    if (linked && open_issuer(authority, rows, err) < 0)
        return error_failure(err->code);
    if (linked && occasion == IF_DUE && !is_near_its_end(&authority->issuer))
        return 0;

    if (add_ca(master_key, transaction, id, linked ? &authority->issuer : NULL, err) < 0 ||
        db_commit(&transaction, err) < 0)
        return error_wrap(err, "make an interception CA");
    metric_add(&rotations, 1);
    log_info("a new interception CA is in use", LOG_TEXT("id", id));
    return 0;
}

/* Opening the new key wipes the old one from memory. */
static int rotate_and_open(struct authority *authority, const char *id, enum occasion occasion,
                           struct error *err)
{
    if (rotate(authority, id, occasion, err) < 0 || refresh(authority, err) < 0)
        return error_failure(err->code);
    return open_issuer(authority, authority->rows, err);
}

int authority_maintain(struct authority *authority, struct error *err)
{
    char id[UUID_SIZE];
    uuid_generate(id);
    return rotate_and_open(authority, id, IF_DUE, err);
}

int authority_rotate(struct authority *authority, const char *id, bool force, struct error *err)
{
    if (!uuid_is_valid(id))
        return error_set(err, ERR_INVALID, "a rotation's id must be a UUID");
    return rotate_and_open(authority, id, force ? AFRESH : ALWAYS, err);
}

static ProtobufCBinaryData take_bytes(struct buf *buf)
{
    size_t length = buf->length;
    return (ProtobufCBinaryData){length, (uint8_t *)buf_take(buf)};
}

/* How many rows, from the first, have their cross-certificate in a leaf's chain. */
static int count_links(const PGresult *rows)
{
    int links = 0;
    while (links < MIN(PQntuples(rows), CROSS_CERTIFICATES_MAX) &&
           db_text(rows, links, "cross_certificate"))
        links++;
    return links;
}

int authority_trust(struct authority *authority, Broker__Trust **ret, struct error *err)
{
    if (refresh(authority, err) < 0)
        return error_failure(err->code);

    AUTO_MESSAGE Broker__Trust *trust = xmalloc(sizeof(*trust));
    broker__trust__init(trust);
    trust->certificates = xcalloc(TRUSTED_MAX, sizeof(*trust->certificates));
    for (int row = PQntuples(authority->rows) - 1; row >= 0; row--) {
        AUTO_BUF struct buf der = {0};
        if (row > count_links(authority->rows) && !db_bool(authority->rows, row, "recent"))
            continue;
        if (decode(authority->rows, row, "certificate", &der, err) < 0)
            return error_failure(err->code);
        trust->certificates[trust->n_certificates++] = take_bytes(&der);
    }
    *ret = take(&trust);
    return 0;
}

int authority_sign(struct authority *authority, const Broker__SignRequest *request,
                   Broker__Certificate **ret, struct error *err)
{
    AUTO_BUF struct buf der = {0};
    if (refresh(authority, err) < 0 || open_issuer(authority, authority->rows, err) < 0 ||
        issuer_sign_leaf(&authority->issuer, request->name, request->public_key.data,
                         request->public_key.len, &der, err) < 0)
        return error_failure(err->code);

    AUTO_MESSAGE Broker__Certificate *reply = xmalloc(sizeof(*reply));
    broker__certificate__init(reply);
    reply->renew_unix_ms = clock_unix_ms() + RENEW_LEAF_MS;
    reply->chain = xcalloc(1 + CROSS_CERTIFICATES_MAX, sizeof(*reply->chain));
    reply->chain[reply->n_chain++] = take_bytes(&der);

    for (int row = 0; row < count_links(authority->rows); row++) {
        if (decode(authority->rows, row, "cross_certificate", &der, err) < 0)
            return error_failure(err->code);
        reply->chain[reply->n_chain++] = take_bytes(&der);
    }
    *ret = take(&reply);
    return 0;
}
