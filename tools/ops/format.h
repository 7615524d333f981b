/* A backup is a directory:
 *
 *     backup.json                 what it is; see struct backup
 *     database.dump               by pg_dump, in its custom format
 *     keys.json or keys.sealed    a stack's; see keys.h
 *     objects/                    chunks/ and snapshots/, as in an object store
 *     SHA256SUMS                  of all the rest, as sha256sum writes them */
#pragma once

#include "base/buf.h"
#include "base/clock.h"

#define BACKUP_VERSION 1
#define BACKUP_DESCRIPTION "backup.json"
#define BACKUP_DUMP "database.dump"
#define BACKUP_KEYS "keys.json"
#define BACKUP_SEALED_KEYS "keys.sealed"
#define BACKUP_OBJECTS "objects"
#define BACKUP_SUMS "SHA256SUMS"

struct backup {
    char created_at[RFC3339_SIZE];
    char release[32];
    char master_key_id[17]; /* that the database's secrets are under; may be empty */
    int schema_version;
    int saved_states; /* in objects/ */
    int lost_states;  /* that the object store had lost, or had not been sent yet */
    int running_sandboxes;
    int api_port, data_port; /* 0 for a cluster */
};

void backup_encode(const struct backup *backup, struct buf *out);
/* Fails with ERR_UNSUPPORTED for a later version, and otherwise with ERR_PROTOCOL. */
int backup_decode(const char *text, size_t length, struct backup *ret, struct error *err);

/* Fails, and names the first file that differs, unless the two lists of checksums are the same.
 * Nothing that is listed is ever opened. */
int backup_compare_sums(const struct buf *listed, const struct buf *found, struct error *err);

/* These read every byte, and can be interrupted (child.h). */

/* Writes the description and the checksums, and flushes all to the disk. */
int backup_finish(int dir_fd, const struct backup *backup, struct error *err);
/* Fails, and names the file, unless the directory is a whole backup. */
int backup_verify(int dir_fd, struct backup *ret, struct error *err);
