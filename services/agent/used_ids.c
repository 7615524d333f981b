#include "used_ids.h"

#include "base/mem.h"
#include "base/text.h"

/* FNV-1a. It only spares a search the strings themselves. */
static uint32_t hash_of(const char *id)
{
    uint32_t hash = 2166136261U;
    for (; *id; id++)
        hash = (hash ^ (uint8_t)*id) * 16777619U;
    return hash;
}

void used_ids_add(struct used_ids *set, const char *id)
{
    size_t slot = set->added++ % USED_IDS_MAX;
    free(set->ids[slot]);
    set->ids[slot] = xstrdup(id);
    set->hashes[slot] = hash_of(id);
}

bool used_ids_has(const struct used_ids *set, const char *id)
{
    uint32_t hash = hash_of(id);
    for (size_t i = 0; i < MIN(set->added, USED_IDS_MAX); i++) {
        if (set->hashes[i] == hash && text_equal(set->ids[i], id))
            return true;
    }
    return false;
}

void used_ids_free(struct used_ids *set)
{
    for (size_t i = 0; i < MIN(set->added, USED_IDS_MAX); i++)
        free(take(&set->ids[i]));
    set->added = 0;
}
