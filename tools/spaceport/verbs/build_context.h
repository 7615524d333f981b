/* A build's context: the files of a directory that its .dockerignore leaves. Each COPY is sent only
 * those that it can mean, so that a change to others neither is uploaded nor spoils its cache. */
#pragma once

#include "base/id.h"
#include "verbs/build_ignore.h"

#include <jansson.h>
#include <sys/stat.h>

struct context_file {
    char *path;
    struct stat status;
};

/* Zeroed is empty. */
struct context {
    const char *directory;
    struct context_file *files; /* sorted, and each directory before what is in it */
    size_t count;
};

/* Borrows `directory`. *ret needs context_free() whatever the result. */
int context_list(const char *directory, const struct ignore *ignore, struct context *ret,
                 struct error *err);
void context_free(struct context *context);

/* A flag for each file: whether a step with these "sources" (plan/plan.h) may read it. Where a
 * variable or a symlink leaves doubt, it errs towards more. The caller frees it. */
bool *context_choose(const struct context *context, const json_t *sources, char escape);

/* Writes the chosen files as a tar. `key` stands for their names, modes and contents, but not their
 * times. */
int context_pack(const struct context *context, const bool *chosen, int fd, char key[DIGEST_SIZE],
                 struct error *err);
