/* The row comes before the bytes and outlives them, so whatever a crash leaves in the object store
 * has a row by which the scheduler finds it. */
#include "core/blob.h"

#include "base/blob_part.h"
#include "base/log.h"
#include "core/fleet.h"
#include "crypto/sha256.h"
#include "images.pb-c.h"
#include "metrics/metrics.h"
#include "rpc/rpc.h"
#include "settings/settings.h"

#include <inttypes.h>
#include <string.h>

#define BLOBS_MAX 10000 /* of an organization */
/* Each holds a few parts in memory. */
#define UPLOADS_MAX 32
#define WRITE_TIMEOUT_MS 120000

/* Of a row of `blobs`; $3 is the time to keep it. */
#define COLUMNS                                                                     \
    "sha256, size_bytes, (extract(epoch FROM created_at) * 1000)::bigint created, " \
    "((extract(epoch FROM used_at) + $3::bigint) * 1000)::bigint expires"

METRIC_COUNTER(received, "space_blob_received_bytes_total", "Bytes of blobs that were uploaded.");

static size_t upload_count;

struct upload {
    const struct actor *actor;
    char id[UUID_SIZE];
    uint64_t size_bytes, reserved_bytes;
    uint32_t part_count;
    struct sha256 *hash;
    struct rpc_channel *store;
};

static int reply_with(int count, const PGresult *rows, json_t **ret, struct error *err)
{
    if (count < 0)
        return count;
    if (count == 0)
        return error_set(err, ERR_NOT_FOUND, "no such blob: it was never uploaded, or has expired");
    char created[RFC3339_SIZE], expires[RFC3339_SIZE];
    clock_format(db_int(rows, 0, "created"), created);
    clock_format(db_int(rows, 0, "expires"), expires);
    if (ret)
        *ret = json_pack("{s:s, s:I, s:s, s:s}", "sha256", db_text(rows, 0, "sha256"), "size_bytes",
                         (json_int_t)db_int(rows, 0, "size_bytes"), "created_at", created,
                         "expires_at", expires);
    return 0;
}

static int given_up(struct error *err)
{
    return error_set(err, ERR_CONFLICT, "the upload stood still for too long, and was given up");
}

/* Also shows that the upload is alive. */
static int reserve(struct upload *upload, uint64_t size_bytes, struct error *err)
{
    if (size_bytes > MIB(settings.blob_max_mib))
        return error_set(err, ERR_TOO_LARGE,
                         "a blob has at most %" PRId64 " MiB (SPACE_BLOB_MAX_MIB)",
                         settings.blob_max_mib);
    upload->reserved_bytes = MAX(upload->reserved_bytes, size_bytes);
    AUTO_ROWS PGresult *rows = NULL;
    if (core_query("SELECT grow_blob($1, $2, $3, $4, $5) AS outcome",
                   DB_ARGS(upload->actor->org_id, upload->id, DB_INT(upload->reserved_bytes),
                           DB_INT(MIB(settings.blob_org_mib)), DB_INT(BLOBS_MAX)),
                   &rows, err) < 0)
        return error_failure(err->code);
    const char *outcome = db_text(rows, 0, "outcome");
    if (strcmp(outcome, "full") == 0)
        return error_reason(err, ERR_LIMIT, REASON_QUOTA,
                            "an organization's blobs of the last hour may take %" PRId64
                            " MiB (SPACE_BLOB_ORG_MIB) and number %d: delete some, or wait",
                            settings.blob_org_mib, BLOBS_MAX);
    return strcmp(outcome, "ok") == 0 ? 0 : given_up(err);
}

static int write_part(struct upload *upload, struct buf *pending, struct error *err)
{
    size_t length = MIN(pending->length, BLOB_PART_BYTES);
    if (reserve(upload, upload->size_bytes + length, err) < 0)
        return error_failure(err->code);

    Images__BlobPart part = IMAGES__BLOB_PART__INIT;
    part.blob_id = upload->id;
    part.index = upload->part_count++;
    part.data = (ProtobufCBinaryData){length, (uint8_t *)pending->data};
    int r = rpc_call(upload->store, "WriteBlob", &part, NULL, deadline_in(WRITE_TIMEOUT_MS), err);
    if (r < 0 && r != ERR_CANCELED) {
        log_warn("cannot store a blob", LOG_ERROR(err));
        if (r == ERR_CAPACITY)
            return error_reason(err, r, "disk_full", "the object store is full");
        return error_set(err, ERR_UNAVAILABLE, "the storage for blobs is unavailable");
    }
    if (r < 0)
        return r;

    sha256_update(upload->hash, pending->data, length);
    upload->size_bytes += length;
    metric_add(&received, (double)length);
    buf_consume(pending, length);
    return 0;
}

static int finish(struct upload *upload, json_t **ret, struct error *err)
{
    char digest[DIGEST_SIZE];
    sha256_finish(upload->hash, digest);
    AUTO_ROLLBACK struct db *transaction = NULL;
    if (audit_begin(upload->actor, &transaction, err) < 0)
        return error_failure(err->code);
    AUTO_ROWS PGresult *rows = NULL;
    int count =
        core_query_in(transaction, "SELECT " COLUMNS " FROM finish_blob($1, $2, $4, $5)",
                      DB_ARGS(upload->actor->org_id, upload->id, DB_INT(settings.blob_keep_s),
                              digest, DB_INT(upload->size_bytes)),
                      &rows, err);
    if (count <= 0)
        return count ?: given_up(err);
    AUTO_JSON json_t *details = json_pack("{s:I}", "size_bytes", (json_int_t)upload->size_bytes);
    struct audit_event event = {.action = "blob.upload", .target_id = digest, .details = details};
    return audit_commit(&transaction, upload->actor, &event, err)
               ?: reply_with(count, rows, ret, err);
}

static int receive(struct upload *upload, blob_source *source, void *arg, json_t **ret,
                   struct error *err)
{
    AUTO_BUF struct buf pending = {0};
    for (ssize_t got = 1; got > 0;) {
        got = source(arg, &pending, err);
        if (got < 0)
            return (int)got;
        while (pending.length >= (got > 0 ? BLOB_PART_BYTES : 1))
            if (write_part(upload, &pending, err) < 0)
                return error_failure(err->code);
    }

    return finish(upload, ret, err);
}

/* If this fails too, the row expires. */
static void discard(const struct upload *upload)
{
    struct error ignored;
    bool shielded = coro_shield(true);
    core_query("UPDATE blobs SET org_id = NULL WHERE id = $1 AND sha256 IS NULL",
               DB_ARGS(upload->id), NULL, &ignored);
    coro_shield(shielded);
}

int blob_store(const struct actor *actor, uint64_t size_hint_bytes, blob_source *source, void *arg,
               json_t **ret, struct error *err)
{
    if (actor->principal->role != ROLE_ADMIN)
        return error_set(err, ERR_FORBIDDEN,
                         "uploading a blob takes an administrator, or a key of the organization's");
    if (upload_count >= UPLOADS_MAX)
        return error_reason(err, ERR_LIMIT, REASON_RATE, "%d blobs are being uploaded already",
                            UPLOADS_MAX);
    struct upload upload = {.actor = actor, .hash = sha256_new()};
    uuid_generate(upload.id);
    upload_count++;
    int r = reserve(&upload, size_hint_bytes, err) ?: fleet_open_store(&upload.store, err) ?: receive(&upload, source, arg, ret, err);
    upload_count--;
    if (upload.store)
        rpc_channel_close(upload.store);
    if (r < 0)
        discard(&upload);
    sha256_free(upload.hash);
    return r;
}

int blob_check_sight(const struct principal *principal, struct error *err)
{
    return principal->role == ROLE_ADMIN ? 0 : reply_with(0, NULL, NULL, err);
}

int blob_get(const char *org_id, const char *sha256, json_t **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = core_query("SELECT " COLUMNS " FROM blobs WHERE org_id = $1 AND sha256 = $2",
                           DB_ARGS(org_id, sha256, DB_INT(settings.blob_keep_s)), &rows, err);
    return reply_with(count, rows, ret, err);
}

int blob_use(const char *org_id, const char *sha256, json_t **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = core_query("SELECT " COLUMNS " FROM use_blob($1, $2)",
                           DB_ARGS(org_id, sha256, DB_INT(settings.blob_keep_s)), &rows, err);
    return reply_with(count, rows, ret, err);
}

int blob_set_key(const char *org_id, const char *key, const char *sha256, struct error *err)
{
    int count = core_query("INSERT INTO blob_keys SELECT org_id, $2, id FROM blobs "
                           "WHERE org_id = $1 AND sha256 = $3 ON CONFLICT (org_id, key) "
                           "DO UPDATE SET blob_id = excluded.blob_id RETURNING 1",
                           DB_ARGS(org_id, key, sha256), NULL, err);
    return count > 0 ? 0 : reply_with(count, NULL, NULL, err);
}

int blob_use_key(const char *org_id, const char *key, json_t **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = core_query("SELECT " COLUMNS " FROM use_blob($1, ("
                           "  SELECT sha256 FROM blob_keys k JOIN blobs b ON b.id = blob_id "
                           "  WHERE k.org_id = $1 AND key = $2))",
                           DB_ARGS(org_id, key, DB_INT(settings.blob_keep_s)), &rows, err);
    return reply_with(count, rows, ret, err);
}

int blob_delete(const struct actor *actor, const char *sha256, struct error *err)
{
    return blob_check_sight(actor->principal, err)
               ?: audit_change(actor,
                               (struct audit_event){.action = "blob.delete", .target_id = sha256},
                               "UPDATE blobs SET org_id = NULL WHERE org_id = $1 AND sha256 = $2 "
                               "RETURNING json_build_object('size_bytes', size_bytes)",
                               DB_ARGS(actor->org_id, sha256), "blob", NULL, err);
}
