/* Large files: reflinks and sparse copies. Modes are exact, whatever the umask. All of it blocks,
 * and what opens something returns its descriptor. */
#pragma once

#include "base/error.h"
#include "crypto/sha256.h"

#include <sys/types.h>

/* With mode 0700. It must not exist. */
int files_make_dir(int dir_fd, const char *path, struct error *err);
int files_open_dir(int dir_fd, const char *path, struct error *err);

/* An empty file, which must not exist. */
int files_create(int dir_fd, const char *path, mode_t mode, struct error *err);
/* The part that is added is a hole. */
int files_resize(int fd, uint64_t size_bytes, struct error *err);

/* A new file that shares the source's blocks. */
int files_clone_fd(int from_fd, int to_dir_fd, const char *to, mode_t mode, struct error *err);
int files_clone(int from_dir_fd, const char *from, int to_dir_fd, const char *to, mode_t mode,
                struct error *err);

/* Adds a file's contents to the end of another, and to `hash` unless that is NULL. Long runs of
 * zeros become holes; short ones are written, since a reflink takes time for each extent. */
int files_append(int from_fd, int to_fd, struct sha256 *hash, struct error *err);

static inline void sha256_free_pointer(struct sha256 **hash)
{
    sha256_free(*hash);
}
