#include "queue/redis_tls.h"

#include "base/address.h"
#include "base/mem.h"
#include "crypto/x509.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

/* Reading the system's roots is too slow for every retry. */
#define ROOTS_KEPT_MS 10000

static int get_context(const char *ca_file, SSL_CTX **ret, struct error *err)
{
    static SSL_CTX *kept;
    static int64_t kept_until;
    if (clock_ms() >= kept_until) {
        SSL_CTX *context = SSL_CTX_new(TLS_client_method());
        if (!context)
            abort();
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
        /* The protocol's own framing shows a reply that was cut short. */
        SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
        if ((*ca_file ? SSL_CTX_load_verify_file(context, ca_file)
                      : SSL_CTX_set_default_verify_paths(context)) != 1) {
            SSL_CTX_free(context);
            return x509_error(err, ERR_INVALID, "SPACE_REDIS_CA_FILE: cannot read certificates");
        }
        SSL_CTX_free(kept);
        kept = context;
        kept_until = deadline_in(ROOTS_KEPT_MS);
    }
    *ret = kept;
    return 0;
}

/* After a call that did not succeed: 0 once it is worth repeating. */
static int await(SSL *ssl, int returned, int64_t deadline, struct error *err)
{
    int why = SSL_get_error(ssl, returned);
    if (why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE) {
        int events = why == SSL_ERROR_WANT_READ ? WAIT_READ : WAIT_WRITE;
        int result = coro_wait_fd(SSL_get_fd(ssl), events, deadline);
        ERR_clear_error();
        return result < 0 ? wait_error(err, result, "TLS") : 0;
    }
    long verdict = SSL_get_verify_result(ssl);
    if (verdict == X509_V_OK)
        return x509_error(err, ERR_CLOSED, "the TLS connection has ended");
    ERR_clear_error();
    return error_set(err, ERR_UNAVAILABLE, "the server's certificate is not trusted: %s",
                     X509_verify_cert_error_string(verdict));
}

static void ssl_free(SSL **ssl)
{
    SSL_free(*ssl);
}

int redis_tls_start(int fd, const char *address, const char *ca_file, SSL **ret, int64_t deadline,
                    struct error *err)
{
    struct address parsed;
    SSL_CTX *context = NULL;
    if (address_parse(address, &parsed, err) < 0 || get_context(ca_file, &context, err) < 0)
        return error_failure(err->code);
    if (parsed.path[0])
        return error_set(err, ERR_INVALID, "SPACE_REDIS_TLS needs HOST:PORT, and no unix socket");

    AUTO(ssl_free) SSL *ssl = SSL_new(context);
    if (!ssl || !SSL_set_fd(ssl, fd))
        abort();
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), parsed.host) &&
        (!SSL_set1_host(ssl, parsed.host) || !SSL_set_tlsext_host_name(ssl, parsed.host)))
        return x509_error(err, ERR_INVALID, "name the server");
    ERR_clear_error();
    for (int returned; (returned = SSL_connect(ssl)) != 1;)
        if (await(ssl, returned, deadline, err) < 0)
            return error_failure(err->code);
    *ret = take(&ssl);
    return 0;
}

ssize_t redis_tls_read(SSL *ssl, void *data, size_t size, int64_t deadline, struct error *err)
{
    /* A reader that always finds bytes would never wait, and so never learn of it. */
    if (coro_is_canceled())
        return wait_error(err, ERR_CANCELED, "TLS");
    size_t count;
    ERR_clear_error();
    while (!SSL_read_ex(ssl, data, size, &count))
        if (await(ssl, 0, deadline, err) < 0)
            return error_failure(err->code);
    return (ssize_t)count;
}

int redis_tls_write(SSL *ssl, const void *data, size_t length, int64_t deadline, struct error *err)
{
    size_t count;
    ERR_clear_error();
    while (!SSL_write_ex(ssl, data, length, &count))
        if (await(ssl, 0, deadline, err) < 0)
            return error_failure(err->code);
    return 0;
}
