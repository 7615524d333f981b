/* Files. Paths are relative to dir_fd, which may be AT_FDCWD. All of it blocks. */
#pragma once

#include "base/buf.h"

#include <fcntl.h>
#include <sys/types.h>

/* Appends the file to *out. Fails with ERR_TOO_LARGE above max_bytes. */
int fs_read(int dir_fd, const char *path, size_t max_bytes, struct buf *out, struct error *err);

/* Writes all the bytes to a blocking descriptor. */
int fs_write_all(int fd, const void *data, size_t length, struct error *err);

/* Writes a value to a file that exists, as the kernel's control files want it. */
int fs_put(int dir_fd, const char *path, const char *text, struct error *err);

enum fs_durability {
    FS_CACHED,
    FS_SYNCED
};

/* Replaces the file as a whole, by way of "<path>.tmp". With FS_SYNCED it survives a power cut. */
int fs_replace(int dir_fd, const char *path, const void *data, size_t length, mode_t mode,
               enum fs_durability durability, struct error *err);

/* Flushes a file or a directory to the disk. */
int fs_sync(int dir_fd, const char *path, struct error *err);

/* Makes the directory and any missing parents. */
int fs_make_dirs(int dir_fd, const char *path, mode_t mode, struct error *err);

/* Opens a path that may neither leave dir_fd nor pass a symlink. Returns the descriptor. */
int fs_open_beneath(int dir_fd, const char *path, int flags, mode_t mode, struct error *err);

/* Removes a file or a tree, following no symlink and entering no mount. A missing one is fine. */
int fs_remove_tree(int dir_fd, const char *path, struct error *err);

struct fs_names {
    char **names;
    size_t count;
};

/* A directory's entries, sorted, without "." and "..". */
int fs_list(int dir_fd, const char *path, struct fs_names *ret, struct error *err);
void fs_names_free(struct fs_names *list);

/* Opens or makes the file and locks it; returns the descriptor that holds the lock. Fails with
 * ERR_BUSY if it is still held elsewhere after timeout_ms. */
int fs_lock(int dir_fd, const char *path, int64_t timeout_ms, struct error *err);

/* The path of `name` in the directory of the running program. The caller frees it. */
char *fs_beside_program(const char *name);
/* The path of a program on the PATH, or NULL. The caller frees it. */
char *fs_find_program(const char *name);
/* The same, in a list of directories that has the form of a PATH. */
char *fs_find_program_in(const char *directories, const char *name);
