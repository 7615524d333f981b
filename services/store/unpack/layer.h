/* Layers: tars whose entries, and whiteouts, change a tree. */
#pragma once

#include "unpack/tree.h"
#include "unpack/work.h"

/* Applies a tar that is not compressed. An error names the entry. */
int layer_apply(struct work *work, struct span tar, struct tree *tree, struct error *err);
