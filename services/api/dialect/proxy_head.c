#include "dialect/proxy_head.h"

#include "base/id.h"
#include "base/text.h"
#include "http/hop.h"

#include <string.h>
#include <strings.h>

#define BLANKS " \t"

bool proxy_host_is_valid(const char *host)
{
    return text_is_made_of(host, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-._:[]", HOST_HEADER_MAX);
}

bool proxy_holds_token(const char *text)
{
    static const char *const prefixes[] = {ATTACH_TOKEN_PREFIX, PREVIEW_TOKEN_PREFIX, "e2b_"};
    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++)
        for (const char *at = text; (at = strstr(at, prefixes[i]));) {
            at += strlen(prefixes[i]);
            if (strspn(at, TEXT_HEX) >= DIGEST_SIZE - 1)
                return true;
        }
    return false;
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcasecmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

/* The next item of a list, without its leading blanks, which the caller frees; or NULL. */
static char *next_item(const char **rest, const char *separator)
{
    while (**rest && (**rest == *separator || strchr(BLANKS, **rest)))
        ++*rest;
    size_t length = strcspn(*rest, separator);
    *rest += length;
    return length > 0 ? xstrndup(*rest - length, length) : NULL;
}

/* The list without some of its items, or NULL if none is left. */
static char *list_without(const char *list, const char *separator, bool (*is_dropped)(const char *))
{
    AUTO_BUF struct buf kept = {0};
    for (char *item; (item = next_item(&list, separator)); free(item)) {
        if (is_dropped(item))
            continue;
        if (kept.length > 0)
            buf_printf(&kept, "%s ", separator);
        buf_puts(&kept, item);
    }
    return kept.length > 0 ? buf_take(&kept) : NULL;
}

/* What follows the '=' if the pair has this name, else NULL. */
static const char *value_of(const char *pair, const char *name)
{
    if (!starts_with(pair, name))
        return NULL;
    pair += strlen(name) + strspn(pair + strlen(name), BLANKS);
    return *pair == '=' ? pair + 1 : NULL;
}

static const char *our_cookie_value(const char *pair)
{
    return value_of(pair, PREVIEW_COOKIE) ?: value_of(pair, PREVIEW_SECURE_COOKIE);
}

static bool is_our_cookie(const char *pair)
{
    return our_cookie_value(pair) || proxy_holds_token(pair);
}

static bool is_domain_attribute(const char *pair)
{
    return value_of(pair, "domain") != NULL;
}

char *proxy_offered_token(const char *protocols)
{
    for (char *item; (item = next_item(&protocols, ",")); free(item))
        if (text_after(item, ATTACH_TOKEN_PREFIX))
            return text_trim(item);
    return NULL;
}

char *proxy_next_cookie(const char **rest)
{
    for (;;) {
        AUTO_FREE char *pair = next_item(rest, ";");
        if (!pair || our_cookie_value(pair))
            return pair ? xstrdup(our_cookie_value(pair)) : NULL;
    }
}

/* What follows the origin if the URL is on it, else NULL. */
static const char *after_origin(const char *url, const char *scheme, const char *host)
{
    AUTO_FREE char *origin = xasprintf("%s://%s", scheme, host);
    if (!starts_with(url, origin))
        return NULL;
    url += strlen(origin);
    return !*url || strchr("/?#", *url) ? url : NULL;
}

static const char *server_scheme(const struct proxy_terms *terms)
{
    return terms->has_tls ? "https" : "http";
}

static char *request_value(const struct http_head *request, const struct http_field *field,
                           const struct proxy_terms *terms)
{
    static const char *const ours[] = {"host", "expect", "forwarded", "proxy-authorization", NULL};
    const char *name = field->name, *value = field->value;
    if (hop_ends_field(request, name) || is_among(name, ours) || starts_with(name, "x-space-") ||
        starts_with(name, "x-forwarded-") || proxy_holds_token(name) ||
        (terms->is_withheld && terms->is_withheld(field)))
        return NULL;
    if (strcasecmp(name, "cookie") == 0)
        return list_without(value, ";", is_our_cookie);
    if (strcasecmp(name, "sec-websocket-protocol") == 0)
        return list_without(value, ",", proxy_holds_token);
    if (proxy_holds_token(value))
        return NULL;

    /* Chrome refuses a debugger that has an origin, and its lists are rewritten as plain text. */
    if (terms->is_cdp && is_among(name, (const char *[]){"origin", "accept-encoding", NULL}))
        return NULL;
    /* Servers that check the Host compare these with it. */
    if (terms->host_header && is_among(name, (const char *[]){"origin", "referer", NULL})) {
        const char *rest = after_origin(value, terms->scheme, terms->host);
        if (rest)
            return xasprintf("%s://%s%s", server_scheme(terms), terms->host_header, rest);
    }
    return xstrdup(value);
}

void proxy_write_request(const struct http_head *request, const struct proxy_terms *terms,
                         struct buf *out)
{
    buf_printf(out, "%s %s HTTP/1.1\r\n", request->method, terms->target);
    hop_add_field(out, "Host", terms->host_header ?: terms->host);
    for (size_t i = 0; i < request->field_count; i++) {
        AUTO_FREE char *value = request_value(request, &request->fields[i], terms);
        if (value)
            hop_add_field(out, request->fields[i].name, value);
    }

    /* With a rewritten Host the server is to see no other, which it might check as well. */
    if (!terms->host_header || terms->tells_host) {
        hop_add_field(out, "X-Forwarded-Host", terms->host);
        hop_add_field(out, "X-Forwarded-Proto", terms->scheme);
    }
    if (*terms->peer)
        hop_add_field(out, "X-Forwarded-For", terms->peer);
    if (*terms->prefix)
        hop_add_field(out, "X-Forwarded-Prefix", terms->prefix);
    if (terms->added.value)
        hop_add_field(out, terms->added.name, terms->added.value);
    hop_add_framing(out, request);
    buf_puts(out, hop_wants_websocket(request) ? "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                                               : "Connection: close\r\n\r\n");
}

/* Without a Domain, a cookie stays with this link's host and is not sent to its siblings. */
static char *confine_cookie(const char *value)
{
    size_t length = strcspn(value, ";");
    if (our_cookie_value(value))
        return NULL;
    AUTO_FREE char *attributes = list_without(value + length, ";", is_domain_attribute);
    return xasprintf("%.*s%s%s", (int)length, value, attributes ? "; " : "", attributes ?: "");
}

static char *relocate(const char *url, const struct proxy_terms *terms)
{
    const char *rest = after_origin(url, server_scheme(terms), terms->host_header ?: terms->host);
    if (rest)
        return xasprintf("%s://%s%s%s", terms->scheme, terms->host,
                         text_after(rest, terms->prefix) ? "" : terms->prefix, rest);
    if (url[0] == '/' && url[1] != '/' && !text_after(url, terms->prefix))
        return xasprintf("%s%s", terms->prefix, url);
    return xstrdup(url);
}

char *proxy_reply_value(const struct http_head *reply, const struct http_field *field,
                        const struct proxy_terms *terms)
{
    /* The server writes the date. The rest would bind other hosts, or command a proxy in front. */
    static const char *const dropped[] = {
        "date", "alt-svc", "clear-site-data", "strict-transport-security", "x-sendfile", NULL};
    const char *name = field->name;
    if (hop_ends_field(reply, name) || is_among(name, dropped) || starts_with(name, "x-space-") ||
        (starts_with(name, "x-accel-") && strcasecmp(name, "x-accel-buffering") != 0))
        return NULL;
    if (strcasecmp(name, "set-cookie") == 0)
        return confine_cookie(field->value);
    if (strcasecmp(name, "location") == 0)
        return relocate(field->value, terms);
    return xstrdup(field->value);
}

void proxy_rewrite_cdp(const struct buf *body, const struct proxy_terms *terms, struct buf *out)
{
    AUTO_FREE char *direct = xasprintf("\"ws://%s/", terms->host_header);
    const char *rest = buf_text(body), *end = rest + body->length;
    for (const char *at; (at = memmem(rest, (size_t)(end - rest), direct, strlen(direct)));
         rest = at + strlen(direct)) {
        buf_append(out, rest, (size_t)(at - rest));
        buf_printf(out, "\"%s://%s%s/", text_equal(terms->scheme, "https") ? "wss" : "ws",
                   terms->host, terms->prefix);
    }
    buf_append(out, rest, (size_t)(end - rest));
}
