/* spaceport-api: the public HTTP API, on two listeners, each of which may have a twin in TLS. It
 * listens from the start, so that a database that is away shows as 503 rather than as a refused
 * connection. */
#include "base/log.h"
#include "base/text.h"
#include "core/core.h"
#include "core/password.h"
#include "e2b/e2b.h"
#include "e2b/port_host.h"
#include "http/tls.h"
#include "native/native.h"
#include "native/preview_site.h"
#include "service/certificates.h"
#include "service/service.h"

#include <string.h>
#include <sys/resource.h>

#define DRAIN_MS 3000
#define CERTIFICATE_PERIOD_MS 1000
#define SPARE_DESCRIPTORS 512

static char *admin_password;
static struct http_tls *tls;

static void forget_admin_password(void)
{
    if (admin_password)
        explicit_bzero(admin_password, strlen(admin_password));
    free(take(&admin_password));
}

/* Streams cannot be displaced, so there are always more connections than streams. */
static size_t connections_per_listener(void)
{
    return (size_t)(settings.api_max_streams + settings.api_max_connections);
}

static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    size_t listeners = 2 + !!*settings.api_tls_address + !!*settings.data_plane_tls_address;
    /* A stream that is watched for its end costs a second descriptor. */
    rlim_t needed = listeners * connections_per_listener() + (size_t)settings.api_max_streams +
                    SPARE_DESCRIPTORS;
    struct rlimit enough = {MAX(limit.rlim_cur, needed), MAX(limit.rlim_max, needed)};
    if (setrlimit(RLIMIT_NOFILE, &enough) == 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    log_warn("RLIMIT_NOFILE is too low for SPACE_API_MAX_STREAMS and SPACE_API_MAX_CONNECTIONS",
             LOG_INT("limit", limit.rlim_max), LOG_INT("needed", needed));
}

/* While the process may still read the key. */
static int load_certificate(struct error *err)
{
    if (!*settings.api_tls_address && !*settings.data_plane_tls_address)
        return 0;
    if (!*settings.api_tls_cert_file || !*settings.api_tls_key_file)
        return error_set(
            err, ERR_INVALID, "%s needs SPACE_API_TLS_CERT_FILE and SPACE_API_TLS_KEY_FILE",
            *settings.api_tls_address ? "SPACE_API_TLS_ADDRESS" : "SPACE_DATA_PLANE_TLS_ADDRESS");
    if (http_tls_load(settings.api_tls_cert_file, settings.api_tls_key_file, &tls, err) < 0)
        return error_wrap(err, "SPACE_API_TLS_CERT_FILE and SPACE_API_TLS_KEY_FILE");
    return 0;
}

static void follow_certificate(UNUSED void *arg)
{
    /* One failure may be an issuer between its two files. */
    unsigned failures = 0;
    do {
        struct error err;
        int r = http_tls_refresh(tls, &err);
        failures = r < 0 ? failures + 1 : 0;
        if (failures % 600 == 2)
            log_error("keeping the listeners' certificate, since its files are not valid",
                      LOG_ERROR(&err));
        if (r > 0)
            log_info("the listeners have a new certificate");
        certificates_note_expiry("public", http_tls_expiry_unix_ms(tls));
    } while (coro_sleep(CERTIFICATE_PERIOD_MS) == 0);
}

static int prepare(struct error *err)
{
    if (settings.default_vcpus > settings.max_vcpus)
        return error_set(err, ERR_INVALID, "SPACE_DEFAULT_VCPUS is above SPACE_MAX_VCPUS");
    if (settings.default_memory_mib > settings.max_memory_mib)
        return error_set(err, ERR_INVALID,
                         "SPACE_DEFAULT_MEMORY_MIB is above SPACE_MAX_MEMORY_MIB");
    if (preview_site_configure(err) < 0 || port_host_configure(err) < 0 ||
        load_certificate(err) < 0)
        return error_failure(err->code);
    raise_descriptor_limit();
    if (password_from_file(settings.admin_password_file, &admin_password, err) < 0)
        return error_wrap(err, "SPACE_ADMIN_PASSWORD_FILE");
    return 0;
}

typedef void site(struct http_exchange *exchange, void *listener);

static site *site_for(const struct http_exchange *exchange, const struct listener *listener)
{
    if (listener->plane == PLANE_DATA)
        return preview_site_owns(exchange) ? preview_site_handle : native_handle;
    return e2b_owns(exchange) ? e2b_handle : native_handle;
}

/* Only there may a URL's user part name a port's host. */
static bool is_secure_management(const struct http_exchange *exchange,
                                 const struct listener *listener)
{
    return listener->plane == PLANE_MANAGEMENT && http_is_secure(exchange);
}

static void handle(struct http_exchange *exchange, void *listener)
{
    char host[PORT_HOST_SIZE];
    if (!is_secure_management(exchange, listener) || port_host_unwrap(exchange, host))
        site_for(exchange, listener)(exchange, listener);
}

/* What a target means is for the server in the guest to say. E2B's dialect decodes its own. */
static bool is_proxied(const struct http_exchange *exchange, void *listener)
{
    const char *rest = text_after(http_request_head(exchange)->target, "/v1/sessions/");
    char host[PORT_HOST_SIZE];
    return site_for(exchange, listener) != native_handle ||
           (is_secure_management(exchange, listener) &&
            port_host_from_login(http_header(exchange, "authorization"), host)) ||
           (rest && text_after(strchrnul(rest, '/'), "/proxy"));
}

static int listen_on(const char *address, const struct http_tls *certificate,
                     struct listener *listener, struct http_server **ret, struct error *err)
{
    struct http_options options = {
        .handle = handle,
        .is_opaque = is_proxied,
        .refuse = native_refuse,
        .arg = listener,
        .tls = certificate,
        .max_connections = connections_per_listener(),
        .read_timeout_ms = settings.api_read_timeout_s * 1000,
        .write_timeout_ms = settings.api_write_timeout_s * 1000,
    };
    return http_server_start_with(address, &options, ret, err);
}

static int run(struct error *err)
{
    enum phase phase = PHASE_STARTING;
    struct listener management = {PLANE_MANAGEMENT, &phase}, data = {PLANE_DATA, &phase};
    struct http_server *management_server = NULL, *data_server = NULL, *tls_server = NULL;
    struct http_server *data_tls_server = NULL;
    struct coro *follower = tls ? coro_start(follow_certificate, NULL) : NULL;
    int r = core_open(err);
    if (r == 0)
        r = listen_on(settings.api_address, NULL, &management, &management_server, err);
    if (r == 0)
        r = listen_on(settings.data_plane_address, NULL, &data, &data_server, err);
    if (r == 0 && *settings.data_plane_tls_address)
        r = listen_on(settings.data_plane_tls_address, tls, &data, &data_tls_server, err);
    if (r == 0 && *settings.api_tls_address)
        r = listen_on(settings.api_tls_address, tls, &management, &tls_server, err);
    if (r == 0)
        r = core_start(admin_password, err);
    forget_admin_password();

    if (r == 0) {
        phase = PHASE_SERVING;
        log_info("serving", LOG_TEXT("address", settings.api_address),
                 LOG_TEXT("data_plane_address", settings.data_plane_address));
        service_wait();
        phase = PHASE_DRAINING;
        bool was_shielded = coro_shield(true);
        int64_t deadline = deadline_in(DRAIN_MS);
        http_server_drain(management_server, deadline);
        if (tls_server)
            http_server_drain(tls_server, deadline);
        coro_shield(was_shielded);
    }
    http_server_stop(management_server);
    http_server_stop(data_server);
    http_server_stop(tls_server);
    http_server_stop(data_tls_server);
    coro_stop(follower);
    http_tls_free(take(&tls));
    core_close();
    return r;
}

int main(int argc, char **argv)
{
    static const struct service service = {
        .name = "api",
        .summary = "Serves Spaceport's public HTTP API.",
        .settings = FOR_API,
        .prepare = prepare,
        .run = run,
    };
    return service_main(&service, argc, argv);
}
