/* Snapshots: sealed reflinks of a VM's files. */
#pragma once

#include "pool.h"

#include "store.pb-c.h"

int snapshots_check_id(const char *id, struct error *err);

/* The caller owns *ret, which describes the existing snapshot if there is one. */
int snapshots_create(const struct pool *pool, const Store__CreateSnapshotRequest *request,
                     Store__Snapshot **ret, struct error *err);
/* The same, from the disk of another snapshot. */
int snapshots_copy_disk(const struct pool *pool, const Store__CopyDiskRequest *request,
                        Store__Snapshot **ret, struct error *err);
/* The caller owns *ret. Fails with ERR_NOT_FOUND, reason "snapshot_not_local". */
int snapshots_get(const struct pool *pool, const char *id, Store__Snapshot **ret,
                  struct error *err);
/* The same, from its open directory. */
int snapshots_describe(int dir_fd, const char *id, Store__Snapshot **ret, struct error *err);
/* Makes a new snapshot of the files that have these names in a directory. The caller owns *ret. */
int snapshots_make(const struct pool *pool, const char *id, int from_fd, const char *const *names,
                   Store__SnapshotInfo *info, char *lineage, Store__Snapshot **ret,
                   struct error *err);
/* Makes the snapshot that `meta` describes from the files of a directory, unless it exists. */
int snapshots_seal(const struct pool *pool, int from_fd, const Store__Snapshot *meta,
                   struct error *err);
/* Frees info.names, which may be large. */
void snapshots_drop_names(Store__Snapshot *snapshot);
/* Where the pool keeps its manifest, if it has one. The caller frees it. */
char *snapshots_manifest_path(const char *id);
/* How many of vm_files it has. */
size_t snapshots_file_count(const Store__Snapshot *snapshot);
int snapshots_delete(const struct pool *pool, const char *id, struct error *err);
/* The caller owns *ret. A snapshot whose metadata cannot be read is logged and left out. */
int snapshots_list(const struct pool *pool, Store__SnapshotList **ret, struct error *err);

/* Returns the snapshot's directory, which has the files that a VM has. */
int snapshots_open(const struct pool *pool, const char *id, struct error *err);
/* Sees to it that mapped/<id> exists, and has the mode. */
int snapshots_map(const struct pool *pool, const char *id, bool writable, struct error *err);

/* Removes half-made and half-fetched snapshots, and files that belong to none. */
int snapshots_sweep(const struct pool *pool, struct error *err);

/* If the list is larger, drops each lineage, which may have over 1 KiB, and `info` but for bases.
 */
void snapshots_fit_list(Store__SnapshotList *list, size_t most_bytes);
