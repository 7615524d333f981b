/* What the holder of the CA's directory can do with no cluster running.
 *
 * During a rotation the directory also has next.crt and next.key, from `add` until `use`, and
 * previous.crt, from `use` until `drop`. Each step can be repeated after a crash. */
#include "base/clock.h"
#include "base/fs.h"
#include "base/secret.h"
#include "base/text.h"
#include "cluster/ca.h"
#include "cluster/token.h"
#include "command.h"
#include "files.h"
#include "verbs/print.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define DEFAULT_LIFE_S (365L * DAY_S)
#define DEFAULT_TOKEN_LIFE_MS (3600L * 1000)
#define NEXT_CERTIFICATE "next.crt"
#define NEXT_KEY "next.key"
#define PREVIOUS_CERTIFICATE "previous.crt"

static bool has(int dir_fd, const char *name)
{
    return faccessat(dir_fd, name, F_OK, 0) == 0;
}

/* Returns the descriptor, which keeps other commands from changing the CA. */
static int lock_ca(const char *dir, struct error *err)
{
    AUTO_CLOSE int dir_fd = files_open_dir(dir, NULL, "broker", err);
    if (dir_fd >= 0 && flock(dir_fd, LOCK_EX) < 0)
        return error_errno(err, errno, "lock %s", dir);
    return take_fd(&dir_fd);
}

static int load_ca(const char *dir, struct keyset *ca, struct error *err)
{
    int result = ca_load(dir, ca, err);
    return result == ERR_NOT_FOUND ? error_wrap(err, "no CA; `spaceport cluster init` makes one")
                                   : result;
}

static int issue(const struct request *request, const struct keyset *ca, enum peer_role role,
                 struct error *err)
{
    struct peer peer = {.role = role, .enrolled_unix_ms = clock_unix_ms()};
    text_copy(peer.node, sizeof(peer.node), request->node);
    char name[PEER_NAME_SIZE];
    peer_format(&peer, name);

    AUTO_KEYSET struct keyset found = {0};
    if (!request->force && files_have_keyset(request->out, &peer, &found) &&
        !ca_is_due(ca, found.certificate)) {
        print_notice("%s/%s already has %s", request->out, peer_role_name(role), name);
        if (text_equal(found.roots_pem.data, ca->roots_pem.data))
            return 0;
        return files_write_keyset(request->out, role, found.chain_pem.data, found.key,
                                  ca->roots_pem.data, err);
    }

    AUTO(x509_key_free) EVP_PKEY *key = ca_new_key();
    AUTO_BUF struct buf chain = {0};
    int64_t life_s = request->ttl_ms ? (request->ttl_ms + 999) / 1000 : DEFAULT_LIFE_S;
    if (ca_issue(ca, &peer, key, life_s, &chain, err) < 0 ||
        files_write_keyset(request->out, role, chain.data, key, ca->roots_pem.data, err) < 0)
        return error_failure(err->code);
    print_notice("%s/%s now has %s", request->out, peer_role_name(role), name);
    return 0;
}

int command_init(const struct request *request, struct error *err)
{
    AUTO_CLOSE int dir_fd = lock_ca(request->ca, err);
    if (dir_fd < 0)
        return dir_fd;
    AUTO_KEYSET struct keyset ca = {0};
    if (has(dir_fd, KEYSET_CHAIN) || has(dir_fd, KEYSET_KEY)) {
        if (ca_load(request->ca, &ca, err) < 0)
            return error_failure(err->code);
    } else {
        if (ca_generate(&ca, err) < 0 ||
            files_write(dir_fd, KEYSET_ROOTS, ca.roots_pem.data, err) < 0 ||
            files_write(dir_fd, KEYSET_KEY, ca.key_pem.data, err) < 0 ||
            files_write(dir_fd, KEYSET_CHAIN, ca.chain_pem.data, err) < 0)
            return error_wrap(err, "%s", request->ca);
        print_notice("made a CA in %s; only the broker needs it", request->ca);
    }
    return issue(request, &ca, ROLE_API, err)
               ?: issue(request, &ca, ROLE_SCHEDULER, err) ?: issue(request, &ca, ROLE_BROKER, err);
}

int command_issue(const struct request *request, struct error *err)
{
    enum peer_role role = ROLE_VM_MANAGER;
    if (*request->operand ? !peer_role_parse(request->operand, &role) : !*request->node)
        return error_set(err, ERR_INVALID,
                         "give --node NAME, or one of api, scheduler, broker and operator");
    if (peer_role_is_on_node(role) != (*request->node != '\0'))
        return error_set(err, ERR_INVALID, "%s %s --node", request->operand,
                         *request->node ? "takes no" : "needs");
    AUTO_KEYSET struct keyset ca = {0};
    if (load_ca(request->ca, &ca, err) < 0)
        return error_failure(err->code);
    if (*request->operand)
        return issue(request, &ca, role, err);
    int result = 0;
    for (size_t i = 0; i < NODE_ROLE_COUNT && result == 0; i++)
        result = issue(request, &ca, node_roles[i], err);
    return result;
}

int command_token(const struct request *request, struct error *err)
{
    AUTO_KEYSET struct keyset ca = {0};
    AUTO_BUF struct buf token = {0};
    if (load_ca(request->ca, &ca, err) < 0 ||
        join_token_make(&ca, request->ttl_ms ?: DEFAULT_TOKEN_LIFE_MS, request->reusable,
                        request->node, &token, err) < 0)
        return error_failure(err->code);
    puts(token.data);
    return 0;
}

static int read_text(int dir_fd, const char *name, struct buf *out, struct error *err)
{
    return fs_read(dir_fd, name, MIB(1), out, err);
}

static int remove_file(int dir_fd, const char *name, struct error *err)
{
    if (unlinkat(dir_fd, name, 0) < 0 && errno != ENOENT)
        return error_errno(err, errno, "remove %s", name);
    return 0;
}

/* Rewrites ca.crt with the certificate in the named file, or without it. */
static int change_roots(int dir_fd, const char *name, bool trusted, struct error *err)
{
    AUTO_BUF struct buf roots_pem = {0}, one_pem = {0}, changed = {0};
    AUTO_CERTIFICATES STACK_OF(X509) *roots = NULL, *one = NULL;
    if (read_text(dir_fd, KEYSET_ROOTS, &roots_pem, err) < 0 ||
        read_text(dir_fd, name, &one_pem, err) < 0 ||
        pem_read_certificates(buf_text(&roots_pem), &roots, err) < 0 ||
        pem_read_certificates(buf_text(&one_pem), &one, err) < 0)
        return error_failure(err->code);
    for (int i = 0; i < sk_X509_num(roots); i++)
        if (X509_cmp(sk_X509_value(roots, i), sk_X509_value(one, 0)) != 0)
            pem_write_certificate(&changed, sk_X509_value(roots, i));
    if (trusted)
        pem_write_certificate(&changed, sk_X509_value(one, 0));
    if (changed.length == 0)
        return error_set(err, ERR_PRECONDITION, "no root would be left");
    return files_write(dir_fd, KEYSET_ROOTS, changed.data, err);
}

static int add_ca(const char *dir, int dir_fd, struct error *err)
{
    AUTO_KEYSET struct keyset now = {0}, next = {0};
    if (has(dir_fd, PREVIOUS_CERTIFICATE))
        return error_set(err, ERR_PRECONDITION, "finish the last rotation first, with `drop`");
    if (load_ca(dir, &now, err) < 0)
        return error_failure(err->code);
    if (X509_self_signed(now.certificate, 1) != 1)
        return error_set(err, ERR_PRECONDITION,
                         "this CA is under another, which is where to get its successor");
    if (!has(dir_fd, NEXT_CERTIFICATE) &&
        (ca_generate(&next, err) < 0 || files_write(dir_fd, NEXT_KEY, next.key_pem.data, err) < 0 ||
         files_write(dir_fd, NEXT_CERTIFICATE, next.chain_pem.data, err) < 0))
        return error_failure(err->code);
    if (change_roots(dir_fd, NEXT_CERTIFICATE, true, err) < 0)
        return error_failure(err->code);
    print_notice("a new CA is in " KEYSET_ROOTS ". Once every service has that file, run `use`");
    return 0;
}

static int use_ca(int dir_fd, struct error *err)
{
    if (!has(dir_fd, NEXT_CERTIFICATE))
        return error_set(err, ERR_PRECONDITION, "no new CA is waiting: `add` comes first");
    AUTO_BUF struct buf previous = {0}, certificate = {0};
    AUTO_SECRET struct buf key = {0};
    if (!has(dir_fd, PREVIOUS_CERTIFICATE) &&
        (read_text(dir_fd, KEYSET_CHAIN, &previous, err) < 0 ||
         files_write(dir_fd, PREVIOUS_CERTIFICATE, buf_text(&previous), err) < 0))
        return error_failure(err->code);
    if (change_roots(dir_fd, NEXT_CERTIFICATE, true, err) < 0 ||
        read_text(dir_fd, NEXT_CERTIFICATE, &certificate, err) < 0 ||
        read_text(dir_fd, NEXT_KEY, &key, err) < 0 ||
        files_write(dir_fd, KEYSET_KEY, buf_text(&key), err) < 0 ||
        files_write(dir_fd, KEYSET_CHAIN, buf_text(&certificate), err) < 0 ||
        remove_file(dir_fd, NEXT_CERTIFICATE, err) < 0 || remove_file(dir_fd, NEXT_KEY, err) < 0)
        return error_failure(err->code);
    print_notice("the new CA signs from now on. Once every service has renewed, run `drop`");
    return 0;
}

static int drop_ca(int dir_fd, struct error *err)
{
    if (!has(dir_fd, PREVIOUS_CERTIFICATE) || has(dir_fd, NEXT_CERTIFICATE))
        return error_set(err, ERR_PRECONDITION, "no old CA is left to drop: `use` comes first");
    if (change_roots(dir_fd, PREVIOUS_CERTIFICATE, false, err) < 0 ||
        remove_file(dir_fd, PREVIOUS_CERTIFICATE, err) < 0)
        return error_failure(err->code);
    print_notice("the old CA, its certificates and its join tokens are no longer trusted");
    return 0;
}

int command_rotate_ca(const struct request *request, struct error *err)
{
    bool adds = text_equal(request->operand, "add"), uses = text_equal(request->operand, "use");
    if (!adds && !uses && !text_equal(request->operand, "drop"))
        return error_set(err, ERR_INVALID, "expected a step: add, use or drop");
    if (access(request->ca, F_OK) < 0)
        return error_errno(err, errno, "%s", request->ca);
    AUTO_CLOSE int dir_fd = lock_ca(request->ca, err);
    if (dir_fd < 0)
        return dir_fd;
    if (adds)
        return add_ca(request->ca, dir_fd, err);
    return uses ? use_ca(dir_fd, err) : drop_ca(dir_fd, err);
}
