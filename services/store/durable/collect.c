/* A collector's note is a line with its version, then a line for each chunk's digest, in order. */
#include "durable/collect.h"

#include "base/text.h"

#include <string.h>

#define NOTE_HEAD "1\n"
#define NOTE_HEAD_BYTES (sizeof(NOTE_HEAD) - 1)
#define NOTE_MAX_BYTES (NOTE_HEAD_BYTES + (size_t)CONDEMNED_MAX * DIGEST_SIZE)

/* A note is written again at the first age, and no longer relied on at the second. */
#define RENEW_S 60
#define TRUST_S 120
_Static_assert(TRUST_S + OBJECTS_DELETE_MAX_S + 60 < CONDEMNED_LIFE_S, "a note outlives a delete");

#define WAIT_STEP_MS 500
#define WAIT_MAX_S (CONDEMNED_LIFE_S + 60)

struct suspect {
    char digest[DIGEST_SIZE]; /* first, so that a digest compares with it */
    bool needed;
};

struct collection {
    const struct vault *vault;
    struct suspect *suspects; /* sorted */
    size_t count;

    char *note_key; /* NULL while no note is out */
    struct buf note;
    int64_t noted_s;
};

static void collection_free(struct collection *collection)
{
    free(collection->suspects);
    free(collection->note_key);
    buf_free(&collection->note);
}

static int compare_digests(const void *a, const void *b)
{
    return memcmp(a, b, DIGEST_SIZE - 1);
}

static int list_suspects(struct collection *collection, struct error *err)
{
    const struct vault *vault = collection->vault;
    AUTO(listing_free) struct listing chunks = {0};
    if (objects_list(vault->objects, vault->task, VAULT_CHUNKS, &chunks, err) < 0)
        return err->code;

    collection->suspects = xcalloc(chunks.count + 1, sizeof(struct suspect));
    for (size_t i = 0; i < chunks.count; i++) {
        const char *name = strrchr(chunks.items[i].key, '/') + 1;
        if (digest_is_valid(name))
            memcpy(collection->suspects[collection->count++].digest, name, DIGEST_SIZE);
    }
    qsort(collection->suspects, collection->count, sizeof(struct suspect), compare_digests);
    return 0;
}

static int put_note(struct collection *collection, struct error *err)
{
    const struct vault *vault = collection->vault;
    int64_t now_s = vault_clock_s();
    int result = objects_put(vault->objects, vault->task, collection->note_key, &collection->note,
                             OBJECTS_NOTE, err);
    if (result == 0)
        collection->noted_s = now_s;
    return result;
}

static int renew_note(struct collection *collection, struct error *err)
{
    int64_t noted_s = collection->noted_s;
    if (!collection->note_key || vault_clock_s() - noted_s < RENEW_S)
        return 0;
    if (put_note(collection, err) < 0)
        return err->code;
    if (vault_clock_s() - noted_s > TRUST_S)
        return error_set(err, ERR_TIMEOUT, "the collection was held up, and its note may be void");
    return 0;
}

static int condemn(struct collection *collection, struct error *err)
{
    char name[UUID_SIZE];
    uuid_generate(name);
    collection->note_key = xasprintf(VAULT_CONDEMNED "%s", name);
    buf_puts(&collection->note, NOTE_HEAD);
    for (size_t i = 0; i < collection->count; i++)
        buf_printf(&collection->note, "%s\n", collection->suspects[i].digest);
    if (put_note(collection, err) == 0)
        return 0;

    /* A store that is full may still take an empty object, and only a collection frees it. */
    buf_clear(&collection->note);
    return put_note(collection, err);
}

static int spare_for(struct collection *collection, const char *key, struct error *err)
{
    AUTO(manifest_free) struct manifest manifest = {0};
    int result = vault_read_manifest(collection->vault, key, &manifest, err);
    if (result < 0)
        return result == ERR_NOT_FOUND ? 0 : result;
    for (size_t i = 0, file; i < manifest_chunk_count(&manifest); i++) {
        struct suspect *suspect =
            bsearch(manifest_chunk(&manifest, i, &file)->digest, collection->suspects,
                    collection->count, sizeof(struct suspect), compare_digests);
        if (suspect)
            suspect->needed = true;
    }
    return 0;
}

static int spare_under(struct collection *collection, const char *prefix, int64_t life_s,
                       struct error *err)
{
    const struct vault *vault = collection->vault;
    AUTO(listing_free) struct listing manifests = {0};
    if (objects_list(vault->objects, vault->task, prefix, &manifests, err) < 0)
        return err->code;
    for (size_t i = 0; i < manifests.count; i++)
        if (manifests.items[i].age_s <= life_s &&
            (renew_note(collection, err) < 0 ||
             spare_for(collection, manifests.items[i].key, err) < 0))
            return err->code;
    return 0;
}

/* In this order, an upload that ends meanwhile is seen in one place or the other. An announcement
 * that has run out is ignored but not deleted: a new attempt may be writing the same key. */
static int spare_needed(struct collection *collection, struct error *err)
{
    if (spare_under(collection, VAULT_UPLOADS, UPLOAD_LIFE_S, err) < 0 ||
        spare_under(collection, VAULT_SNAPSHOTS, INT64_MAX, err) < 0)
        return err->code;
    size_t left = 0;
    for (size_t i = 0; i < collection->count && left < CONDEMNED_MAX; i++)
        if (!collection->suspects[i].needed)
            collection->suspects[left++] = collection->suspects[i];
    collection->count = left;
    return 0;
}

/* After a failure the note stays until it runs out, since a delete may still be on its way. */
static int delete_suspects(struct collection *collection, uint64_t *deleted, struct error *err)
{
    const struct vault *vault = collection->vault;
    for (size_t i = 0; i < collection->count; i++) {
        AUTO_FREE char *key = vault_chunk_key(collection->suspects[i].digest);
        if (renew_note(collection, err) < 0 ||
            objects_delete(vault->objects, vault->task, key, err) < 0)
            return err->code;
        ++*deleted;
    }
    return objects_delete(vault->objects, vault->task, collection->note_key, err);
}

/* Returns 1 if there may be more. */
static int collect_some(const struct vault *vault, uint64_t *deleted, struct error *err)
{
    AUTO(collection_free) struct collection collection = {.vault = vault};
    if (list_suspects(&collection, err) < 0 ||
        (collection.count > 0 && spare_needed(&collection, err) < 0))
        return err->code;
    if (collection.count == 0)
        return 0;

    bool more = collection.count == CONDEMNED_MAX;
    if (condemn(&collection, err) < 0 || spare_needed(&collection, err) < 0) {
        struct error ignored;
        objects_delete(vault->objects, vault->task, collection.note_key, &ignored);
        return err->code;
    }
    return delete_suspects(&collection, deleted, err) ?: more;
}

/* Those of collectors that died, and those on chunks that are gone. */
static int remove_old_notes(const struct vault *vault, struct error *err)
{
    AUTO(listing_free) struct listing notes = {0};
    if (objects_list(vault->objects, vault->task, VAULT_NOTES, &notes, err) < 0)
        return err->code;
    for (size_t i = 0; i < notes.count; i++) {
        const struct listed *note = &notes.items[i];
        const char *digest = text_after(note->key, VAULT_DAMAGED);
        int current = !text_after(note->key, VAULT_CONDEMNED) || note->age_s <= CONDEMNED_LIFE_S;
        if (digest && digest_is_valid(digest)) {
            AUTO_FREE char *key = vault_chunk_key(digest);
            current = objects_has(vault->objects, vault->task, key, err);
        }
        if (current < 0 ||
            (!current && objects_delete(vault->objects, vault->task, note->key, err) < 0))
            return err->code;
    }
    return 0;
}

int collect_run(const struct vault *vault, uint64_t *deleted, struct error *err)
{
    int result;
    do
        result = collect_some(vault, deleted, err);
    while (result == 1);
    return result ?: remove_old_notes(vault, err);
}

/* Returns 1 if the note may concern the manifest, as one does that cannot be understood. */
static int condemns(const struct vault *vault, const struct listed *listed,
                    const struct manifest *manifest, struct error *err)
{
    if (!text_after(listed->key, VAULT_CONDEMNED) || listed->age_s > CONDEMNED_LIFE_S)
        return 0;
    AUTO_BUF struct buf note = {0};
    int result = objects_get(vault->objects, vault->task, listed->key, NOTE_MAX_BYTES, &note, err);
    if (result == ERR_NOT_FOUND)
        return 0;
    if (result < 0 && result != ERR_TOO_LARGE)
        return result;
    const char *lines = text_after(buf_text(&note), NOTE_HEAD);
    if (result < 0 || !lines || (note.length - NOTE_HEAD_BYTES) % DIGEST_SIZE != 0)
        return 1;

    size_t count = (note.length - NOTE_HEAD_BYTES) / DIGEST_SIZE;
    for (size_t i = 0, file; i < manifest_chunk_count(manifest); i++)
        if (bsearch(manifest_chunk(manifest, i, &file)->digest, lines, count, DIGEST_SIZE,
                    compare_digests))
            return 1;
    return 0;
}

int collect_wait(const struct vault *vault, const struct manifest *manifest, struct listing *notes,
                 struct error *err)
{
    for (int64_t start_s = vault_clock_s(); vault_clock_s() - start_s < WAIT_MAX_S;) {
        listing_free(notes);
        int result = objects_list(vault->objects, vault->task, VAULT_NOTES, notes, err);
        for (size_t i = 0; i < notes->count && result == 0; i++)
            result = condemns(vault, &notes->items[i], manifest, err);
        if (result <= 0)
            return result;
        if (task_sleep(vault->task, WAIT_STEP_MS, err) < 0)
            return err->code;
    }
    return error_reason(err, ERR_UNAVAILABLE, "object_store",
                        "the object store is still having unused chunks collected");
}
