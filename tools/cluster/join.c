/* What the holder of a join token can do. The broker is checked against the token's roots before it
 * sees the token, and gets only the public halves of the keys. */
#include "base/fs.h"
#include "base/secret.h"
#include "base/text.h"
#include "cluster/ca.h"
#include "cluster/token.h"
#include "command.h"
#include "files.h"
#include "rpc/rpc.h"
#include "rpc/tls.h"
#include "settings/settings.h"
#include "verbs/print.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define CALL_TIMEOUT_MS 15000
#define RETRY_MS 1000

struct token {
    struct buf file, roots_pem;
    char *text; /* within `file` */
    Certificates__Claims *claims;
};

static void token_free(struct token *token)
{
    secret_free(&token->file);
    buf_free(&token->roots_pem);
    message_free(token->claims);
}

static bool is_given(const struct request *request)
{
    return *request->token_file || *settings.join_token;
}

static int read_token(const struct request *request, struct token *token, struct error *err)
{
    const char *path = text_equal(request->token_file, "-") ? "/dev/stdin" : request->token_file;
    if (!is_given(request))
        return error_set(err, ERR_INVALID, "give --token-file, or set SPACE_JOIN_TOKEN");
    buf_puts(&token->file, *path ? "" : settings.join_token);
    if (*path && fs_read(AT_FDCWD, path, JOIN_TOKEN_MAX_BYTES, &token->file, err) < 0)
        return error_failure(err->code);
    buf_puts(&token->file, "\n");
    token->text = text_trim(token->file.data);
    return join_token_read(token->text, NULL, &token->claims, err)
               ?: join_token_roots(token->claims, &token->roots_pem, err);
}

static int call_broker(const struct request *request, const struct token *token, const char *method,
                       const void *message, void *ret, struct error *err)
{
    rpc_init();
    rpc_tls_use_roots(token->roots_pem.data);
    struct rpc_channel *broker =
        rpc_channel_open(request->broker, &certificates__issuer__descriptor);
    int64_t deadline = deadline_in(request->wait_ms);
    int result;
    for (unsigned tries = 0;; tries++) {
        result = rpc_call(broker, method, message, ret, deadline_in(CALL_TIMEOUT_MS), err);
        if (!error_is_transient(result) || clock_ms() >= deadline)
            break;
        if (tries % 30 == 0)
            print_notice("waiting for the broker: %s", err->message);
        coro_sleep(RETRY_MS);
    }
    rpc_channel_close(broker);
    rpc_shutdown();
    if (error_is_transient(result))
        return error_wrap(err, "no broker of the token's cluster answers at %s", request->broker);
    return result;
}

/* Whether the directory has all of a node's certificates. A token of another CA is only remarked
 * on: it may be from before a rotation. */
static bool has_joined(const char *out, struct peer peer, const struct token *token)
{
    struct error ignored;
    AUTO_CERTIFICATES STACK_OF(X509) *pinned = NULL;
    if (token->claims)
        pem_read_certificates(token->roots_pem.data, &pinned, &ignored);
    for (size_t i = 0; i < NODE_ROLE_COUNT; i++) {
        AUTO_KEYSET struct keyset found = {0};
        peer.role = node_roles[i];
        if (!files_have_keyset(out, &peer, &found))
            return false;
        bool shares_a_root = !pinned;
        for (int a = 0; a < sk_X509_num(pinned); a++)
            for (int b = 0; b < sk_X509_num(found.roots); b++)
                shares_a_root |=
                    X509_cmp(sk_X509_value(pinned, a), sk_X509_value(found.roots, b)) == 0;
        if (!shares_a_root)
            print_notice("the token is not from the CA of %s/%s; --force joins with it", out,
                         peer_role_name(peer.role));
    }
    return true;
}

static int choose_name(const struct request *request, const struct token *token, struct peer *peer,
                       struct error *err)
{
    char host[256] = "";
    if (gethostname(host, sizeof(host) - 1) < 0)
        return error_errno(err, errno, "read the host's name");
    text_lower(host);
    const char *name = request->name;
    if (!*name)
        name = token->claims && *token->claims->node ? token->claims->node : host;
    if (peer_check_node_name(name, err) < 0)
        return error_wrap(err, "--name %s", name);
    text_copy(peer->node, sizeof(peer->node), name);
    return 0;
}

struct keys {
    EVP_PKEY *pairs[NODE_ROLE_COUNT];
    ProtobufCBinaryData public_halves[NODE_ROLE_COUNT];
};

static void keys_free(struct keys *keys)
{
    for (size_t i = 0; i < NODE_ROLE_COUNT; i++) {
        EVP_PKEY_free(keys->pairs[i]);
        OPENSSL_free(keys->public_halves[i].data);
    }
}

/* A token may be good only once, so a directory that cannot be written must show before its use. */
static int prepare(const char *out, struct keys *keys, struct error *err)
{
    for (size_t i = 0; i < NODE_ROLE_COUNT; i++) {
        const char *name = peer_role_name(node_roles[i]);
        AUTO_CLOSE int dir_fd = files_open_dir(out, name, name, err);
        if (dir_fd < 0)
            return dir_fd;
        if (faccessat(dir_fd, ".", W_OK, 0) < 0)
            return error_errno(err, errno, "write to %s/%s", out, name);
        keys->pairs[i] = ca_new_key();
        int length = i2d_PUBKEY(keys->pairs[i], &keys->public_halves[i].data);
        if (length <= 0)
            return x509_error(err, ERR_INTERNAL, "encode a key");
        keys->public_halves[i].len = length;
    }
    return 0;
}

int command_join(const struct request *request, struct error *err)
{
    AUTO(token_free) struct token token = {0};
    struct peer peer = {0};
    if ((is_given(request) && read_token(request, &token, err) < 0) ||
        choose_name(request, &token, &peer, err) < 0)
        return error_failure(err->code);
    if (!request->force && has_joined(request->out, peer, &token)) {
        print_notice("%s already has the certificates of node %s", request->out, peer.node);
        return 0;
    }

    AUTO(keys_free) struct keys keys = {0};
    if ((!token.claims && read_token(request, &token, err) < 0) ||
        prepare(request->out, &keys, err) < 0)
        return error_failure(err->code);
    Certificates__JoinRequest message = CERTIFICATES__JOIN_REQUEST__INIT;
    message.token = token.text;
    message.node = peer.node;
    message.public_keys = keys.public_halves;
    message.n_public_keys = NODE_ROLE_COUNT;
    AUTO_MESSAGE Certificates__Joined *joined = NULL;
    int result = call_broker(request, &token, "Join", &message, &joined, err);
    if (result < 0)
        return result;
    if (joined->n_chains != NODE_ROLE_COUNT)
        return error_set(err, ERR_PROTOCOL, "the broker sent %zu certificates", joined->n_chains);

    for (size_t i = 0; i < NODE_ROLE_COUNT; i++)
        if (files_write_keyset(request->out, node_roles[i], joined->chains[i], keys.pairs[i],
                               joined->roots, err) < 0)
            return error_failure(err->code);
    print_notice("joined as %s; start vm-manager, store and gateway with SPACE_TLS_DIR=%s",
                 peer.node, request->out);
    return 0;
}

int command_revoke_token(const struct request *request, struct error *err)
{
    AUTO(token_free) struct token token = {0};
    if (read_token(request, &token, err) < 0)
        return error_failure(err->code);
    Certificates__RevokeRequest message = CERTIFICATES__REVOKE_REQUEST__INIT;
    message.token = token.text;
    int result = call_broker(request, &token, "RevokeToken", &message, NULL, err);
    if (result == 0)
        print_notice("token %s is revoked; nodes that joined with it stay", token.claims->id);
    return result;
}
