/* The latest change of each kind to each path. When it is full, the path that has been left alone
 * for longest is forgotten. Nothing here yields. */
#pragma once

#include "base/mem.h"
#include "guest.pb-c.h"

#include <sys/queue.h>

#define JOURNAL_COUNT_MAX 10000
/* Of paths. With the rest of each entry, a list of all of them fits a frame. */
#define JOURNAL_MAX_BYTES KIB(720)

struct journal {
    void *by_path;
    TAILQ_HEAD(, journal_entry) by_age;
    size_t count, path_bytes;
    int64_t forgotten_stamp; /* the latest that is no longer here, or 0 */
};

void journal_init(struct journal *journal);
/* Leaves it empty. */
void journal_clear(struct journal *journal);

/* Stamps must rise. */
void journal_note(struct journal *journal, const char *path, uint32_t root, Guest__ChangeKind kind,
                  int64_t stamp);

/* The paths with a later change, oldest first, and only the kinds of those changes. The caller
 * frees the array, whose paths are valid until the journal changes. */
Guest__ChangedFile *journal_list(const struct journal *journal, int64_t after_stamp,
                                 size_t *ret_count);
