/* A VM's lineage is the text of a symlink in its directory, which needs no sync. Until its first
 * snapshot, it follows from its origin. */
#include "lineage.h"

#include "snapshots.h"
#include "vms.h"

#include "base/buf.h"
#include "base/message.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#define IDS_MAX 32

char *lineage_extend(const struct pool *pool, const char *id, const char *lineage)
{
    struct buf text = {0};
    buf_puts(&text, id);
    AUTO_FREE char *ids = xstrdup(lineage);
    size_t count = 1;
    for (char *rest = ids; rest;) {
        const char *older = strsep(&rest, " ");
        AUTO_FREE char *path = xasprintf("snapshots/%s", older);
        struct error ignored;
        if (snapshots_check_id(older, &ignored) < 0 ||
            (rest && (count + 1 == IDS_MAX || faccessat(pool->fd, path, F_OK, 0) < 0)))
            continue;
        buf_printf(&text, " %s", older);
        count++;
    }
    return buf_take(&text);
}

char *lineage_of_vm(const struct pool *pool, const char *vm_id)
{
    AUTO_FREE char *path = xasprintf("vms/%s/lineage", vm_id);
    char text[PATH_MAX];
    ssize_t length = readlinkat(pool->fd, path, text, sizeof(text));
    if (length >= 0)
        return xstrndup(text, (size_t)length);

    AUTO_FREE char *source_id = vms_source_snapshot(pool, vm_id);
    if (!source_id)
        return xstrdup("");
    AUTO_MESSAGE Store__Snapshot *source = NULL;
    struct error ignored;
    snapshots_get(pool, source_id, &source, &ignored);
    return lineage_extend(pool, source_id, source ? source->lineage : "");
}

void lineage_advance_vm(const struct pool *pool, const char *vm_id, const char *snapshot_id,
                        const char *lineage)
{
    AUTO_FREE char *path = xasprintf("vms/%s/lineage", vm_id);
    AUTO_FREE char *text = lineage_extend(pool, snapshot_id, lineage);
    unlinkat(pool->fd, path, 0);
    /* Without it, the origin serves. */
    UNUSED int result = symlinkat(text, pool->fd, path);
}
