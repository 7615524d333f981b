/* OpenSSL works on the non-blocking socket itself. It reads no further than the record that it
 * needs, so the socket's readiness still tells of all but the rest of that record. The handshake
 * takes place within the first reads, under their deadline. */
#include "http/tls.h"

#include "crypto/pem.h"
#include "http/connection.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define RECORD_SIZE KIB(16)

struct version {
    ino_t inode;
    off_t size;
    struct timespec changed;
};

struct http_tls {
    SSL_CTX *context; /* each connection has a reference of its own */
    char *paths[2];
    struct version versions[2];
};

static int choose_protocol(UNUSED SSL *ssl, const uint8_t **out, uint8_t *out_length,
                           const uint8_t *offered, unsigned length, UNUSED void *arg)
{
    static const uint8_t ours[] = "\x08http/1.1";
    int r =
        SSL_select_next_proto((uint8_t **)out, out_length, ours, sizeof(ours) - 1, offered, length);
    return r == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

static int load_error(struct error *err, const char *path, const char *wanted)
{
    unsigned long first = ERR_peek_error();
    const char *cause =
        ERR_SYSTEM_ERROR(first) ? strerror(ERR_GET_REASON(first)) : ERR_reason_error_string(first);
    ERR_clear_error();
    return error_set(err, ERR_INVALID, "%s: expected %s: %s", path, wanted,
                     cause ?: "it is not one");
}

static int new_context(const char *certificate_path, const char *key_path, SSL_CTX **ret,
                       struct error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context)
        abort();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
    /* HTTP's own framing shows a request that was cut short. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    /* With none, OpenSSL would ask the terminal for a passphrase. */
    SSL_CTX_set_default_passwd_cb_userdata(context, "");

    int r = 0;
    ERR_clear_error();
    if (SSL_CTX_use_certificate_chain_file(context, certificate_path) != 1)
        r = load_error(err, certificate_path, "a certificate in PEM");
    else if (SSL_CTX_use_PrivateKey_file(context, key_path, SSL_FILETYPE_PEM) != 1 ||
             SSL_CTX_check_private_key(context) != 1)
        r = load_error(err, key_path, "the certificate's key in PEM, with no passphrase");
    if (r < 0) {
        SSL_CTX_free(context);
        return r;
    }
    *ret = context;
    return 0;
}

int http_tls_refresh(struct http_tls *tls, struct error *err)
{
    struct version versions[2] = {0};
    for (size_t i = 0; i < ARRAY_LEN(versions); i++) {
        struct stat file;
        if (stat(tls->paths[i], &file) == 0)
            versions[i] = (struct version){file.st_ino, file.st_size, file.st_mtim};
        /* One that only root could read is in use until a restart. */
        else if (errno == EACCES)
            versions[i] = tls->versions[i];
    }
    if (tls->context && memcmp(versions, tls->versions, sizeof(versions)) == 0)
        return 0;
    SSL_CTX *context = NULL;
    if (new_context(tls->paths[0], tls->paths[1], &context, err) < 0)
        return error_failure(err->code);
    SSL_CTX_free(tls->context);
    tls->context = context;
    memcpy(tls->versions, versions, sizeof(versions));
    return 1;
}

int http_tls_load(const char *certificate_path, const char *key_path, struct http_tls **ret,
                  struct error *err)
{
    struct http_tls *tls = xmalloc(sizeof(*tls));
    *tls = (struct http_tls){.paths = {xstrdup(certificate_path), xstrdup(key_path)}};
    if (http_tls_refresh(tls, err) < 0) {
        http_tls_free(tls);
        return error_failure(err->code);
    }
    *ret = tls;
    return 0;
}

int64_t http_tls_expiry_unix_ms(const struct http_tls *tls)
{
    return pem_time_unix_ms(X509_get0_notAfter(SSL_CTX_get0_certificate(tls->context)));
}

void http_tls_free(struct http_tls *tls)
{
    if (!tls)
        return;
    SSL_CTX_free(tls->context);
    free(tls->paths[0]);
    free(tls->paths[1]);
    free(tls);
}

void tls_begin(struct connection *connection, const struct http_tls *tls)
{
    connection->ssl = SSL_new(tls->context);
    if (!connection->ssl || !SSL_set_fd(connection->ssl, connection->fd))
        abort();
    SSL_set_accept_state(connection->ssl);
}

void tls_say_goodbye(struct connection *connection)
{
    if (connection->ssl && !connection->broken && SSL_is_init_finished(connection->ssl) &&
        !(SSL_get_shutdown(connection->ssl) & SSL_SENT_SHUTDOWN))
        SSL_shutdown(connection->ssl);
    ERR_clear_error();
}

void tls_end(struct connection *connection)
{
    tls_say_goodbye(connection);
    SSL_free(take(&connection->ssl));
}

/* Gives an SSL call's failure the form of a system call's. */
static ssize_t fail_like_socket(struct connection *connection, int why)
{
    bool must_wait = why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE;
    ERR_clear_error();
    connection->broken |= !must_wait;
    errno = must_wait ? EAGAIN : ECONNRESET;
    return -1;
}

ssize_t connection_receive(struct connection *connection, void *data, size_t size)
{
    if (!connection->ssl)
        return read(connection->fd, data, size);
    size_t count;
    ERR_clear_error();
    int why = SSL_get_error(connection->ssl, SSL_read_ex(connection->ssl, data, size, &count));
    connection->read_needs_room = why == SSL_ERROR_WANT_WRITE;
    if (why == SSL_ERROR_NONE || why == SSL_ERROR_ZERO_RETURN)
        return why == SSL_ERROR_NONE ? (ssize_t)count : 0;
    return fail_like_socket(connection, why);
}

ssize_t connection_send(struct connection *connection, const struct iovec *pieces, size_t count)
{
    if (!connection->ssl) {
        struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = count};
        return sendmsg(connection->fd, &message, MSG_NOSIGNAL);
    }
    /* Shared by all connections, since nothing here yields. A retry gathers the same bytes. */
    static char record[RECORD_SIZE];
    size_t length = 0, sent;
    for (size_t i = 0; i < count; i++) {
        size_t part = MIN(pieces[i].iov_len, sizeof(record) - length);
        if (part > 0)
            memcpy(record + length, pieces[i].iov_base, part);
        length += part;
    }
    ERR_clear_error();
    int why = SSL_get_error(connection->ssl, SSL_write_ex(connection->ssl, record, length, &sent));
    return why == SSL_ERROR_NONE ? (ssize_t)sent : fail_like_socket(connection, why);
}

int connection_wait(struct connection *connection, int also, int64_t deadline)
{
    if (connection->ssl && SSL_pending(connection->ssl) > 0) {
        coro_yield();
        return coro_is_canceled() ? ERR_CANCELED : 0;
    }
    return coro_wait_fd(connection->fd,
                        also | (connection->read_needs_room ? WAIT_WRITE : WAIT_READ), deadline);
}
