#include "proxy/leaves.h"

#include "base/text.h"
#include "broker.pb-c.h"
#include "metrics/metrics.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <search.h>
#include <string.h>

#define LEAVES_MAX 1024
#define SIGN_TIMEOUT_MS 10000
#define RETRY_AFTER_MS 5000

METRIC_COUNTER(lookups, "space_proxy_certificates_total",
               "Certificates shown to guests: cached, signed, stale or failed.", "source");

struct leaf {
    char name[NAME_SIZE]; /* first: it is the key in the tree */
    X509 *certificate;
    STACK_OF(X509) * issuers;
    int64_t renew_unix_ms;
    struct lock signing;
    unsigned users; /* it is not evicted while it has any */
    TAILQ_ENTRY(leaf) link;
};

static struct {
    struct rpc_channel *broker;
    EVP_PKEY *key;
    unsigned char *public_key;
    size_t public_key_length;
    void *by_name;
    TAILQ_HEAD(, leaf) by_use; /* least recent first */
    size_t count;
} leaves;

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void leaf_remove(struct leaf *leaf)
{
    tdelete(leaf, &leaves.by_name, compare_names);
    TAILQ_REMOVE(&leaves.by_use, leaf, link);
    leaves.count--;
    X509_free(leaf->certificate);
    sk_X509_pop_free(leaf->issuers, X509_free);
    free(leaf);
}

static struct leaf *leaf_for(const char *name)
{
    struct leaf **found = tfind(name, &leaves.by_name, compare_names), *leaf;
    if (found) {
        leaf = *found;
        TAILQ_REMOVE(&leaves.by_use, leaf, link);
    } else {
        leaf = xcalloc(1, sizeof(*leaf));
        text_copy(leaf->name, sizeof(leaf->name), name);
        if (!tsearch(leaf, &leaves.by_name, compare_names))
            abort();
        leaves.count++;
    }
    TAILQ_INSERT_TAIL(&leaves.by_use, leaf, link);
    return leaf;
}

static void evict_one(void)
{
    struct leaf *leaf;
    TAILQ_FOREACH(leaf, &leaves.by_use, link) {
        if (leaf->users == 0) {
            leaf_remove(leaf);
            return;
        }
    }
}

static int renew(struct leaf *leaf, const struct flow *flow, int64_t deadline, struct error *err)
{
    Broker__SignRequest request = BROKER__SIGN_REQUEST__INIT;
    request.name = leaf->name;
    request.sandbox_id = (char *)flow_sandbox_id(flow);
    request.public_key = (ProtobufCBinaryData){leaves.public_key_length, leaves.public_key};
    AUTO_MESSAGE Broker__Certificate *reply = NULL;
    if (rpc_call(leaves.broker, "SignCertificate", &request, &reply,
                 MIN(deadline, deadline_in(SIGN_TIMEOUT_MS)), err) < 0)
        return error_wrap(err, "ask the broker for a certificate");

    STACK_OF(X509) *chain = sk_X509_new_null();
    for (size_t i = 0; i < reply->n_chain; i++) {
        const unsigned char *der = reply->chain[i].data;
        X509 *certificate = d2i_X509(NULL, &der, (long)reply->chain[i].len);
        if (certificate && !sk_X509_push(chain, certificate))
            abort();
    }
    if (reply->n_chain == 0 || sk_X509_num(chain) != (int)reply->n_chain) {
        sk_X509_pop_free(chain, X509_free);
        ERR_clear_error();
        return error_set(err, ERR_PROTOCOL, "the broker's certificate cannot be read");
    }
    X509_free(leaf->certificate);
    sk_X509_pop_free(leaf->issuers, X509_free);
    leaf->certificate = sk_X509_shift(chain);
    leaf->issuers = chain;
    leaf->renew_unix_ms = reply->renew_unix_ms;
    return 0;
}

/* Of the connections that want one name at once, the first asks and the others wait for it. */
static int refresh(struct leaf *leaf, struct flow *flow, int64_t deadline, struct error *err)
{
    int result = lock_acquire(&leaf->signing, deadline);
    if (result < 0)
        return wait_error(err, result, "wait for a certificate");
    const char *source = "cached";
    if (!leaf->certificate || clock_unix_ms() >= leaf->renew_unix_ms) {
        result = flow_admit_certificate(flow, err) ?: renew(leaf, flow, deadline, err);
        source = result < 0 ? "failed" : "signed";
    }
    if (result < 0 && !coro_is_canceled() && leaf->certificate &&
        X509_cmp_current_time(X509_get0_notAfter(leaf->certificate)) > 0) {
        leaf->renew_unix_ms = clock_unix_ms() + RETRY_AFTER_MS;
        source = "stale";
        result = 0;
    }
    metric_add(&lookups, 1, source);
    lock_release(&leaf->signing);
    return result;
}

int leaves_apply(SSL *tls, struct flow *flow, const char *name, int64_t deadline, struct error *err)
{
    struct leaf *leaf = leaf_for(name);
    leaf->users++;
    int result = refresh(leaf, flow, deadline, err);
    /* Only a name that has its certificate displaces another. */
    if (result == 0 && leaves.count > LEAVES_MAX)
        evict_one();
    if (--leaf->users == 0 && result < 0 && !leaf->certificate)
        leaf_remove(leaf);
    if (result == 0 &&
        !SSL_use_cert_and_key(tls, leaf->certificate, leaves.key, leaf->issuers, 1)) {
        ERR_clear_error();
        return error_set(err, ERR_PROTOCOL, "the broker's certificate does not fit the key");
    }
    return result;
}

void leaves_start(struct rpc_channel *broker)
{
    leaves.broker = broker;
    TAILQ_INIT(&leaves.by_use);
    leaves.key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    int length = leaves.key ? i2d_PUBKEY(leaves.key, &leaves.public_key) : 0;
    if (length <= 0)
        abort();
    leaves.public_key_length = (size_t)length;
}

void leaves_stop(void)
{
    for (struct leaf *leaf = TAILQ_FIRST(&leaves.by_use), *next; leaf; leaf = next) {
        next = TAILQ_NEXT(leaf, link);
        leaf_remove(leaf);
    }
    EVP_PKEY_free(take(&leaves.key));
    OPENSSL_free(take(&leaves.public_key));
}
