#include "objects/backend.h"

#include "base/text.h"

void objects_close(struct objects *objects)
{
    if (objects)
        objects->ops->close(objects);
}

void objects_sweep(struct objects *objects)
{
    if (objects->ops->sweep)
        objects->ops->sweep(objects);
}

/* Only a read may find its object missing or too large. From any other call that is trouble. */
static int conclude(struct objects *objects, int result, const char *verb, const char *key,
                    struct error *err)
{
    if (result == ERR_CANCELED)
        return result;
    if (result >= 0 ||
        (text_equal(verb, "read") && (result == ERR_NOT_FOUND || result == ERR_TOO_LARGE))) {
        objects->successes++;
        return result;
    }

    objects->failures++;
    bool full = text_equal(err->reason, "disk_full");
    text_sanitize(err->message);
    return error_reason(err, full ? ERR_CAPACITY : ERR_UNAVAILABLE, "object_store",
                        "the object store %s: %s %s: %s", full ? "is full" : "failed", verb, key,
                        err->message);
}

int objects_put(struct objects *objects, struct task *task, const char *key, const struct buf *data,
                enum objects_use use, struct error *err)
{
    int result = task_check(task, err) ?: objects->ops->put(objects, task, key, data, use, err);
    if (result == 0)
        objects->uploaded_bytes += data->length;
    return conclude(objects, result, "write", key, err);
}

int objects_get(struct objects *objects, struct task *task, const char *key, size_t max_bytes,
                struct buf *out, struct error *err)
{
    int result =
        task_check(task, err) ?: objects->ops->get(objects, task, key, max_bytes, out, err);
    if (result == 0)
        objects->downloaded_bytes += out->length;
    return conclude(objects, result, "read", key, err);
}

int objects_has(struct objects *objects, struct task *task, const char *key, struct error *err)
{
    int result = task_check(task, err) ?: objects->ops->has(objects, task, key, err);
    return conclude(objects, result, "look for", key, err);
}

int objects_delete(struct objects *objects, struct task *task, const char *key, struct error *err)
{
    int result = task_check(task, err) ?: objects->ops->remove(objects, task, key, err);
    return conclude(objects, result, "delete", key, err);
}

int objects_list(struct objects *objects, struct task *task, const char *prefix,
                 struct listing *out, struct error *err)
{
    int result = task_check(task, err) ?: objects->ops->list(objects, task, prefix, out, err);
    return conclude(objects, result, "list", prefix, err);
}

void listing_add(struct listing *listing, const char *key, int64_t age_s)
{
    if ((listing->count & (listing->count - 1)) == 0)
        listing->items =
            xreallocarray(listing->items, listing->count * 2 + 1, sizeof(*listing->items));
    listing->items[listing->count++] = (struct listed){xstrdup(key), age_s};
}

void listing_free(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->items[i].key);
    free(listing->items);
    *listing = (struct listing){0};
}

struct objects_totals objects_take_totals(struct objects *objects)
{
    return (struct objects_totals){
        .uploaded_bytes = atomic_exchange(&objects->uploaded_bytes, 0),
        .downloaded_bytes = atomic_exchange(&objects->downloaded_bytes, 0),
        .successes = atomic_exchange(&objects->successes, 0),
        .failures = atomic_exchange(&objects->failures, 0),
    };
}
