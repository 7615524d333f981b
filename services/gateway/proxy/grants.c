#include "proxy/grants.h"

#include "base/text.h"
#include "metrics/metrics.h"
#include "proxy/reports.h"
#include "settings/settings.h"

#include <search.h>
#include <string.h>

#define ASK_TIMEOUT_MS 10000
#define VALID_MAX_MS 750
/* How long "the broker is away" is repeated to a sandbox that is over the itemized rate. */
#define FAILURE_VALID_MS 100
#define AHEAD_MIN 32
#define AHEAD_MAX 32768
#define BLOCKS_MAX 4096
#define SWEEP_MS 250

METRIC_HISTOGRAM(asks, "space_injection_grant_seconds", "Calls to the broker for secrets.", "kind");

/* The broker's answer. */
struct answer {
    struct secret *secrets[CREDENTIAL_HEADERS_MAX];
    struct refusal refusal;
    char id[UUID_SIZE];
    int64_t expiry;
    uint32_t left;  /* uses recorded ahead */
    uint32_t spent; /* requests answered from it, after the one that asked */
};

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

static int compare_uses(const void *a, const void *b)
{
    return use_compare(a, b);
}

/* Tells the audit log what became of it, and empties it. */
static void settle(const struct use *use, struct answer *grant)
{
    if (grant->left > 0)
        reports_add(use, "", "", grant->left, grant->id);
    if (grant->refusal.status && grant->spent > 0)
        reports_add(use, "", grant->refusal.reason, grant->spent, grant->id);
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

static void read_reply(const struct use *use, const char *path, const Broker__Grant *reply,
                       struct answer *grant)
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
        reports_add(use, "", "", 1 + reply->ahead, grant->id);
        reports_add(use, path, grant->refusal.reason, 1, grant->id);
    } else {
        grant->left = reply->ahead;
    }
}

/* Fills an empty grant, whose answer holds for the request that asked however long that took. */
static void ask(const struct use *use, const char *path, uint32_t ahead, int64_t deadline,
                struct answer *grant)
{
    struct use_message described;
    Broker__UseRequest request = BROKER__USE_REQUEST__INIT;
    request.use = use_describe(use, path, &described);
    request.sandbox_requests = use->credentials->limit_requests;
    request.sandbox_period_s = use->credentials->limit_seconds;
    request.ahead = ahead;

    AUTO_MESSAGE Broker__Grant *reply = NULL;
    struct error err;
    int64_t sent = clock_ms(), start_us = clock_us();
    int result = rpc_call(blocks.broker, "UseSecrets", &request, &reply, deadline, &err);
    metric_since(&asks, start_us, ahead ? "block" : "single");
    if (result < 0) {
        /* The error may name the node's sockets, which are not the guest's business. */
        refuse(&grant->refusal, 503, "broker_unavailable",
               "the request needs a secret, and the broker cannot give it now (%s)",
               error_name(result));
        if (result == ERR_CANCELED)
            return;
        grant->expiry = deadline_in(FAILURE_VALID_MS);
        reports_add(use, described.path, grant->refusal.reason, 1, "");
        return;
    }
    grant->expiry = sent + MIN(reply->valid_ms, VALID_MAX_MS);
    read_reply(use, described.path, reply, grant);
    for (size_t i = 0; i < reply->n_values; i++)
        if (reply->values[i].len > 0)
            explicit_bzero(reply->values[i].data, reply->values[i].len);
}

static int hand_over(const struct use *use, const struct answer *grant, struct secret **ret,
                     struct refusal *refusal)
{
    if (grant->refusal.status) {
        *refusal = grant->refusal;
        return ERR_FORBIDDEN;
    }
    for (size_t i = 0; i < use->count; i++)
        ret[i] = secret_share(grant->secrets[i]);
    return 0;
}

static bool spend(struct answer *grant)
{
    if (clock_ms() >= grant->expiry || (!grant->refusal.status && grant->left == 0))
        return false;
    grant->left -= !grant->refusal.status;
    grant->spent++;
    return true;
}

/* Whether its requests still come too fast to ask for each. */
static bool is_busy(const struct block *block)
{
    const struct answer *grant = &block->grant;
    return block->users > 0 || clock_ms() < grant->expiry ||
           grant->spent >= settings.gateway_itemized_uses / 2;
}

static struct block *block_add(const struct use *use)
{
    struct block *block = xcalloc(1, sizeof(*block));
    use_copy(&block->use, use);
    if (!tsearch(block, &blocks.by_use, compare_uses))
        abort();
    LIST_INSERT_HEAD(&blocks.all, block, link);
    blocks.count++;
    waitq_wake_all(&blocks.added);
    return block;
}

static void block_remove(struct block *block)
{
    settle(&block->use, &block->grant);
    tdelete(block, &blocks.by_use, compare_uses);
    LIST_REMOVE(block, link);
    blocks.count--;
    use_free(&block->use);
    free(block);
}

/* Of the requests that find a block spent, the first asks and the others wait for it. */
static int renew(struct block *block, const char *path, struct secret **ret,
                 struct refusal *refusal)
{
    int64_t deadline = deadline_in(ASK_TIMEOUT_MS);
    if (lock_acquire(&block->asking, deadline) < 0) {
        refuse(refusal, 503, "broker_unavailable",
               "the request needs a secret, and the broker is too slow to give it");
        reports_add(&block->use, "", refusal->reason, 1, "");
        return ERR_FORBIDDEN;
    }
    struct answer *grant = &block->grant;
    if (!spend(grant)) {
        uint32_t expected = grant->spent * (clock_ms() < grant->expiry ? 4 : 2);
        settle(&block->use, grant);
        ask(&block->use, path, MIN(MAX(expected, AHEAD_MIN), AHEAD_MAX), deadline, grant);
    }
    lock_release(&block->asking);
    return hand_over(&block->use, grant, ret, refusal);
}

int grants_obtain(struct flow *flow, const struct use *use, const char *path,
                  struct secret *ret[CREDENTIAL_HEADERS_MAX], struct refusal *refusal)
{
    struct block **found = tfind(use, &blocks.by_use, compare_uses), *block = found ? *found : NULL;
    if (block && spend(&block->grant))
        return hand_over(use, &block->grant, ret, refusal);

    if (!(block && is_busy(block)) &&
        (flow_itemize_use(flow) || (!block && blocks.count == BLOCKS_MAX))) {
        struct answer grant = {0};
        ask(use, path, 0, deadline_in(ASK_TIMEOUT_MS), &grant);
        int result = hand_over(use, &grant, ret, refusal);
        settle(use, &grant);
        return result;
    }
    block = block ?: block_add(use);
    block->users++;
    int result = renew(block, path, ret, refusal);
    block->users--;
    return result;
}

void grants_note_refusal(struct flow *flow, const struct use *use, const char *path,
                         const struct refusal *refusal)
{
    reports_add(use, flow_itemize_use(flow) ? path : "", refusal->reason, 1, "");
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
    while ((blocks.count > 0 ? coro_sleep(SWEEP_MS) : waitq_wait(&blocks.added, NO_DEADLINE)) == 0)
        remove_blocks_expired_by(clock_ms() - SWEEP_MS);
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
