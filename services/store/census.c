#include "census.h"

#include "lineage.h"
#include "snapshots.h"

#include "base/fs.h"
#include "base/message.h"

#include <string.h>
#include <unistd.h>

int census_take(const struct pool *pool, struct census *out, struct error *err)
{
    AUTO(fs_names_free) struct fs_names ids = {0};
    if (fs_list(pool->fd, "snapshots", &ids, err) < 0)
        return err->code;

    out->residents = xcalloc(ids.count + 1, sizeof(struct resident));
    for (size_t i = 0; i < ids.count; i++) {
        AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
        if (snapshots_get(pool, ids.names[i], &snapshot, err) < 0 || !snapshot->info ||
            snapshot->info->is_base)
            continue;
        snapshots_drop_names(snapshot);
        AUTO_FREE char *manifest = snapshots_manifest_path(ids.names[i]);
        struct resident *resident = &out->residents[out->count++];
        resident->durable = faccessat(pool->fd, manifest, F_OK, 0) == 0;
        resident->used_unix_ms = snapshot->created_unix_ms;
        out->durable_bytes += resident->durable ? snapshot->size_bytes : 0;
        resident->snapshot = take(&snapshot);
    }
    return 0;
}

void census_free(struct census *census)
{
    for (size_t i = 0; i < census->count; i++)
        message_free(census->residents[i].snapshot);
    free(census->residents);
    *census = (struct census){0};
}

static int compare_with_id(const void *id, const void *resident)
{
    return strcmp(id, ((const struct resident *)resident)->snapshot->snapshot_id);
}

struct resident *census_find(const struct census *census, const char *id)
{
    return bsearch(id, census->residents, census->count, sizeof(struct resident), compare_with_id);
}

static void mark_nearest(struct census *census, const char *lineage)
{
    AUTO_FREE char *ids = xstrdup(lineage);
    for (char *rest = ids; rest;) {
        struct resident *resident = census_find(census, strsep(&rest, " "));
        if (resident && resident->durable) {
            resident->ancestor = true;
            return;
        }
    }
}

int census_mark_ancestors(const struct pool *pool, struct census *census, struct error *err)
{
    AUTO(fs_names_free) struct fs_names vms = {0};
    if (fs_list(pool->fd, "vms", &vms, err) < 0)
        return err->code;
    for (size_t i = 0; i < vms.count; i++) {
        AUTO_FREE char *lineage = lineage_of_vm(pool, vms.names[i]);
        mark_nearest(census, lineage);
    }
    for (size_t i = 0; i < census->count; i++)
        if (!census->residents[i].durable)
            mark_nearest(census, census->residents[i].snapshot->lineage);
    return 0;
}

static int compare_worth(const void *a, const void *b)
{
    const struct resident *first = a;
    const struct resident *second = b;
    if (first->ancestor != second->ancestor)
        return first->ancestor - second->ancestor;
    return (first->used_unix_ms > second->used_unix_ms) -
           (first->used_unix_ms < second->used_unix_ms);
}

void census_rank(struct census *census)
{
    qsort(census->residents, census->count, sizeof(struct resident), compare_worth);
}
