/* The node's copy of a snapshot, open for a transfer. Its files stay readable even if the snapshot
 * is deleted meanwhile. All of it blocks.
 *
 * manifests/<id> in the pool says which chunks a copy is made of. A durable snapshot has one, and
 * so has a base snapshot that has served as an ancestor, whose chunks are sent as they are needed.
 */
#pragma once

#include "durable/manifest.h"
#include "pool.h"
#include "task.h"

struct copy {
    int fds[VM_FILE_COUNT];   /* -1 for a file that it lacks */
    struct manifest manifest; /* at first only its `snapshot` */
};

int copy_open(const struct pool *pool, const char *id, struct copy **ret, struct error *err);
void copy_close(struct copy **copy);

/* Opens the nearest snapshot of a lineage whose chunks are known, with its layouts. If there is
 * none, *ret is left NULL. */
int copy_open_ancestor(const struct pool *pool, struct task *task, const char *lineage,
                       struct copy **ret, struct error *err);

/* Replaces the copy's layouts. `ancestor` may be NULL. */
int copy_plan(struct task *task, struct copy *copy, const struct copy *ancestor, struct error *err);

/* Writes manifests/<id>. Without it transfers only take longer, so a failure is just logged. */
void copy_remember(const struct pool *pool, const struct manifest *manifest);
