#include "files/ledger.h"

#include "base/id.h"
#include "base/mem.h"
#include "base/text.h"

#include <string.h>

struct ledger_entry {
    char key[DIGEST_SIZE], request[DIGEST_SIZE];
    bool is_running, succeeded;
    int64_t used_ms, ended_ms;
    struct tally tally;
};

static struct ledger_entry *find(const struct ledger *ledger, const char *key)
{
    for (size_t i = 0; *key && i < ledger->count; i++)
        if (ledger->entries[i]->key[0] == key[0] && text_equal(ledger->entries[i]->key, key))
            return ledger->entries[i];
    return NULL;
}

bool ledger_is_running(const struct ledger *ledger, const char *key)
{
    const struct ledger_entry *entry = find(ledger, key);
    return entry && entry->is_running;
}

static bool has_lapsed(const struct ledger_entry *entry, int64_t now_ms)
{
    return now_ms - entry->used_ms >= LEDGER_BOUND_MS;
}

static struct ledger_entry *make_room(struct ledger *ledger, int64_t now_ms)
{
    struct ledger_entry *oldest = NULL;
    for (size_t i = 0; i < ledger->count; i++) {
        struct ledger_entry *entry = ledger->entries[i];
        if (!entry->is_running && (!oldest || entry->used_ms < oldest->used_ms))
            oldest = entry;
    }
    if (oldest && (ledger->count == LEDGER_KEYS_MAX || has_lapsed(oldest, now_ms)))
        return oldest;
    return ledger->entries[ledger->count++] = xmalloc(sizeof(*oldest));
}

int ledger_begin(struct ledger *ledger, const char *key, const char *request, bool replays,
                 int64_t now_ms, struct ledger_entry **ret, struct tally *tally, struct error *err)
{
    if (strlen(key) >= DIGEST_SIZE || strlen(request) >= DIGEST_SIZE)
        return error_set(err, ERR_INVALID, "malformed idempotency key");

    struct ledger_entry *entry = find(ledger, key);
    bool is_bound = entry && !has_lapsed(entry, now_ms);
    if (is_bound && !text_equal(entry->request, request))
        return error_reason(err, ERR_CONFLICT, "key_conflict",
                            "this Idempotency-Key was used for a different request");
    if (!is_bound || !replays || now_ms - entry->ended_ms >= LEDGER_REPLAY_MS) {
        entry = entry ?: make_room(ledger, now_ms);
        *entry = (struct ledger_entry){0};
        text_copy(entry->key, sizeof(entry->key), key);
        text_copy(entry->request, sizeof(entry->request), request);
    }
    entry->used_ms = now_ms;
    entry->is_running = !entry->succeeded;
    *tally = entry->tally;
    *ret = entry->is_running ? entry : NULL;
    return 0;
}

void ledger_end(struct ledger_entry *entry, bool succeeded, struct tally tally, int64_t now_ms)
{
    entry->is_running = false;
    entry->succeeded = succeeded;
    entry->tally = tally;
    entry->used_ms = entry->ended_ms = now_ms;
}

void ledger_free(struct ledger *ledger)
{
    while (ledger->count > 0)
        free(ledger->entries[--ledger->count]);
}
