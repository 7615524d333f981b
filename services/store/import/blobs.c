#include "import/blobs.h"

#include "base/blob_part.h"
#include "base/id.h"
#include "base/text.h"

#define KEY_SIZE 64

static int make_key(const char *id, uint32_t index, char key[KEY_SIZE], struct error *err)
{
    if (!uuid_is_valid(id))
        return error_set(err, ERR_INVALID, "malformed blob id");
    text_format(key, KEY_SIZE, "blobs/%s.%u", id, index);
    return 0;
}

int blobs_write(struct objects *objects, struct task *task, const char *id, uint32_t index,
                const struct buf *part, struct error *err)
{
    char key[KEY_SIZE];
    if (part->length == 0 || part->length > BLOB_PART_BYTES)
        return error_set(err, ERR_INVALID, "a blob's part has 1 to %zu bytes", BLOB_PART_BYTES);
    return make_key(id, index, key, err)
               ?: objects_put(objects, task, key, part, OBJECTS_BULK, err);
}

int blobs_read(struct objects *objects, struct task *task, const char *id, uint32_t index,
               struct buf *out, struct error *err)
{
    char key[KEY_SIZE];
    int result =
        make_key(id, index, key, err) ?: objects_get(objects, task, key, BLOB_PART_BYTES, out, err);
    if (result == ERR_NOT_FOUND || result == ERR_TOO_LARGE)
        return error_reason(err, ERR_NOT_FOUND, "blob_lost",
                            "the upload has been deleted, or the object store has lost it: %s",
                            key);
    return result;
}

int blobs_delete(struct objects *objects, struct task *task, const char *id, struct error *err)
{
    if (!uuid_is_valid(id))
        return error_set(err, ERR_INVALID, "malformed blob id");
    AUTO_FREE char *prefix = xasprintf("blobs/%s.", id);
    AUTO(listing_free) struct listing parts = {0};
    int result = objects_list(objects, task, prefix, &parts, err);
    for (size_t i = 0; i < parts.count && result == 0; i++)
        result = objects_delete(objects, task, parts.items[i].key, err);
    return result;
}
