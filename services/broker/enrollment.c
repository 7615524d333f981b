#include "enrollment.h"

#include "base/log.h"
#include "base/text.h"
#include "cluster/ca.h"
#include "cluster/members.h"
#include "cluster/token.h"
#include "crypto/sha256.h"
#include "metrics/metrics.h"
#include "service/certificates.h"
#include "settings/settings.h"

#include <openssl/err.h>
#include <string.h>

#define PUBLIC_KEY_MAX_BYTES 256
#define CHAIN_MAX_BYTES KIB(32)

METRIC_COUNTER(joins, "space_node_joins_total", "Requests to join: ok, or why not.", "result");

static struct db *database;

static const struct {
    const char *reason, *words;
} refusals[] = {
    {"token_expired", "the join token has expired"},
    {"token_revoked", "the join token has been revoked"},
    {"token_used", "the join token has been used; make another"},
    {"token_for_another_node", "the join token is for a node of another name"},
    {"name_taken", "a node of that name is in the cluster: terminate it, or use a token that was "
                   "made with --node for that name"},
};

static int read_ca(struct keyset *ca, struct error *err)
{
    if (!*settings.cluster_ca_dir)
        return error_reason(err, ERR_PRECONDITION, "no_cluster_ca",
                            "the broker has no SPACE_CLUSTER_CA_DIR");
    /* It may be between two files of a rotation. */
    if (ca_load(settings.cluster_ca_dir, ca, err) < 0)
        return error_set(err, ERR_UNAVAILABLE, "SPACE_CLUSTER_CA_DIR: %s", err->message);
    return 0;
}

struct node_keys {
    EVP_PKEY *keys[NODE_ROLE_COUNT];
    char digest[DIGEST_SIZE];
};

static void node_keys_free(struct node_keys *keys)
{
    for (size_t i = 0; i < NODE_ROLE_COUNT; i++)
        EVP_PKEY_free(keys->keys[i]);
}

static int read_keys(const Certificates__JoinRequest *request, struct node_keys *keys,
                     struct error *err)
{
    if (request->n_public_keys != NODE_ROLE_COUNT)
        return error_set(err, ERR_INVALID, "expected %d public keys", NODE_ROLE_COUNT);
    AUTO_BUF struct buf all = {0};
    for (size_t i = 0; i < NODE_ROLE_COUNT; i++) {
        ProtobufCBinaryData der = request->public_keys[i];
        const uint8_t *end = der.data;
        char curve[32] = "";
        if (der.len > 0 && der.len <= PUBLIC_KEY_MAX_BYTES)
            keys->keys[i] = d2i_PUBKEY(NULL, &end, (long)der.len);
        if (keys->keys[i])
            EVP_PKEY_get_group_name(keys->keys[i], curve, sizeof(curve), NULL);
        ERR_clear_error();
        if (!text_equal(curve, SN_X9_62_prime256v1) || end != der.data + der.len)
            return error_set(err, ERR_INVALID,
                             "public_keys[%zu] is not a SubjectPublicKeyInfo on P-256", i);
        buf_append(&all, der.data, der.len);
    }
    sha256_hex(all.data, all.length, keys->digest);
    return 0;
}

static int enroll(const Certificates__Claims *claims, const char *digest, struct peer *peer,
                  struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    if (db_query(database, "SELECT * FROM join_node($1, $2, $3, $4, $5, $6)",
                 DB_ARGS(claims->id, DB_INT(claims->expires_unix_ms), claims->reusable ? "t" : "f",
                         claims->node, peer->node, digest),
                 &rows, err) < 0)
        return error_wrap(err, "record the join");
    const char *reason = db_text(rows, 0, "refusal");
    const char *words = reason;
    for (size_t i = 0; reason && i < ARRAY_LEN(refusals); i++)
        if (text_equal(reason, refusals[i].reason))
            words = refusals[i].words;
    if (reason)
        return error_reason(err, ERR_FORBIDDEN, reason, "%s", words);
    peer->enrolled_unix_ms = db_int(rows, 0, "enrolled");
    return 0;
}

static int admit(struct rpc_exchange *exchange, const Certificates__JoinRequest *request,
                 struct error *err)
{
    AUTO_KEYSET struct keyset ca = {0};
    AUTO_MESSAGE Certificates__Claims *claims = NULL;
    AUTO(node_keys_free) struct node_keys keys = {0};
    if (read_ca(&ca, err) < 0 || join_token_read(request->token, &ca, &claims, err) < 0 ||
        peer_check_node_name(request->node, err) < 0 || read_keys(request, &keys, err) < 0)
        return error_failure(err->code);
    struct peer peer = {0};
    text_copy(peer.node, sizeof(peer.node), request->node);
    int result = enroll(claims, keys.digest, &peer, err);

    char *chains[NODE_ROLE_COUNT] = {0};
    for (size_t i = 0; i < NODE_ROLE_COUNT && result == 0; i++) {
        struct buf chain = {0};
        peer.role = node_roles[i];
        result = ca_issue(&ca, &peer, keys.keys[i], settings.tls_lifetime_s, &chain, err);
        chains[i] = buf_take(&chain);
    }
    if (result == 0) {
        Certificates__Joined reply = CERTIFICATES__JOINED__INIT;
        reply.chains = chains;
        reply.n_chains = NODE_ROLE_COUNT;
        reply.roots = ca.roots_pem.data;
        rpc_reply(exchange, &reply);
        log_info("a node has joined", LOG_TEXT("node", peer.node),
                 LOG_TEXT("token_id", claims->id));
    }
    for (size_t i = 0; i < NODE_ROLE_COUNT; i++)
        free(chains[i]);
    return result;
}

static int join(struct rpc_exchange *exchange, const void *request, struct error *err)
{
    int result = admit(exchange, request, err);
    metric_add(&joins, 1, result == 0 ? "ok" : *err->reason ? err->reason : error_name(result));
    return result;
}

/* The key stays the same, so the reply is of use only to whoever has it. */
static int renew(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Certificates__RenewRequest *request = message;
    if (strlen(request->chain) > CHAIN_MAX_BYTES)
        return error_set(err, ERR_TOO_LARGE, "a chain may have %zu bytes", CHAIN_MAX_BYTES);
    AUTO_KEYSET struct keyset ca = {0};
    AUTO_CERTIFICATES STACK_OF(X509) *chain = NULL;
    struct peer peer;
    if (read_ca(&ca, err) < 0 || pem_read_certificates(request->chain, &chain, err) < 0 ||
        keyset_identify(chain, ca.roots, &peer, err) < 0 || members_check(&peer, err) < 0)
        return error_failure(err->code);

    const struct peer *caller = rpc_caller(exchange);
    X509 *certificate = sk_X509_value(chain, 0);
    if (caller->role != ROLE_UNCHECKED && !peer_is_same(caller, &peer))
        return error_set(err, ERR_FORBIDDEN, "a service may renew only its own certificate");
    if (!keyset_is_ours(certificate) || peer.role == ROLE_OPERATOR)
        return error_set(err, ERR_FORBIDDEN, "this certificate is for its issuer to renew");

    AUTO_BUF struct buf next = {0};
    if (ca_is_due(&ca, certificate) && ca_issue(&ca, &peer, X509_get0_pubkey(certificate),
                                                settings.tls_lifetime_s, &next, err) < 0)
        return error_failure(err->code);
    Certificates__Renewal reply = CERTIFICATES__RENEWAL__INIT;
    reply.chain = (char *)buf_text(&next);
    reply.roots = ca.roots_pem.data;
    return rpc_reply(exchange, &reply);
}

static int revoke_token(UNUSED struct rpc_exchange *exchange, const void *message,
                        struct error *err)
{
    const Certificates__RevokeRequest *request = message;
    AUTO_KEYSET struct keyset ca = {0};
    AUTO_MESSAGE Certificates__Claims *claims = NULL;
    if (read_ca(&ca, err) < 0 || join_token_read(request->token, &ca, &claims, err) < 0 ||
        db_query(database, "SELECT revoke_join_token($1, $2)",
                 DB_ARGS(claims->id, DB_INT(claims->expires_unix_ms)), NULL, err) < 0)
        return error_failure(err->code);
    return 0;
}

int enrollment_prepare(struct error *err)
{
    if (!*settings.cluster_ca_dir)
        return 0;
    if (!*settings.tls_dir)
        return error_set(err, ERR_INVALID, "SPACE_CLUSTER_CA_DIR needs SPACE_TLS_DIR");
    certificates_take_dir(settings.cluster_ca_dir);
    return 0;
}

int enrollment_start(struct db *db, struct error *err)
{
    database = db;
    AUTO_KEYSET struct keyset ca = {0};
    return *settings.cluster_ca_dir ? read_ca(&ca, err) : 0;
}

void enrollment_serve(struct rpc_server *server)
{
    static const struct rpc_method methods[] = {
        {.name = "Join", .handle = join},
        {.name = "Renew", .handle = renew},
        {.name = "RevokeToken", .handle = revoke_token},
        {0},
    };
    rpc_server_add(server, &certificates__issuer__descriptor, methods);
}

int enrollment_sweep(struct error *err)
{
    int result = db_query(database, "SELECT sweep_node_certificates()", DB_NO_ARGS, NULL, err);
    return MIN(result, 0);
}
