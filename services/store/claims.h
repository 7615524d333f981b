/* Keeps calls for one id from overlapping, while calls for different ids go on side by side. */
#pragma once

#include "loop/loop.h"

/* Zeroed is empty. */
struct claims {
    LIST_HEAD(, claim) held;
    struct waitq released;
};

/* On a VM, a snapshot or both; an id that is not claimed is NULL. Both are taken at once, so
 * claims cannot deadlock. It borrows the ids. */
struct claim {
    const char *vm_id, *snapshot_id;
    LIST_ENTRY(claim) link;
};

/* Yields while another claim has either id. */
int claims_acquire(struct claims *claims, struct claim *claim, struct error *err);
void claims_release(struct claims *claims, struct claim *claim);
