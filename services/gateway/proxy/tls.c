#include "proxy/tls.h"

#include "metrics/metrics.h"
#include "proxy/leaves.h"
#include "proxy/tickets.h"
#include "settings/settings.h"

#include <errno.h>
#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <unistd.h>

METRIC_COUNTER(handshakes, "space_proxy_origin_handshakes_total",
               "TLS handshakes with origins: full, resumed or failed.", "kind");

static SSL_CTX *towards_guests, *towards_origins;

static SSL_CTX *context_new(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context)
        abort();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* No session is resumed, but for those of proxy/tickets.h. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, WIRE_BYTES);
    /* The fastest first. */
    SSL_CTX_set_ciphersuites(
        context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    return context;
}

struct choice {
    const unsigned char *protocol;
    unsigned length;
};

static int choose_protocol(SSL *tls, const unsigned char **ret, unsigned char *ret_length,
                           UNUSED const unsigned char *offers, UNUSED unsigned offers_length,
                           UNUSED void *arg)
{
    const struct choice *choice = SSL_get_app_data(tls);
    if (!choice || choice->length == 0)
        return SSL_TLSEXT_ERR_NOACK;
    *ret = choice->protocol;
    *ret_length = (unsigned char)choice->length;
    return SSL_TLSEXT_ERR_OK;
}

int tls_load(struct error *err)
{
    towards_guests = context_new(TLS_server_method());
    SSL_CTX_set_alpn_select_cb(towards_guests, choose_protocol, NULL);

    towards_origins = context_new(TLS_client_method());
    SSL_CTX_set_verify(towards_origins, SSL_VERIFY_PEER, NULL);
    X509_VERIFY_PARAM_set_hostflags(SSL_CTX_get0_param(towards_origins),
                                    X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                        X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    SSL_CTX_set_default_verify_paths(towards_origins);
    tickets_enable(towards_origins);

    const char *path = settings.gateway_ca_file;
    int result = 0;
    if (*path && access(path, R_OK) < 0)
        result = error_errno(err, errno, "SPACE_GATEWAY_CA_FILE: read %s", path);
    else if (*path && !SSL_CTX_load_verify_file(towards_origins, path))
        result = error_set(err, ERR_INVALID,
                           "SPACE_GATEWAY_CA_FILE: %s is not a list of certificates in PEM", path);
    ERR_clear_error();
    if (result < 0)
        tls_unload();
    return result;
}

void tls_unload(void)
{
    SSL_CTX_free(take(&towards_guests));
    SSL_CTX_free(take(&towards_origins));
}

static SSL *connection_new(SSL_CTX *context)
{
    SSL *tls = SSL_new(context);
    if (!tls)
        abort();
    return tls;
}

static int shake(struct session *session, struct wire *wire, int64_t deadline, struct error *err)
{
    for (;;) {
        int result = wire_shake(wire, err);
        if (result != 0)
            return MIN(result, 0);
        result = session_wait(session, deadline);
        if (result < 0)
            return wait_error(err, result, "wait for the peer");
    }
}

static void offer_ticket(const struct session *session, const char *name)
{
    struct tickets *tickets = flow_tickets(session->flow, name);
    struct sockaddr_storage peer;
    socklen_t length = sizeof(peer);
    char address[NI_MAXHOST];
    if (!tickets || getpeername(session->origin.fd, (struct sockaddr *)&peer, &length) < 0 ||
        getnameinfo((struct sockaddr *)&peer, length, address, sizeof(address), NULL, 0,
                    NI_NUMERICHOST) != 0)
        return;
    AUTO_FREE char *destination = xasprintf("%s %u %s", name, session->flow->port, address);
    tickets_offer(tickets, session->origin.tls, destination);
}

int tls_connect(struct session *session, const struct hello *hello, struct refusal *refusal)
{
    SSL *tls = connection_new(towards_origins);
    SSL_set_connect_state(tls);
    wire_secure(&session->origin, tls);
    if (!SSL_set_tlsext_host_name(tls, hello->name) ||
        !X509_VERIFY_PARAM_set1_host(SSL_get0_param(tls), hello->name, 0) ||
        SSL_set_alpn_protos(tls, hello->alpn, (unsigned)hello->alpn_length) != 0)
        abort();
    offer_ticket(session, hello->name);

    struct error err;
    int result = shake(session, &session->origin, session_handshake_deadline(), &err);
    tickets_settle(tls);
    metric_add(&handshakes, 1,
               result < 0                ? "failed"
               : SSL_session_reused(tls) ? "resumed"
                                         : "full");
    long problem = SSL_get_verify_result(tls);
    if (problem != X509_V_OK)
        return refuse(refusal, 502, "origin_unverified", "the certificate of %s is not trusted: %s",
                      hello->name, X509_verify_cert_error_string(problem));
    if (result == 0)
        return 0;
    refuse(refusal, result == ERR_TIMEOUT ? 504 : 502, "origin_unreachable",
           "the TLS handshake with %s failed: %s", hello->name, err.message);
    refusal->by_origin = true;
    return ERR_FORBIDDEN;
}

static struct choice choose(const struct session *session, const struct hello *hello)
{
    struct choice choice = {0};
    if (!session->doom.status) {
        SSL_get0_alpn_selected(session->origin.tls, &choice.protocol, &choice.length);
        return choice;
    }
    /* With no origin, any protocol that can carry the explanation. */
    const char *own = hello_offers(hello, "http/1.1") ? "http/1.1" : "h2";
    if (hello_offers(hello, own))
        choice = (struct choice){(const unsigned char *)own, (unsigned)strlen(own)};
    return choice;
}

int tls_accept(struct session *session, const struct hello *hello, struct refusal *refusal)
{
    int64_t deadline = session_handshake_deadline();
    SSL *tls = connection_new(towards_guests);
    struct error err;
    if (leaves_apply(tls, session->flow, hello->name, deadline, &err) < 0) {
        SSL_free(tls);
        return refuse(refusal, 503,
                      err.code == ERR_LIMIT ? "too_many_certificates" : "no_certificate", "%s",
                      err.message);
    }
    struct choice choice = choose(session, hello);
    SSL_set_app_data(tls, &choice);
    SSL_set_accept_state(tls);
    wire_secure(&session->guest, tls);
    int result = shake(session, &session->guest, deadline, &err);
    SSL_set_app_data(tls, NULL);
    if (result == 0)
        return 0;
    if (result == ERR_TIMEOUT)
        return refuse(refusal, 408, "handshake_timeout", "the TLS handshake took too long");
    return refuse(refusal, 400, "handshake_failed",
                  "the guest's TLS handshake failed: %s. A client that does not trust the "
                  "gateway's CA needs an exemption",
                  err.message);
}

bool tls_speaks(const struct wire *wire, const char *protocol)
{
    struct choice choice = {0};
    SSL_get0_alpn_selected(wire->tls, &choice.protocol, &choice.length);
    return choice.length == strlen(protocol) && !memcmp(choice.protocol, protocol, choice.length);
}

void tls_refuse(struct session *session, const struct refusal *refusal)
{
    if (session->guest.tls)
        return;
    uint8_t description = refusal->status == 400  ? SSL_AD_DECODE_ERROR
                          : refusal->status < 500 ? SSL_AD_ACCESS_DENIED
                                                  : SSL_AD_INTERNAL_ERROR;
    const uint8_t alert[] = {SSL3_RT_ALERT, 3, 3, 0, 2, SSL3_AL_FATAL, description};
    wire_send(&session->guest, alert, sizeof(alert));
}
