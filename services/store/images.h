/* The files in SPACE_IMAGE_DIR. They are opened before privilege is dropped, since the store's own
 * user may be unable to reach them. */
#pragma once

#include "base/error.h"
#include "crypto/sha256.h"

#define IMAGE_NAME_MAX 64
#define IMAGE_STAMP_SIZE 128

struct image {
    int fd;                        /* -1 if the file is missing */
    char name[IMAGE_NAME_MAX + 1]; /* a template's is without ".ext4" */
    char stamp[IMAGE_STAMP_SIZE];  /* changes whenever the file does */
};

struct images {
    char *dir;
    struct image kernel, modules, agent;
    struct image *templates;
    size_t template_count;
};

/* Follows symlinks. The directory, and any file in it, may be missing. */
int images_open(const char *dir, struct images **ret, struct error *err);
/* Accepts NULL. */
void images_close(struct images *images);

/* As files_append(), but fails if the image has changed since it was opened. */
int images_copy(const struct image *image, int to_fd, struct sha256 *hash, struct error *err);

/* Fills the error that tells how to get a file that is missing. */
int images_missing(const struct images *images, const char *file, struct error *err);
