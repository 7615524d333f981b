/* Lays a file out in chunks, so that what has to be sent follows what has changed.
 *
 * A page that an ancestor has at the same place stays in the ancestor's chunk. Where the two share
 * a block, it is not even read. The other pages are packed into new chunks. Any file will do as the
 * ancestor: a poor choice only costs time and space. */
#pragma once

#include "durable/layout.h"
#include "task.h"

struct ancestor {
    int fd;
    const struct layout *layout; /* its `missing` chunks are not inherited */
};

/* Neither file may change. `ancestor` may be NULL. Without one, equal stretches of any two files
 * become equal chunks. Blocks. */
int plan_file(struct task *task, int fd, const struct ancestor *ancestor, struct layout *ret,
              struct error *err);
