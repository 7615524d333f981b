/* The page behind a link is the guest's, and as hostile as the guest. So a browser is sent on from
 * the URL with the token before any of that page loads, and the cookie is hidden from its scripts.
 */
#include "native/preview_site.h"

#include "base/log.h"
#include "base/text.h"
#include "dialect/proxy.h"
#include "metrics/metrics.h"
#include "settings/settings.h"

#include <inttypes.h>
#include <string.h>

#define REASON_GONE REASON_STATUS(410)

METRIC_COUNTER(visits, "space_api_preview_requests_total", "Requests to preview links, by result.",
               "result");

static struct preview_base base;

int preview_site_configure(struct error *err)
{
    if (preview_base_parse(settings.preview_url, settings.data_plane_address, &base, err) < 0)
        return error_wrap(err, "SPACE_PREVIEW_URL");
    return 0;
}

const struct preview_base *preview_site_base(void)
{
    return &base;
}

bool preview_site_owns(const struct http_exchange *exchange)
{
    char label[PREVIEW_LABEL_LENGTH + 1];
    return preview_link_label(&base, http_header(exchange, "host") ?: "", label);
}

static bool header_is(const struct http_exchange *exchange, const char *name, const char *value)
{
    return text_equal(http_header(exchange, name) ?: "", value);
}

static bool is_navigation(const struct http_exchange *exchange)
{
    return header_is(exchange, "sec-fetch-mode", "navigate") ||
           strstr(http_header(exchange, "accept") ?: "", "text/html");
}

/* Sets the cookie that the token stands for. */
static bool takes_token(const PGresult *found, const char *token, char cookie[SECRET_SIZE])
{
    token = text_after(token ?: "", PREVIEW_TOKEN_PREFIX);
    if (!token || !digest_is_valid(token))
        return false;
    preview_cookie_for(token, cookie);
    return preview_takes_cookie(found, cookie);
}

/* Another link's scripts may have planted cookies of our name beside the real one. */
static bool has_cookie(const PGresult *found, const struct http_head *head)
{
    bool is_valid = false;
    for (size_t i = 0; i < head->field_count; i++) {
        const char *rest = strcasecmp(head->fields[i].name, "cookie") ? "" : head->fields[i].value;
        for (char *cookie; !is_valid && (cookie = proxy_next_cookie(&rest)); free(cookie))
            is_valid = preview_takes_cookie(found, cookie);
    }
    return is_valid;
}

/* To SameSite, the links under one domain are all one site. */
static bool is_from_elsewhere(const struct http_exchange *exchange)
{
    const char *origin = http_header(exchange, "origin");
    if (header_is(exchange, "sec-fetch-site", "same-origin"))
        return false;
    /* A script can set Accept, but not these. */
    if (!origin)
        return http_header(exchange, "sec-fetch-site") &&
               !header_is(exchange, "sec-fetch-mode", "navigate");
    AUTO_FREE char *own = xasprintf("%s://%s", base.scheme, http_header(exchange, "host"));
    return strcasecmp(origin, own) != 0;
}

static int check_cookie(struct http_exchange *exchange, const PGresult *found, struct error *err)
{
    if (!has_cookie(found, http_request_head(exchange)))
        return error_set(err, ERR_UNAUTHORIZED,
                         "this preview is private: open the whole link, with its token");
    if (is_from_elsewhere(exchange))
        return error_set(err, ERR_FORBIDDEN, "a private preview serves no other site's pages");
    return 0;
}

static void add_own_headers(struct http_exchange *exchange)
{
    http_add_header(exchange, "Cache-Control", "no-store");
    http_add_header(exchange, "Referrer-Policy", "no-referrer");
    http_add_header(exchange, "X-Content-Type-Options", "nosniff");
}

/* `cookie` may be NULL. The host is spelled out, so that a path such as "//a" leads nowhere else.
 */
static void send_on(struct http_exchange *exchange, const char *target, const char *cookie,
                    int64_t lifetime_s)
{
    bool is_secure = text_equal(base.scheme, "https");
    if (cookie) {
        AUTO_FREE char *header =
            xasprintf("%s=%s; Path=/; Max-Age=%" PRId64 "; HttpOnly; SameSite=Lax%s",
                      is_secure ? PREVIEW_SECURE_COOKIE : PREVIEW_COOKIE, cookie, lifetime_s,
                      is_secure ? "; Secure" : "");
        http_add_header(exchange, "Set-Cookie", header);
    }
    AUTO_FREE char *url =
        xasprintf("%s://%s%s", base.scheme, http_header(exchange, "host"), target);
    http_add_header(exchange, "Location", url);
    add_own_headers(exchange);
    http_respond(exchange, 303, NULL, NULL, 0);
}

static int check_link(const struct preview *preview, struct error *err)
{
    if (text_equal(preview->state, "revoked"))
        return error_reason(err, ERR_FORBIDDEN, REASON_GONE, "this preview link has been revoked");
    if (text_equal(preview->state, "expired"))
        return error_reason(err, ERR_FORBIDDEN, REASON_GONE, "this preview link has expired");
    if (preview->is_public && !settings.preview_public)
        return error_set(err, ERR_FORBIDDEN, "the operator has turned public preview links off");
    return 0;
}

static int pass_on(struct http_exchange *exchange, const PGresult *found, const char *target,
                   struct error *err)
{
    struct preview preview = preview_at(found, 0);
    if (proxy_holds_token(target))
        return error_set(err, ERR_INVALID, "a token in the URL must be the parameter `%s`",
                         PREVIEW_TOKEN_PARAMETER);
    if (!preview.is_public && http_header(exchange, "service-worker"))
        return error_set(
            err, ERR_FORBIDDEN,
            "a private preview cannot have a service worker, which would see the token "
            "when the link is next opened");
    AUTO_TUNNEL struct tunnel *tunnel = NULL;
    if (preview_connect(found, &tunnel, err) < 0)
        return error_failure(err->code);
    struct proxy_terms terms = {
        .target = target,
        .scheme = base.scheme,
        .host = http_header(exchange, "host"),
        .prefix = "",
        .peer = http_peer(exchange),
        .host_header = preview.host_header,
        .is_private = !preview.is_public,
    };
    return proxy_exchange(exchange, tunnel, &terms, err);
}

static int serve(struct http_exchange *exchange, const char **result, struct error *err)
{
    const char *raw_target = http_request_head(exchange)->target;
    char label[PREVIEW_LABEL_LENGTH + 1] = "";
    if (*raw_target != '/' || !preview_link_label(&base, http_header(exchange, "host"), label))
        return error_set(err, ERR_INVALID, "the request's target must be a path");
    AUTO_ROWS PGresult *found = NULL;
    if (preview_find(label, &found, err) < 0)
        return error_failure(err->code);
    struct preview preview = preview_at(found, 0);
    if (check_link(&preview, err) < 0)
        return error_failure(err->code);

    AUTO_FREE char *token = NULL;
    AUTO_FREE char *target = preview_link_split(raw_target, &token);
    char cookie[SECRET_SIZE];
    bool has_token =
        takes_token(found, token ?: http_header(exchange, "x-space-preview-token"), cookie);
    if (!preview.is_public && !has_token && check_cookie(exchange, found, err) < 0)
        return error_failure(err->code);
    if (!token || !is_navigation(exchange))
        return pass_on(exchange, found, target, err);
    *result = "opened";
    send_on(exchange, target, has_token ? cookie : NULL, preview_seconds_left(found));
    return 0;
}

/* Returns the result for the metric. */
static const char *refuse(struct http_exchange *exchange, const struct error *err)
{
    struct fault fault = fault_from(err, PLANE_DATA);
    if (fault.status == 500)
        log_error("a request to a preview link failed", LOG_ERROR(err));
    /* The server may be starting, or the sandbox waking: a browser then tries again by itself. */
    if (fault.retryable || text_equal(err->reason, REASON_PORT_UNREACHABLE)) {
        http_add_header(exchange, "Retry-After", "2");
        if (text_equal(http_method(exchange), "GET"))
            http_add_header(exchange, "Refresh", "2");
    }
    http_add_header(exchange, "X-Space-Error", fault.code);
    add_own_headers(exchange);
    AUTO_FREE char *text = xasprintf("Spaceport: %s.\n", fault.message);
    http_respond(exchange, fault.status, "text/plain; charset=utf-8", text, strlen(text));
    return fault.status < 500 ? "refused" : "failed";
}

void preview_site_handle(struct http_exchange *exchange, void *arg)
{
    const struct listener *listener = arg;
    const char *result = "served";
    struct error err;
    int r = *listener->phase == PHASE_STARTING
                ? error_set(&err, ERR_UNAVAILABLE, "the api is starting")
                : serve(exchange, &result, &err);
    if (r < 0)
        result = refuse(exchange, &err);
    metric_add(&visits, 1, result);
}
