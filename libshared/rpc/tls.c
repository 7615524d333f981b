/* gRPC checks a chain when a connection is made, and connections last for months. So each call's
 * certificate is checked again here, against the roots and the time of that call; the verdicts are
 * kept until the roots change. */
#include "rpc/tls.h"

#include "base/text.h"
#include "rpc/internal.h"

#include <pthread.h>
#include <search.h>
#include <string.h>

#define KNOWN_MAX 16384

struct known {
    char *pem;
    struct peer peer;
};

/* gRPC's threads read `current` and `generation` under the mutex; the loop's alone writes them. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct keyset current;
static unsigned generation;
static struct peer self = {.role = ROLE_UNCHECKED};
static void *known_callers;
static size_t known_count;

static int compare_known(const void *a, const void *b)
{
    return strcmp(((const struct known *)a)->pem, ((const struct known *)b)->pem);
}

static void known_free(void *entry)
{
    free(((struct known *)entry)->pem);
    free(entry);
}

static void forget_callers(void)
{
    tdestroy(take(&known_callers), known_free);
    known_count = 0;
}

static void replace(struct keyset *keyset, unsigned next_generation)
{
    pthread_mutex_lock(&mutex);
    keyset_free(&current);
    current = *keyset;
    generation = next_generation;
    pthread_mutex_unlock(&mutex);
    *keyset = (struct keyset){0};
    forget_callers();
}

int rpc_tls_use(struct keyset *keyset, enum peer_role role, struct error *err)
{
    struct peer peer;
    if (keyset_identify(keyset->chain, keyset->roots, &peer, err) < 0)
        return error_wrap(err, KEYSET_CHAIN);
    if (peer.role != role || (generation > 0 && !peer_is_same(&peer, &self))) {
        char name[PEER_NAME_SIZE];
        peer_format(&peer, name);
        return error_set(err, ERR_INVALID, KEYSET_CHAIN " is for %s, which this %s is not", name,
                         peer_role_name(role));
    }
    self = peer;
    replace(keyset, generation + 1);
    return 0;
}

void rpc_tls_use_roots(const char *roots_pem)
{
    struct keyset keyset = {0};
    buf_puts(&keyset.roots_pem, roots_pem);
    self = (struct peer){.role = ROLE_ANONYMOUS};
    replace(&keyset, generation + 1);
}

void rpc_tls_end(void)
{
    self = (struct peer){.role = ROLE_UNCHECKED};
    replace(&(struct keyset){0}, 0);
}

const struct keyset *rpc_tls_keyset(void)
{
    return generation > 0 ? &current : NULL;
}

unsigned rpc_tls_generation(void)
{
    return generation;
}

const struct peer *rpc_self(void)
{
    return &self;
}

/* On one of gRPC's threads, once the chain has been verified. Anything but 0 refuses. */
static int check_server(UNUSED const char *name, const char *pem, void *revoked_unix_ms)
{
    struct error ignored;
    AUTO_CERTIFICATES STACK_OF(X509) *chain = NULL;
    return pem_read_certificates(pem, &chain, &ignored) < 0 ||
           keyset_enrolled_unix_ms(sk_X509_value(chain, 0)) <= (intptr_t)revoked_unix_ms;
}

grpc_channel_credentials *rpc_tls_for_channel(int64_t revoked_unix_ms)
{
    /* The time is passed as the pointer itself, which so needs no owner. */
    _Static_assert(sizeof(intptr_t) >= sizeof(revoked_unix_ms), "no room");
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    grpc_ssl_verify_peer_options check = {check_server, (void *)(intptr_t)revoked_unix_ms, NULL};
    grpc_ssl_pem_key_cert_pair pair = {current.key_pem.data, current.chain_pem.data};
    return grpc_ssl_credentials_create_ex(buf_text(&current.roots_pem), current.key ? &pair : NULL,
                                          revoked_unix_ms ? &check : NULL, NULL);
}

/* On one of gRPC's threads, before each handshake. */
static grpc_ssl_certificate_config_reload_status
fetch_config(void *arg, grpc_ssl_server_certificate_config **config)
{
    unsigned *served = arg;
    pthread_mutex_lock(&mutex);
    bool changed = *served != generation;
    if (changed) {
        grpc_ssl_pem_key_cert_pair pair = {current.key_pem.data, current.chain_pem.data};
        *config = grpc_ssl_server_certificate_config_create(current.roots_pem.data, &pair, 1);
        *served = generation;
    }
    pthread_mutex_unlock(&mutex);
    return changed ? GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW
                   : GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
}

/* A client may come with no certificate, to join or to check health. */
grpc_server_credentials *rpc_tls_for_server(unsigned *served)
{
    return grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(
            GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY, fetch_config, served));
}

static void append_property(struct buf *out, const grpc_auth_context *context, const char *name)
{
    grpc_auth_property_iterator all = grpc_auth_context_find_properties_by_name(context, name);
    const grpc_auth_property *property = grpc_auth_property_iterator_next(&all);
    if (property)
        buf_append(out, property->value, property->value_length);
}

int rpc_tls_identify(grpc_call *call, struct peer *ret, struct error *err)
{
    AUTO_BUF struct buf pem = {0};
    grpc_auth_context *context = grpc_call_auth_context(call);
    append_property(&pem, context, GRPC_X509_PEM_CERT_PROPERTY_NAME);
    if (pem.length > 0)
        append_property(&pem, context, GRPC_X509_PEM_CERT_CHAIN_PROPERTY_NAME);
    grpc_auth_context_release(context);
    if (pem.length == 0) {
        *ret = (struct peer){.role = ROLE_ANONYMOUS};
        return 0;
    }

    struct known **found = tfind(&(struct known){.pem = pem.data}, &known_callers, compare_known);
    if (found && clock_unix_ms() < (*found)->peer.expires_unix_ms) {
        *ret = (*found)->peer;
        return 0;
    }
    AUTO_CERTIFICATES STACK_OF(X509) *chain = NULL;
    if (pem_read_certificates(pem.data, &chain, err) < 0 ||
        keyset_identify(chain, current.roots, ret, err) < 0)
        return error_failure(err->code);

    if (found || known_count == KNOWN_MAX)
        forget_callers();
    struct known *entry = xmalloc(sizeof(*entry));
    *entry = (struct known){buf_take(&pem), *ret};
    if (!tsearch(entry, &known_callers, compare_known))
        abort();
    known_count++;
    return 0;
}
