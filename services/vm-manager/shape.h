/* A template and a size: what decides the base snapshot, and so the warm pool. */
#pragma once

#include "base/error.h"
#include "base/id.h"
#include "common.pb-c.h"

struct shape {
    char template_digest[DIGEST_SIZE];
    uint32_t vcpus, memory_mib, disk_mib;
};

/* Checks every field. Accepts NULL, as an error. */
int shape_from_message(const Common__Shape *message, struct shape *ret, struct error *err);
/* The message borrows from the shape. */
Common__Shape shape_to_message(const struct shape *shape);
bool shape_equal(const struct shape *a, const struct shape *b);
