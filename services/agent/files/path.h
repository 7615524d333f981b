/* Paths as file calls take them, and the errors that they meet. */
#pragma once

#include "base/mem.h"

#include <dirent.h>

/* The caller frees the results of these three. */
char *path_absolute(const char *home, const char *path);
/* Both ignore slashes at the end. The root's name is ".". */
char *path_parent(const char *path);
char *path_name(const char *path);

/* Whether it can only name a directory: it ends in "/", "." or "..". */
bool path_is_directory_form(const char *path);
/* Whether it is relative and has no ".." part. */
bool path_stays_below(const char *path);

/* Makes a directory and its missing parents. One that exists is fine. */
int path_make_dirs(const char *path, struct error *err);

/* These two return NULL with errno set, which is 0 at the end. "." and ".." are skipped. */
DIR *directory_open(int dir_fd, const char *name, int flags);
const char *directory_next(DIR *dir);
void directory_close(DIR **dir);

#define AUTO_DIRECTORY AUTO(directory_close)

/* "cannot <action> <path>: <cause>", with the code that tells a client what to do. */
void path_fill_error(struct error *err, int errnum, const char *action, const char *path);
#define path_error(err, errnum, action, path) \
    (path_fill_error(err, errnum, action, path), error_failure((err)->code))
