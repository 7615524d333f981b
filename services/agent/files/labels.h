/* A file's labels: its extended attributes under "user.e2b.". All of it blocks. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* Adds those that can be read, up to 8 KiB of them. Follows no symlink. */
void labels_read(const char *path, Guest__FileDetails *details);
void labels_free(Guest__FileDetails *details);

/* Replaces the file's labels. `path` is for errors. */
int labels_write(int fd, Guest__FileLabel *const *labels, size_t count, const char *path,
                 struct error *err);
