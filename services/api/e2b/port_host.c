#include "e2b/port_host.h"

#include "base/text.h"
#include "crypto/base64.h"
#include "e2b/path.h"
#include "policy/host.h"
#include "settings/settings.h"

#include <string.h>

/* From this release of Python's `e2b` on, its interpreter client heeds E2B_SANDBOX_URL. */
#define OLD_CLIENT_PREFIX "e2b-python-sdk/2."
#define OLD_CLIENT_BELOW 45

static char domain[PORT_HOST_SIZE];
static char login_domain[PORT_HOST_SIZE]; /* empty unless the default domain is served with TLS */
static char login_host[32];

int port_host_configure(struct error *err)
{
    if (*settings.e2b_domain) {
        char name[NAME_SIZE];
        if (sandbox_domain_parse(settings.e2b_domain, name, err) < 0)
            return error_wrap(err, "SPACE_E2B_DOMAIN");
        text_format(domain, sizeof(domain), "%s%s", name, strchrnul(settings.e2b_domain, ':'));
        return 0;
    }
    const char *address =
        *settings.api_tls_address ? settings.api_tls_address : settings.api_address;
    const char *port = text_after(address, "unix:") ? "" : strrchr(address, ':');
    text_format(domain, sizeof(domain), LOCAL_SANDBOX_DOMAIN "%s", port);
    if (*settings.api_tls_address) {
        text_format(login_host, sizeof(login_host), "localhost%s", port);
        text_format(login_domain, sizeof(login_domain), LOCAL_SANDBOX_DOMAIN "@%s", login_host);
    }
    return 0;
}

static bool is_old_client(const struct http_exchange *exchange)
{
    const char *minor = text_after(http_header(exchange, "user-agent") ?: "", OLD_CLIENT_PREFIX);
    return minor && strtoul(minor, NULL, 10) < OLD_CLIENT_BELOW;
}

static bool is_named(const char *template, const char *name)
{
    const char *rest = text_after(template, name);
    return rest && strchr(":@", *rest);
}

const char *port_host_domain(const struct http_exchange *exchange, const char *template)
{
    /* Any other template may have been built on the interpreter's. */
    bool may_interpret = !is_named(template, "base") && !is_named(template, "seed");
    return *login_domain && may_interpret && is_old_client(exchange) ? login_domain : domain;
}

bool port_host_from_login(const char *authorization, char name[PORT_HOST_SIZE])
{
    const char *encoded = text_after(authorization ?: "", "Basic ");
    AUTO_BUF struct buf login = {0};
    if (!encoded || !base64_decode(&login, encoded, strlen(encoded)))
        return false;
    const char *text = buf_text(&login);
    int port;
    char id[UUID_SIZE];
    return e2b_host_parse(text, &port, id) &&
           text_equal(strchr(text, '.'), "." LOCAL_SANDBOX_DOMAIN ":") &&
           text_format(name, PORT_HOST_SIZE, "%.*s", (int)strlen(text) - 1, text);
}

bool port_host_unwrap(struct http_exchange *exchange, char storage[PORT_HOST_SIZE])
{
    if (!*login_domain || !text_equal(http_header(exchange, "host") ?: "", login_host))
        return true;
    char name[PORT_HOST_SIZE];
    const char *target = http_request_head(exchange)->target;
    if (!port_host_from_login(http_header(exchange, "authorization"), name) || *target != '/') {
        if (!text_equal(http_header(exchange, "sec-fetch-dest") ?: "", "document"))
            return true;
        /* A browser sends a URL's login only when it is asked to. */
        http_add_header(exchange, "WWW-Authenticate", "Basic realm=\"sandbox\"");
        http_respond(exchange, 401, NULL, NULL, 0);
        return false;
    }
    text_format(storage, PORT_HOST_SIZE, "%s%s", name, strchrnul(login_host, ':'));
    if (!http_header(exchange, "sec-fetch-site")) {
        http_override_header(exchange, "host", storage);
        http_override_header(exchange, "authorization", NULL);
        return true;
    }
    AUTO_FREE char *url = xasprintf("https://%s%s", storage, target);
    http_add_header(exchange, "Location", url);
    http_add_header(exchange, "Cache-Control", "no-store");
    http_respond(exchange, 307, NULL, NULL, 0);
    return false;
}
