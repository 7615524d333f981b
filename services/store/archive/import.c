#include "archive/archive.h"

struct import {
    const struct vault *archive, *to;
    struct listing keys;
};

static void import_free(struct import *import)
{
    listing_free(&import->keys);
}

/* What is there already is written again, since it may be damaged. */
static int copy_object(void *arg, size_t index, struct error *err)
{
    const struct import *import = arg;
    const char *key = import->keys.items[index].key;
    AUTO_BUF struct buf data = {0};
    return objects_get(import->archive->objects, import->archive->task, key, MANIFEST_MAX_BYTES,
                       &data, err)
               ?: objects_put(import->to->objects, import->to->task, key, &data, OBJECTS_BULK, err);
}

static int copy_all(const struct vault *archive, const struct vault *to, const char *prefix,
                    struct error *err)
{
    AUTO(import_free) struct import import = {.archive = archive, .to = to};
    return objects_list(archive->objects, archive->task, prefix, &import.keys, err)
               ?: task_each(to->task, import.keys.count, copy_object, &import, err);
}

int archive_import(const struct vault *archive, const struct vault *to, bool reuse,
                   struct error *err)
{
    AUTO(listing_free) struct listing present = {0};
    if (objects_list(to->objects, to->task, VAULT_SNAPSHOTS, &present, err) < 0)
        return error_failure(err->code);
    if (present.count > 0 && !reuse)
        return error_set(err, ERR_CONFLICT,
                         "the object store has snapshots already. Two installations would delete "
                         "each other's: name an empty one, or add --reuse-objects if its owner is "
                         "gone for good");
    return copy_all(archive, to, VAULT_CHUNKS, err) ?: copy_all(archive, to, VAULT_SNAPSHOTS, err);
}
