/* Which master key the database is under, and changing it.
 *
 * The table `master_key` has one row, and everything stored is under that key: a change is one
 * transaction. Each secret refers to the row, so one that was sealed before a change cannot be
 * stored after it. Every call yields. */
#pragma once

#include "db/db.h"
#include "keyring.h"

/* For the start: puts everything under the ring's first key. If the ring lacks the key in use, it
 * changes nothing and fails with the reason "wrong_master_key", unless `lost_id` names that key:
 * then what was stored under it is given up. */
int custody_take(struct db *db, const struct keyring *ring, const char *lost_id, struct error *err);

/* Fails as keyring_find() does if another broker has changed to a key that this one lacks. */
int custody_key_in_use(struct db *db, const struct keyring *ring, const struct master_key **ret,
                       struct error *err);

/* Keeps other brokers from changing the master key or the CA until the transaction ends. */
int custody_lock(struct db *transaction, struct error *err);

/* What a CA's key is sealed with. The caller frees it. Does not yield. */
char *custody_ca_context(const char *id);
