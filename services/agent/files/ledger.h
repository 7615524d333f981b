/* The idempotency keys of file calls. They are kept in the guest, so that they travel, and roll
 * back, with the files that they speak of. Zeroed is empty. Nothing yields. */
#pragma once

#include "base/error.h"

#define LEDGER_KEYS_MAX 4096
#define LEDGER_BOUND_MS 600000 /* since a key's last use */
#define LEDGER_REPLAY_MS 60000 /* since its call ended */

/* What a call has written. */
struct tally {
    uint64_t entries, bytes;
};

struct ledger_entry;

struct ledger {
    struct ledger_entry *entries[LEDGER_KEYS_MAX];
    size_t count;
};

bool ledger_is_running(const struct ledger *ledger, const char *key);

/* For a key that is not running. Fails with ERR_CONFLICT if it is bound to another request.
 *
 * If the call `replays` and has lately succeeded, *ret is NULL and *tally its result. Otherwise it
 * must be run, and ended with ledger_end(); *tally is then what an attempt that lately failed has
 * done already, or zero. A full ledger forgets the key that has been unused for longest. */
int ledger_begin(struct ledger *ledger, const char *key, const char *request, bool replays,
                 int64_t now_ms, struct ledger_entry **ret, struct tally *tally, struct error *err);
void ledger_end(struct ledger_entry *entry, bool succeeded, struct tally tally, int64_t now_ms);

void ledger_free(struct ledger *ledger);
