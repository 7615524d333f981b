#include "blobs.h"

#include "chore.h"
#include "nodes.h"
#include "scheduler.h"

#include "base/blob_part.h"
#include "base/text.h"
#include "images.pb-c.h"
#include "metrics/metrics.h"
#include "settings/settings.h"

#define SWEEP_PERIOD_MS 5000
#define SWEEP_BATCH 20
#define READ_TIMEOUT_MS 120000

METRIC_COUNTER(dropped, "space_blobs_dropped_total", "Blobs that have left the object store.");

/* Blobs are in the object store, which every node reaches. */
static int call_any(const char *method, const void *request, void *ret, int64_t timeout_ms,
                    struct error *err)
{
    AUTO_LINK struct link *link = NULL;
    if (link_open_any(NULL, &link, err) < 0)
        return error_failure(err->code);
    return rpc_call(link->images, method, request, ret, deadline_in(timeout_ms), err);
}

/* The bytes of an upload that was cut off wait a little, for a part that was still on its way. */
static int sweep(struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    if (execute(scheduler.db,
                "UPDATE blobs SET org_id = NULL WHERE org_id IS NOT NULL AND used_at < now() - "
                "CASE WHEN sha256 IS NULL THEN 3600 ELSE $1::integer END * interval '1 second'",
                DB_ARGS(DB_INT(settings.blob_keep_s)), err) < 0)
        return err->code;
    int count = db_query(scheduler.db,
                         "SELECT id FROM blobs WHERE org_id IS NULL AND (sha256 IS NOT NULL OR "
                         "used_at < now() - interval '5 minutes') ORDER BY random() LIMIT $1",
                         DB_ARGS(DB_INT(SWEEP_BATCH)), &rows, err);
    for (int i = 0; i < count; i++) {
        Images__Blob blob = IMAGES__BLOB__INIT;
        blob.blob_id = (char *)db_text(rows, i, "id");
        if (call_any("DeleteBlob", &blob, NULL, NODE_TIMEOUT_MS, err) < 0 ||
            execute(scheduler.db, "DELETE FROM blobs WHERE id = $1", DB_ARGS(blob.blob_id), err) <
                0)
            return err->code;
        metric_add(&dropped, 1);
    }
    return count < 0 ? count : count == SWEEP_BATCH;
}

void blobs_start(void)
{
    static const struct chore chore = {"drop expired blobs", sweep, SWEEP_PERIOD_MS};
    chore_start_alone(&chore);
}

int blobs_find(const char *org_id, const char *sha256, struct blob *ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db, "SELECT id, size_bytes FROM use_blob($1, $2)",
                         DB_ARGS(org_id, sha256), &rows, err);
    if (count < 0)
        return count;
    if (count == 0)
        return error_set(err, ERR_NOT_FOUND, "the blob %.64s was never uploaded, or has expired",
                         sha256);
    text_copy(ret->id, sizeof(ret->id), db_text(rows, 0, "id"));
    text_copy(ret->sha256, sizeof(ret->sha256), sha256);
    ret->size_bytes = (uint64_t)db_int(rows, 0, "size_bytes");
    return 0;
}

int blobs_read(const struct blob *blob, uint32_t index, struct buf *out, struct error *err)
{
    size_t length = blob_part_length(blob->size_bytes, index);
    if (length == 0)
        return 0;
    Images__BlobPart request = IMAGES__BLOB_PART__INIT;
    request.blob_id = (char *)blob->id;
    request.index = index;
    AUTO_MESSAGE Images__BlobPart *part = NULL;
    if (call_any("ReadBlob", &request, &part, READ_TIMEOUT_MS, err) < 0)
        return error_failure(err->code);
    if (part->data.len != length)
        return error_reason(err, ERR_NOT_FOUND, "blob_lost",
                            "the blob %s is damaged: delete it and upload it again", blob->sha256);
    buf_append(out, part->data.data, length);
    return (int)length;
}
