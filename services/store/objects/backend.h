/* What each kind of object store implements. objects.c adds the counting and the errors' form. */
#pragma once

#include "objects/objects.h"

struct objects_ops {
    int (*put)(struct objects *objects, struct task *task, const char *key, const struct buf *data,
               enum objects_use use, struct error *err);
    int (*get)(struct objects *objects, struct task *task, const char *key, size_t max_bytes,
               struct buf *out, struct error *err);
    int (*has)(struct objects *objects, struct task *task, const char *key, struct error *err);
    int (*remove)(struct objects *objects, struct task *task, const char *key, struct error *err);
    int (*list)(struct objects *objects, struct task *task, const char *prefix, struct listing *out,
                struct error *err);
    void (*close)(struct objects *objects);
    void (*sweep)(struct objects *objects); /* may be NULL */
};

/* The first member of a backend's own struct. */
struct objects {
    const struct objects_ops *ops;
    _Atomic uint64_t uploaded_bytes, downloaded_bytes, successes, failures;
};
