/* Keeps calls for one id from overlapping, while calls for different ids go on side by side. */
#pragma once

#include "loop/loop.h"

/* Zeroed is empty. */
struct claims {
    LIST_HEAD(, claim) held;
    struct waitq released;
};

/* On a VM and up to two snapshots; an id that is not claimed is NULL. All are taken at once, so
 * claims cannot deadlock. It borrows the ids. */
struct claim {
    const char *vm_id, *snapshot_id, *copy_id;
    LIST_ENTRY(claim) link;
};

/* Yields while another claim has any of the ids. */
int claims_acquire(struct claims *claims, struct claim *claim, struct error *err);
void claims_release(struct claims *claims, struct claim *claim);
