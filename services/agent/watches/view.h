/* How a watch shows its changes to the host. */
#pragma once

#include "watches/tree.h"

struct view {
    char *root;
    bool is_relative; /* as a WatchDirectory has it */
    bool has_entries;
};

void view_free(struct view *view);

/* Sends a batch of any size, in one WatchEvents or several. If it `is_all`, each but the last says
 * that there are more. Yields. */
int view_send(int fd, const struct view *view, const struct tree_batch *batch, bool is_all,
              struct error *err);
