/* Each reference has at most one read in flight, which all its users wait for. An answer is used
 * for SPACE_SECRET_CACHE_S and a failure for a second, and never longer: a store that is away does
 * not keep a withdrawn secret alive. */
#include "outside.h"

#include "base/log.h"
#include "base/text.h"
#include "locator.h"
#include "loop/loop.h"
#include "metrics/metrics.h"
#include "seal.h"
#include "settings/settings.h"
#include "store_http.h"

#include <search.h>
#include <string.h>

#define FAILURE_LIFE_MS 1000
#define SWEEP_PERIOD_MS 1000
/* Half of the loop's threads, so that a store that hangs leaves the other its share. */
#define READS_PER_STORE 4

METRIC_HISTOGRAM(reads, "space_secret_store_seconds", "Reads from outside stores of secrets.",
                 "provider", "result");

struct cached {
    char *key;
    size_t users;
    struct lock reading;
    int64_t expires_at;
    struct buf value;
    struct error failure; /* its code is 0 if there is a value */
    LIST_ENTRY(cached) link;
};

struct store {
    size_t reads;
    struct waitq read_ended;
};

static struct store aws, vault;
static LIST_HEAD(, cached) entries;
static void *by_key;
static struct coro *sweeper;

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct cached *)a)->key, ((const struct cached *)b)->key);
}

static void forget_entries(int64_t until)
{
    for (struct cached *next, *entry = LIST_FIRST(&entries); entry; entry = next) {
        next = LIST_NEXT(entry, link);
        if (entry->users > 0 || entry->expires_at > until)
            continue;
        LIST_REMOVE(entry, link);
        tdelete(entry, &by_key, compare_entries);
        secret_free(&entry->value);
        free(entry->key);
        free(entry);
    }
}

static void sweep(UNUSED void *arg)
{
    while (coro_sleep(SWEEP_PERIOD_MS) == 0)
        forget_entries(clock_ms());
}

int outside_prepare(struct error *err)
{
    if (locator_check_list(settings.secret_locators, err) < 0)
        return error_wrap(err, "SPACE_SECRET_LOCATORS");
    return store_http_prepare(err);
}

void outside_start(void)
{
    sweeper = coro_start(sweep, NULL);
}

void outside_stop(void)
{
    coro_stop(take(&sweeper));
    forget_entries(NO_DEADLINE);
    store_http_finish();
}

int outside_check(const char *org_id, const char *provider, const char *locator, const char *host,
                  struct error *err)
{
    if (locator_check(provider, locator, err) < 0)
        return error_failure(err->code);
    if (!locator_is_permitted(settings.secret_locators, org_id, provider, locator))
        return error_set(err, ERR_FORBIDDEN,
                         "the operator's SPACE_SECRET_LOCATORS does not permit this locator");
    if (!store_is_configured(provider))
        return error_set(err, ERR_FORBIDDEN, "the operator has not set the broker up for %s",
                         provider);
    if (host && !locator_may_go_to(settings.secret_locators, org_id, provider, locator, host))
        return error_reason(
            err, ERR_FORBIDDEN, REASON_HOST_NOT_ALLOWED,
            "the operator's SPACE_SECRET_LOCATORS does not let this secret go to %s", host);
    return 0;
}

static struct cached *find_entry(const struct reference *reference)
{
    AUTO_FREE char *key = xasprintf("%s %s", reference->id, reference->version);
    struct cached **found = tfind(&(struct cached){.key = key}, &by_key, compare_entries);
    if (found)
        return *found;
    struct cached *entry = xcalloc(1, sizeof(*entry));
    entry->key = take(&key);
    if (!tsearch(entry, &by_key, compare_entries))
        abort();
    LIST_INSERT_HEAD(&entries, entry, link);
    return entry;
}

struct job {
    const struct reference *reference;
    struct cached *entry;
};

static int run_job(void *arg)
{
    const struct job *job = arg;
    return store_http_get(job->reference->provider, job->reference->locator, job->reference->field,
                          &job->entry->value, &job->entry->failure);
}

static int read_store(const struct reference *reference, struct cached *entry, int64_t deadline)
{
    struct store *store = text_equal(reference->provider, PROVIDER_VAULT) ? &vault : &aws;
    while (store->reads == READS_PER_STORE)
        if (waitq_wait(&store->read_ended, deadline) < 0)
            return error_set(&entry->failure, ERR_UNAVAILABLE, "earlier reads have not ended");
    store->reads++;
    int result = loop_offload(run_job, &(struct job){reference, entry});
    store->reads--;
    waitq_wake_all(&store->read_ended);
    return result;
}

static void refresh(const struct reference *reference, struct cached *entry, int64_t deadline)
{
    int64_t start_us = clock_us();
    secret_free(&entry->value);
    int result = entry->failure.code = read_store(reference, entry, deadline);
    entry->expires_at = deadline_in(result < 0 ? FAILURE_LIFE_MS : settings.secret_cache_s * 1000);
    metric_since(&reads, start_us, reference->provider, error_name(result));
    if (result < 0)
        log_warn("cannot read a secret from its store", LOG_TEXT("id", reference->id),
                 LOG_TEXT("provider", reference->provider), LOG_ERROR(&entry->failure));
}

int outside_get(const struct reference *reference, const char *host, struct buf *ret,
                struct error *err)
{
    if (outside_check(reference->org_id, reference->provider, reference->locator, host, err) < 0)
        return error_failure(err->code);

    struct cached *entry = find_entry(reference);
    bool waits = entry->reading.held || entry->expires_at <= clock_ms();
    if (waits) {
        int64_t deadline = deadline_in(STORE_TIMEOUT_MS);
        entry->users++;
        int result = lock_acquire(&entry->reading, deadline);
        if (result == 0 && entry->expires_at <= clock_ms())
            refresh(reference, entry, deadline);
        entry->users--;
        if (result < 0)
            return error_set(err, ERR_UNAVAILABLE, "the store has not answered");
        lock_release(&entry->reading);
    }
    if (entry->failure.code < 0) {
        *err = entry->failure;
        return err->code;
    }
    buf_append(ret, entry->value.data, entry->value.length);
    return waits;
}
