/* Archives that hold an image: an OCI layout, or what `docker save` writes. */
#pragma once

#include "unpack/tree.h"
#include "unpack/work.h"

/* Finds the parts of the image that the order names among an archive's files. Returns 1, or 0 if
 * they are of neither kind. */
int bundle_open(struct work *work, struct tree *files, struct parts *ret, struct error *err);
