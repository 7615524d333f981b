#include "releases.h"

#include "base/text.h"
#include "captures.h"
#include "chore.h"
#include "pools.h"
#include "release_config.h"
#include "scheduler.h"

#include <string.h>

#define CALL_TIMEOUT_MS 30000
#define DROP_PERIOD_MS 5000

static int ignore_progress(UNUSED const Store__Progress *progress, UNUSED void *arg,
                           UNUSED struct error *err)
{
    return 0;
}

static int digest_capture(struct link *link, const char *capture_id, struct error *err)
{
    int known =
        db_query(scheduler.db, "SELECT FROM captures WHERE id = $1 AND disk_digest IS NOT NULL",
                 DB_ARGS(capture_id), NULL, err);
    if (known != 0)
        return MIN(known, 0);
    Store__SnapshotRequest request = STORE__SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)capture_id;
    AUTO_MESSAGE Store__DiskDigest *disk = NULL;
    int result = capture_fetch(link, capture_id, ignore_progress, NULL, err)
                     ?: rpc_call(link->store, "DigestDisk", &request, &disk,
                                 deadline_in(NODE_TIMEOUT_MS), err);
    if (result != 0)
        return result;
    return execute(
        scheduler.db, "UPDATE captures SET disk_digest = $2, disk_mib = $3 WHERE id = $1",
        DB_ARGS(capture_id, disk->digest, DB_INT((disk->size_bytes + MIB(1) - 1) / MIB(1))), err);
}

static int list_bases(struct link *link, const char *boot_digest, json_t *bases, struct error *err)
{
    AUTO_MESSAGE Store__SnapshotList *list = NULL;
    int result =
        rpc_call(link->store, "ListSnapshots", NULL, &list, deadline_in(CALL_TIMEOUT_MS), err);
    if (result != 0)
        return result;
    for (size_t i = 0; i < list->n_snapshots; i++) {
        const Store__Snapshot *snapshot = list->snapshots[i];
        const Store__SnapshotInfo *info = snapshot->info;
        if (info && info->is_base && info->shape && text_equal(info->boot_digest, boot_digest))
            json_array_append_new(
                bases, json_pack("{s:s, s:s, s:i, s:i, s:I}", "id", snapshot->snapshot_id, "digest",
                                 info->shape->template_digest, "vcpus", (int)info->shape->vcpus,
                                 "memory_mib", (int)info->shape->memory_mib, "size_bytes",
                                 (json_int_t)snapshot->size_bytes));
    }
    return 0;
}

/* The current ones come last, so that the list changes when they do. */
static char *list_images(const Store__Description *store)
{
    AUTO_JSON json_t *digests = json_array();
    for (int current = 0; current <= 1; current++)
        for (size_t i = 0; i < store->n_templates; i++)
            if (store->templates[i]->current == current)
                json_array_append_new(digests, json_text(store->templates[i]->digest));
    return json_format(digests);
}

/* Returns whether the node's images are to have their tags. */
static int decides_tags(const char *node_id, const char *images, struct error *err)
{
    return !nodes_are_many() ? 1
                             : db_query(scheduler.db, "SELECT WHERE note_images($1, $2)",
                                        DB_ARGS(node_id, images), NULL, err);
}

/* Among several nodes only news counts, or those of two releases would take turns with a tag. */
static int record_images(const char *node_id, const Store__Description *store, const char *images,
                         struct error *err)
{
    int known = !nodes_are_many()
                    ? 0
                    : db_query(scheduler.db, "SELECT FROM nodes WHERE id = $1 AND images = $2",
                               DB_ARGS(node_id, images), NULL, err);
    if (known != 0)
        return MIN(known, 0);
    int decides = decides_tags(node_id, images, err);
    int result = MIN(decides, 0);
    for (size_t i = 0; result == 0 && i < store->n_templates; i++) {
        const Store__Template *image = store->templates[i];
        result = execute(scheduler.db, "SELECT record_image($1, $2, $3, $4)",
                         DB_ARGS(image->name, image->digest, DB_INT(image->size_bytes),
                                 image->current && decides ? "t" : "f"),
                         err);
    }
    return result;
}

int releases_sync(struct link *link, const char *node_id, struct error *err)
{
    AUTO_MESSAGE Store__Description *store = NULL;
    int result = rpc_call(link->store, "Describe", NULL, &store, deadline_in(CALL_TIMEOUT_MS), err);
    if (result != 0)
        return result;
    AUTO_FREE char *images = list_images(store);
    AUTO_JSON json_t *bases = json_array();
    if (record_images(node_id, store, images, err) < 0 ||
        list_bases(link, store->boot_digest, bases, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *text = json_format(bases);
    return execute(scheduler.db, "SELECT record_inventory($1, $2, $3)",
                   DB_ARGS(node_id, images, text), err);
}

static int prepare_base(struct link *link, const PGresult *row, Node__Release *release,
                        struct error *err)
{
    Common__Shape shape = pools_shape_at(row, 0);
    Node__BaseRequest request = NODE__BASE_REQUEST__INIT;
    request.shape = &shape;
    request.release = release;
    struct rpc_stream *stream = rpc_stream_open(link->vm_manager, "PrepareBase", &request);
    AUTO_MESSAGE Common__Empty *none = NULL;
    int result = rpc_stream_read(stream, &none, deadline_in(NODE_TIMEOUT_MS), err);
    rpc_stream_close(stream);
    return MIN(result, 0);
}

int release_prepare(const char *capture_id, const json_t *config, struct error *err)
{
    AUTO_MESSAGE Node__Release *release = NULL;
    AUTO_LINK struct link *link = NULL;
    if (release_from_config(capture_id, config, &release, err) < 0 ||
        capture_open_holder(capture_id, &link, err) < 0 ||
        digest_capture(link, capture_id, err) < 0)
        return error_failure(err->code);

    AUTO_FREE char *text = json_format(config);
    AUTO_FREE char *defaults = pools_default_size();
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(scheduler.db,
                         "SELECT release_digest(disk_digest, $2) AS digest, size.* "
                         "FROM captures c, size_for($2, c.disk_mib, $3) size "
                         "WHERE id = $1 AND state = 'ready'",
                         DB_ARGS(capture_id, text, defaults), &row, err);
    if (count <= 0)
        return count ?: error_set(err, ERR_NOT_FOUND, "capture %s has been deleted", capture_id);
    /* Other nodes fetch its disk by themselves. */
    return prepare_base(link, row, release, err)
               ?: (nodes_are_many() ? capture_upload(capture_id, ignore_progress, NULL, err) : 0)
               ?: link->node_id[0] ? releases_sync(link, link->node_id, err) : 0;
}

bool release_is_stock(const char *reference)
{
    AUTO_FREE char *name = xstrndup(reference, strcspn(reference, ":@"));
    return text_equal(name, "base") || text_equal(name, "code-runtime") ||
           text_equal(name, "browser") || text_equal(name, "code-interpreter-v1");
}

int release_missing(const char *reference, bool name_has_releases, struct error *err)
{
    AUTO_FREE char *name = xstrndup(reference, strcspn(reference, ":@"));
    if (name_has_releases)
        return error_reason(err, ERR_PRECONDITION, "template_release_not_found",
                            "template %s names no release, or more than one", reference);
    if (release_is_stock(name))
        return error_reason(err, ERR_PRECONDITION, "template_has_no_release",
                            "the stock template %s is not installed: run "
                            "`sudo spaceport template install %s`",
                            name, name);
    return error_reason(err, ERR_PRECONDITION, "template_has_no_release",
                        "there is no template %s; GET /v1/templates lists them", reference);
}

static int drop_unused(struct error *err)
{
    return execute(scheduler.db, "SELECT drop_unused_contents()", DB_NO_ARGS, err);
}

void releases_start(void)
{
    static const struct chore drop = {"drop unused releases", drop_unused, DROP_PERIOD_MS};
    chore_start_alone(&drop);
}
