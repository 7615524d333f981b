/* Making the node's copy of a durable snapshot. The files are put together in incoming/<id>, from
 * the blocks of an ancestor where it has the same chunks, and otherwise from checked downloads.
 * Only whole files become a snapshot. All calls block, and only one fetch may have an id. */
#pragma once

#include "durable/vault.h"

struct fetch;

/* Reads the manifest, and fails as vault_get_manifest() does. The vault must outlive *ret. */
int fetch_begin(const struct vault *vault, const char *id, struct fetch **ret, struct error *err);
/* How much of the pool the download will take. */
uint64_t fetch_size_bytes(const struct fetch *fetch);
/* Fails with ERR_CAPACITY, reason "disk_full", rather than use the pool's reserve. It may be
 * tried again. */
int fetch_download(struct fetch *fetch, struct error *err);
/* Seals the snapshot, whose id must be claimed. */
int fetch_finish(struct fetch *fetch, struct error *err);
/* Removes what is left in incoming/. Accepts NULL. */
void fetch_free(struct fetch *fetch);
