#include "dns/lookups.h"

#include "base/clock.h"
#include "base/text.h"
#include "loop/loop.h"
#include "settings/settings.h"

#define MINUTE_US 60000000
#define TTL_MIN_S 1
#define TTL_MAX_S 60

struct cached_lookup {
    char name[NAME_SIZE];
    struct addresses addresses;
    int64_t expiry;
};

struct pending_lookup {
    const char *name;
    struct waitq ended;
    LIST_ENTRY(pending_lookup) link;
};

void lookups_free(struct lookups *lookups)
{
    for (size_t i = 0; i < LOOKUPS_CACHED; i++)
        free(take(&lookups->cache[i]));
}

/* A bucket that holds a minute's allowance. */
static bool spend(int64_t *rested_us, int64_t per_minute)
{
    int64_t now_us = clock_us();
    int64_t later_us = MAX(*rested_us, now_us) + MINUTE_US / per_minute;
    if (later_us > now_us + MINUTE_US)
        return false;
    *rested_us = later_us;
    return true;
}

int lookups_admit(struct lookups *lookups, bool by_wildcard, struct error *err)
{
    if (by_wildcard && !spend(&lookups->wildcard_rested_us, settings.gateway_wildcard_lookups))
        return error_reason(err, ERR_LIMIT, "too_many_lookups",
                            "over %d lookups a minute under wildcard rules",
                            (int)settings.gateway_wildcard_lookups);
    if (!spend(&lookups->all_rested_us, settings.gateway_lookups))
        return error_reason(err, ERR_LIMIT, "too_many_lookups", "over %d lookups a minute",
                            (int)settings.gateway_lookups);
    return 0;
}

int lookups_admit_certificate(struct lookups *lookups, struct error *err)
{
    if (spend(&lookups->certificates_rested_us, settings.gateway_certificates))
        return 0;
    return error_reason(err, ERR_LIMIT, "too_many_certificates",
                        "over %d new certificates a minute", (int)settings.gateway_certificates);
}

static struct cached_lookup *find_cached(const struct lookups *lookups, const char *name)
{
    for (size_t i = 0; i < LOOKUPS_CACHED && lookups->cache[i]; i++)
        if (text_equal(lookups->cache[i]->name, name))
            return lookups->cache[i];
    return NULL;
}

static void remember(struct lookups *lookups, const char *name, const struct addresses *addresses)
{
    struct cached_lookup *entry = find_cached(lookups, name);
    if (!entry) {
        struct cached_lookup **place = &lookups->cache[lookups->next_victim++ % LOOKUPS_CACHED];
        entry = *place = *place ?: xmalloc(sizeof(*entry));
        text_copy(entry->name, sizeof(entry->name), name);
    }
    entry->addresses = *addresses;
    entry->expiry = deadline_in((int64_t)MIN(MAX(addresses->ttl_s, TTL_MIN_S), TTL_MAX_S) * 1000);
}

/* Only for one, so that failures do not queue up behind each other. */
static int await_pending(struct lookups *lookups, const char *name, struct error *err)
{
    struct pending_lookup *pending;
    LIST_FOREACH(pending, &lookups->pending, link) {
        if (text_equal(pending->name, name)) {
            int result = waitq_wait(&pending->ended, NO_DEADLINE);
            return result < 0 ? wait_error(err, result, "ask the resolver") : 0;
        }
    }
    return 0;
}

static int resolve(struct lookups *lookups, const char *name, struct addresses *ret,
                   struct error *err)
{
    struct pending_lookup pending = {.name = name};
    LIST_INSERT_HEAD(&lookups->pending, &pending, link);
    int result = resolver_find(name, ret, err);
    if (result == 0)
        remember(lookups, name, ret);
    LIST_REMOVE(&pending, link);
    waitq_wake_all(&pending.ended);
    return result; // NOLINT(clang-analyzer-core.StackAddressEscape): it has been unlinked
}

int lookups_find(struct lookups *lookups, const char *name, bool by_wildcard, struct addresses *ret,
                 struct error *err)
{
    if (await_pending(lookups, name, err) < 0)
        return err->code;
    const struct cached_lookup *entry = find_cached(lookups, name);
    if (entry && clock_ms() < entry->expiry) {
        *ret = entry->addresses;
        return 0;
    }
    return lookups_admit(lookups, by_wildcard && !entry, err) ?: resolve(lookups, name, ret, err);
}
