/* Sealed sets of files: btrfs subvolumes that are read-only, even to root. One is whole exactly
 * when it is sealed, and sealing commits the transaction, so it is durable by then. */
#pragma once

#include "base/fs.h"

/* Fills a set that starts empty. What it writes must be reflinked or synced. */
typedef int sealed_fill(int dir_fd, const void *arg, struct error *err);

/* Makes "<kind>/<name>", unless that is sealed already. A failure leaves nothing. */
int sealed_make(int pool_fd, const char *kind, const char *name, sealed_fill *fill, const void *arg,
                struct error *err);

/* Returns the set's directory. Fails with ERR_NOT_FOUND unless it is sealed. */
int sealed_open(int pool_fd, const char *kind, const char *name, struct error *err);

/* Needs no privilege. A missing or half-made one is fine. */
int sealed_remove(int pool_fd, const char *kind, const char *name, struct error *err);

/* Removes those of a kind that are not sealed. */
int sealed_sweep(int pool_fd, const char *kind, struct error *err);
