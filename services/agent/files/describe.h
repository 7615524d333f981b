/* A file's entry, as the host gets it. */
#pragma once

#include "account.h"

#include "guest.pb-c.h"

#include <sys/stat.h>

/* An entry, and what it points to. Zeroed is empty. */
struct described {
    Guest__FileEntry entry;
    Guest__FileTime modified, accessed, changed;
    Guest__FileDetails details;
    char *target;
};

/* Replaces what `out` held, and borrows `path`. With a roster the entry has details, and `path`
 * must then lead to the file as `name` does. Blocks. */
Guest__FileEntry *describe(struct described *out, int dir_fd, const char *name,
                           const struct stat *info, const char *path, const struct roster *roster);
void described_free(struct described *described);
