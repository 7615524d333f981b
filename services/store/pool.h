/* The store's directory on btrfs:
 *
 *     FORMAT                 the version of this layout
 *     LOCK                   held by the running store
 *     templates/<digest>/    sealed: a root filesystem
 *     names/<name>           which template a name stands for
 *     boot/<digest>/         a kernel and its initramfs
 *     BOOT                   which of those is current
 *     snapshots/<id>/        sealed: disk, memory and device state
 *     mapped/<id>            the reflink of a snapshot's memory that VMs map
 *     manifests/<id>         the chunks that a snapshot is made of (durable/copy.h)
 *     incoming/<id>/         a snapshot that is being fetched
 *     vms/<id>/              a VM's own files
 *
 * Each kind of thing has one last step that makes it whole, which is also the first to be undone.
 * What lacks it is invisible, and is swept at start-up.
 *
 * Calls that take a pool block, and any thread may make them. Those that change a VM or a snapshot
 * must not overlap for one id (claims.h). */
#pragma once

#include "base/error.h"
#include "base/id.h"

#define POOL_FORMAT 1

struct pool {
    int fd;
    int lock_fd;
    uint64_t reserve_bytes;
    char boot_digest[DIGEST_SIZE]; /* set by boot_import() */
};

struct pool_space {
    uint64_t total_bytes, free_bytes;
};

/* Fails unless the path is on btrfs. */
int pool_check_filesystem(const char *path, struct error *err);

/* Locks the directory, and lays it out if it is new. Fails with ERR_UNSUPPORTED, having changed
 * nothing, if a later release has written it. Borrows dir_fd until pool_close(). */
int pool_open(int dir_fd, uint64_t reserve_bytes, struct pool *ret, struct error *err);
void pool_close(struct pool *pool);

int pool_measure(const struct pool *pool, struct pool_space *ret, struct error *err);
/* Commits the filesystem's transaction. Until then, what was deleted does not count as free. */
int pool_commit(const struct pool *pool, struct error *err);
/* Fails with ERR_CAPACITY unless this much is free beside the reserve. Commits only before it
 * would fail. */
int pool_check_room(const struct pool *pool, uint64_t size_bytes, struct error *err);
