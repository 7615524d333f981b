#include "proxy/grants.h"

#include "base/text.h"
#include "metrics/metrics.h"
#include "proxy/journal.h"
#include "proxy/reports.h"

#include <search.h>
#include <string.h>

#define ASK_TIMEOUT_MS 10000
#define VALID_MAX_MS 750
/* How long "the broker is away" is repeated to a sandbox that is refused very often. */
#define FAILURE_VALID_MS 100
#define RENEW_BEFORE_MS 300
#define BLOCKS_MAX 4096
#define SWEEP_MS 100

METRIC_HISTOGRAM(asks, "space_injection_grant_seconds", "Calls to the broker for secrets.", "kind");

enum asking {
    ASK_SINGLE,
    ASK_LEASE,
    ASK_RENEWAL
};

/* The broker's answer. */
struct answer {
    struct secret *secrets[CREDENTIAL_HEADERS_MAX];
    struct refusal refusal;
    char id[UUID_SIZE];
    int64_t expiry;
    bool is_lease;
    struct {
        char id[UUID_SIZE];
        uint32_t version;
    } found[CREDENTIAL_HEADERS_MAX];
    bool was_used;
    uint32_t repeats; /* of a refusal */
};

/* The latest answer about a use. */
struct block {
    struct use use; /* first: it is the key in the tree */
    struct answer grant;
    struct lock asking;
    unsigned users;
    LIST_ENTRY(block) link;
};

static struct {
    struct rpc_channel *broker;
    void *by_use;
    LIST_HEAD(, block) all;
    size_t count;
    struct waitq added;
    struct coro *sweeper;
} blocks;

/* Tells the audit log what became of it, and empties it. */
static void settle(const struct use *use, struct answer *grant)
{
    if (grant->repeats > 0)
        reports_add(use, "", grant->refusal.reason, grant->repeats, grant->id);
    for (size_t i = 0; i < use->count; i++)
        secret_release(&grant->secrets[i]);
    *grant = (struct answer){0};
}

static int read_values(const struct use *use, const Broker__Grant *reply, struct answer *grant,
                       struct error *err)
{
    if (reply->n_values != use->count)
        return error_set(err, ERR_PROTOCOL, "the broker gave none");
    for (size_t i = 0; i < use->count; i++)
        if (secret_new(use->headers[i], (const char *)reply->values[i].data, reply->values[i].len,
                       &grant->secrets[i], err) < 0)
            return ERR_INVALID;
    return 0;
}

static void read_reply(const struct use *use, const char *path, enum asking kind,
                       const Broker__Grant *reply, struct answer *grant)
{
    struct error err;
    text_copy(grant->id, sizeof(grant->id), reply->id);
    if (reply->status) {
        bool is_known = reply->status == 403 || reply->status == 429;
        refuse(&grant->refusal, is_known ? (int)reply->status : 503, reply->reason, "%s",
               reply->message);
        grant->refusal.retry_after_s = reply->retry_after_s;
    } else if (read_values(use, reply, grant, &err) < 0) {
        refuse(&grant->refusal, 403, "secret_unfit", "the secret cannot go into a header: %s",
               err.message);
        if (kind != ASK_RENEWAL)
            reports_add(use, path, grant->refusal.reason, 1, grant->id);
    } else if (reply->n_leased == use->count) {
        grant->is_lease = true;
        for (size_t i = 0; i < use->count; i++) {
            text_copy(grant->found[i].id, UUID_SIZE, reply->leased[i]->id);
            grant->found[i].version = reply->leased[i]->version;
        }
    }
}

/* Fills an empty grant, whose answer holds for the request that asked however long that took. */
static void ask(const struct use *use, const char *path, enum asking kind, int64_t deadline,
                struct answer *grant)
{
    struct use_message described;
    Broker__UseRequest request = BROKER__USE_REQUEST__INIT;
    request.use = use_describe(use, path, &described);
    request.sandbox_requests = use->credentials->limit_requests;
    request.sandbox_period_s = use->credentials->limit_seconds;
    request.may_lease = kind != ASK_SINGLE;
    request.is_renewal = kind == ASK_RENEWAL;

    AUTO_MESSAGE Broker__Grant *reply = NULL;
    struct error err;
    int64_t sent = clock_ms(), start_us = clock_us();
    int result = rpc_call(blocks.broker, "UseSecrets", &request, &reply, deadline, &err);
    metric_since(&asks, start_us,
                 kind == ASK_SINGLE  ? "single"
                 : kind == ASK_LEASE ? "lease"
                                     : "renewal");
    if (result < 0) {
        /* The error may name the node's sockets, which are not the guest's business. */
        refuse(&grant->refusal, 503, "broker_unavailable",
               "the request needs a secret, and the broker cannot give it now (%s)",
               error_name(result));
        if (result == ERR_CANCELED || kind == ASK_RENEWAL)
            return;
        grant->expiry = deadline_in(FAILURE_VALID_MS);
        reports_add(use, described.path, grant->refusal.reason, 1, "");
        return;
    }
    grant->expiry = sent + MIN(reply->valid_ms, VALID_MAX_MS);
    read_reply(use, described.path, kind, reply, grant);
    for (size_t i = 0; i < reply->n_values; i++)
        if (reply->values[i].len > 0)
            explicit_bzero(reply->values[i].data, reply->values[i].len);
}

static bool record(const struct use *use, const char *path, struct answer *grant)
{
    struct use_message described;
    Broker__SecretVersion found[CREDENTIAL_HEADERS_MAX];
    Broker__UseReport report = BROKER__USE_REPORT__INIT;
    report.use = use_describe(use, path, &described);
    for (size_t i = 0; i < use->count; i++) {
        broker__secret_version__init(&found[i]);
        found[i].id = grant->found[i].id;
        found[i].version = grant->found[i].version;
        described.names[i].found = &found[i];
    }
    report.grant_id = grant->id;
    report.unix_ms = clock_unix_ms();
    return journal_add(&report);
}

static int hand_over(const struct use *use, const char *path, struct answer *grant,
                     struct secret **ret, struct refusal *refusal)
{
    if (grant->refusal.status) {
        *refusal = grant->refusal;
        return ERR_FORBIDDEN;
    }
    if (grant->is_lease && !record(use, path, grant)) {
        refuse(refusal, 503, "journal_unavailable",
               "the request needs a secret, and its use cannot be recorded now");
        reports_add(use, "", refusal->reason, 1, grant->id);
        return ERR_FORBIDDEN;
    }
    for (size_t i = 0; i < use->count; i++)
        ret[i] = secret_share(grant->secrets[i]);
    return 0;
}

/* Whether it answers one more request. */
static bool spend(struct flow *flow, struct answer *grant)
{
    if (clock_ms() >= grant->expiry)
        return false;
    if (grant->refusal.status && !flow_itemize_refusal(flow)) {
        grant->repeats++;
        return true;
    }
    grant->was_used = grant->is_lease;
    return grant->is_lease;
}

static struct block *block_add(const struct use *use)
{
    struct block *block = xcalloc(1, sizeof(*block));
    use_copy(&block->use, use);
    if (!tsearch(block, &blocks.by_use, use_compare))
        abort();
    LIST_INSERT_HEAD(&blocks.all, block, link);
    blocks.count++;
    waitq_wake_all(&blocks.added);
    return block;
}

static void block_remove(struct block *block)
{
    settle(&block->use, &block->grant);
    tdelete(block, &blocks.by_use, use_compare);
    LIST_REMOVE(block, link);
    blocks.count--;
    use_free(&block->use);
    free(block);
}

static int ask_alone(const struct use *use, const char *path, int64_t deadline, struct secret **ret,
                     struct refusal *refusal)
{
    struct answer grant = {0};
    ask(use, path, ASK_SINGLE, deadline, &grant);
    int result = hand_over(use, path, &grant, ret, refusal);
    settle(use, &grant);
    return result;
}

/* Of the requests that find no answer, the first asks and the others wait for it. */
static int ask_in_turn(struct flow *flow, struct block *block, const char *path,
                       struct secret **ret, struct refusal *refusal)
{
    int64_t deadline = deadline_in(ASK_TIMEOUT_MS);
    if (lock_acquire(&block->asking, deadline) < 0) {
        refuse(refusal, 503, "broker_unavailable",
               "the request needs a secret, and the broker is too slow to give it");
        reports_add(&block->use, "", refusal->reason, 1, "");
        return ERR_FORBIDDEN;
    }
    struct answer *grant = &block->grant;
    bool is_answered = spend(flow, grant);
    if (!is_answered && (grant->refusal.status || grant->is_lease || clock_ms() >= grant->expiry)) {
        struct answer fresh = {0};
        ask(&block->use, path, ASK_LEASE, deadline, &fresh);
        settle(&block->use, grant);
        *grant = fresh;
        is_answered = true;
    }
    lock_release(&block->asking);
    return is_answered ? hand_over(&block->use, path, grant, ret, refusal)
                       : ask_alone(&block->use, path, deadline, ret, refusal);
}

int grants_obtain(struct flow *flow, const struct use *use, const char *path,
                  struct secret *ret[CREDENTIAL_HEADERS_MAX], struct refusal *refusal)
{
    struct block **found = tfind(use, &blocks.by_use, use_compare), *block = found ? *found : NULL;
    /* Waiting for commits slows a flood down before it fills the journal for everybody. */
    if (journal_is_behind() || (!block && blocks.count == BLOCKS_MAX))
        return ask_alone(use, path, deadline_in(ASK_TIMEOUT_MS), ret, refusal);
    if (block && block->grant.is_lease && spend(flow, &block->grant))
        return hand_over(use, path, &block->grant, ret, refusal);

    block = block ?: block_add(use);
    block->users++;
    int result = ask_in_turn(flow, block, path, ret, refusal);
    block->users--;
    return result;
}

void grants_note_refusal(struct flow *flow, const struct use *use, const char *path,
                         const struct refusal *refusal)
{
    reports_add(use, flow_itemize_refusal(flow) ? path : "", refusal->reason, 1, "");
}

/* A lease that is not renewed runs out, and the next request learns why. Only the sweeper removes
 * blocks, so the list holds across the waits. */
static void renew_leases(void)
{
    struct block *block;
    LIST_FOREACH(block, &blocks.all, link) {
        struct answer *grant = &block->grant, fresh = {0};
        int64_t left_ms = grant->expiry - clock_ms();
        if (!grant->was_used || left_ms <= 0 || left_ms > RENEW_BEFORE_MS || coro_is_canceled())
            continue;
        grant->was_used = false;
        ask(&block->use, "", ASK_RENEWAL, grant->expiry, &fresh);
        if (fresh.is_lease && fresh.expiry > grant->expiry) {
            settle(&block->use, grant);
            *grant = fresh;
        } else {
            settle(&block->use, &fresh);
        }
    }
}

static void remove_blocks_expired_by(int64_t moment)
{
    for (struct block *block = LIST_FIRST(&blocks.all), *next; block; block = next) {
        next = LIST_NEXT(block, link);
        if (block->users == 0 && block->grant.expiry <= moment)
            block_remove(block);
    }
}

static void sweep(UNUSED void *arg)
{
    while ((blocks.count > 0 ? coro_sleep(SWEEP_MS) : waitq_wait(&blocks.added, NO_DEADLINE)) ==
           0) {
        renew_leases();
        remove_blocks_expired_by(clock_ms());
    }
}

void grants_start(struct rpc_channel *broker)
{
    blocks.broker = broker;
    reports_start(broker);
    blocks.sweeper = coro_start(sweep, NULL);
}

void grants_stop(void)
{
    coro_stop(take(&blocks.sweeper));
    remove_blocks_expired_by(NO_DEADLINE);
    reports_stop();
}
