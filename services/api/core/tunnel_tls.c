#include "core/tunnel_tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#define RECORD_SIZE KIB(16)

struct tunnel_tls {
    struct channel *channel;
    SSL *ssl;
    struct lock sending; /* keeps the records in order */
};

void tunnel_tls_free(struct tunnel_tls *tls)
{
    if (tls)
        SSL_free(tls->ssl);
    free(tls);
}

static int tls_error(struct error *err)
{
    const char *cause = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return error_set(err, ERR_PROTOCOL, "TLS with the server in the sandbox: %s",
                     cause ?: "it hung up");
}

static int send_records(struct tunnel_tls *tls, int64_t deadline, struct error *err)
{
    int r = lock_acquire(&tls->sending, deadline);
    if (r < 0)
        return wait_error(err, r, "write to the sandbox");
    char bytes[RECORD_SIZE];
    for (int count; r == 0 && (count = BIO_read(SSL_get_wbio(tls->ssl), bytes, sizeof(bytes))) > 0;)
        r = channel_write(tls->channel, bytes, (size_t)count, deadline, err);
    lock_release(&tls->sending);
    return r;
}

/* Returns 0 at the channel's end. A writer that is under way sends what is pending, so the reader
 * never waits for it. */
static ssize_t receive_records(struct tunnel_tls *tls, int64_t deadline, struct error *err)
{
    if (!tls->sending.held && send_records(tls, deadline, err) < 0)
        return error_failure(err->code);
    char bytes[RECORD_SIZE];
    ssize_t count = channel_read(tls->channel, bytes, sizeof(bytes), deadline, err);
    if (count > 0 && BIO_write(SSL_get_rbio(tls->ssl), bytes, (int)count) != count)
        abort();
    return count;
}

static int shake_hands(struct tunnel_tls *tls, int64_t deadline, struct error *err)
{
    for (;;) {
        ERR_clear_error();
        int r = SSL_connect(tls->ssl);
        if (r == 1)
            return 0;
        if (SSL_get_error(tls->ssl, r) != SSL_ERROR_WANT_READ)
            return tls_error(err);
        ssize_t count = receive_records(tls, deadline, err);
        if (count == ERR_TIMEOUT)
            return error_set(err, ERR_PROTOCOL, "the server in the sandbox does not answer in TLS");
        if (count <= 0)
            return count == ERR_CANCELED ? ERR_CANCELED : tls_error(err);
    }
}

int tunnel_tls_start(struct channel *channel, const char *server_name, int64_t deadline,
                     struct tunnel_tls **ret, struct error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *ssl = context ? SSL_new(context) : NULL;
    BIO *in = BIO_new(BIO_s_mem()), *out = BIO_new(BIO_s_mem());
    if (!ssl || !in || !out)
        abort();
    SSL_CTX_free(context);
    SSL_set_bio(ssl, in, out);
    SSL_set_options(ssl, SSL_OP_NO_RENEGOTIATION);
    SSL_set_tlsext_host_name(ssl, server_name);

    struct tunnel_tls *tls = xcalloc(1, sizeof(*tls));
    *tls = (struct tunnel_tls){.channel = channel, .ssl = ssl};
    int r = shake_hands(tls, deadline, err);
    if (r < 0)
        tunnel_tls_free(tls);
    else
        *ret = tls;
    return r;
}

ssize_t tunnel_tls_read(struct tunnel_tls *tls, struct buf *out, struct error *err)
{
    for (;;) {
        ERR_clear_error();
        int count = SSL_read(tls->ssl, buf_reserve(out, RECORD_SIZE), RECORD_SIZE);
        if (count > 0) {
            buf_commit(out, (size_t)count);
            return count;
        }
        int why = SSL_get_error(tls->ssl, count);
        if (why != SSL_ERROR_WANT_READ)
            return why == SSL_ERROR_ZERO_RETURN ? 0 : tls_error(err);
        /* Many servers hang up without a last alert. */
        ssize_t received = receive_records(tls, NO_DEADLINE, err);
        if (received <= 0)
            return received;
    }
}

int tunnel_tls_write(struct tunnel_tls *tls, const void *data, size_t length, struct error *err)
{
    size_t written;
    ERR_clear_error();
    if (length > 0 && !SSL_write_ex(tls->ssl, data, length, &written))
        return tls_error(err);
    return send_records(tls, NO_DEADLINE, err);
}
