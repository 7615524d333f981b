/* A file that is being written, and shows under its name only once it is whole. */
#pragma once

#include "guest.pb-c.h"

#include "base/mem.h"

#include <sys/stat.h>

#define DRAFT_NAME_SIZE 32

struct draft {
    const Guest__FileEntry *entry;
    int dir_fd; /* borrowed, as are the entry and the name */
    const char *name;
    int fd;
    int copy_to_fd; /* a file that cannot be replaced, and is overwritten at the end */
    char temporary[DRAFT_NAME_SIZE]; /* its name meanwhile, if it has one */
    mode_t mode;
    bool sets_mode;
    off_t append_start; /* or -1 */
    uint64_t written;
};

#define DRAFT_INIT                                     \
    {                                                  \
        .fd = -1, .copy_to_fd = -1, .append_start = -1 \
    }

/* With `inherits`, as a program would write it: the user needs the right to write a file that
 * exists, and it keeps its owner and mode. Without, as tar would: whatever has the name goes. */
int draft_open(struct draft *draft, int dir_fd, const char *name, const Guest__FileEntry *entry,
               bool inherits, struct error *err);
int draft_write(struct draft *draft, const char *data, size_t length, struct error *err);
int draft_commit(struct draft *draft, struct error *err);
/* Undoes what it can of one that was not committed. */
void draft_close(struct draft *draft);

/* A new name for something that is about to be renamed. */
void draft_name(char out[DRAFT_NAME_SIZE]);
/* For utimensat(): the entry's time, if it has one. */
void draft_times(const Guest__FileEntry *entry, struct timespec out[2]);
