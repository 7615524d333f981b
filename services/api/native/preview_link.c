#include "native/preview_link.h"

#include "base/address.h"
#include "base/text.h"

#include <string.h>
#include <strings.h>

static bool is_domain(const char *name, size_t max_length)
{
    /* A last label that is a number makes an address, which has no subdomains. */
    const char *last = strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
    return text_is_made_of(name, TEXT_LOWER TEXT_DIGITS "-.", max_length) && *name != '.' &&
           !strstr(name, "..") && last[strspn(last, TEXT_DIGITS)] != '\0';
}

int preview_base_parse(const char *url, const char *data_plane_address, struct preview_base *ret,
                       struct error *err)
{
    struct preview_base base = {.scheme = "http", .domain = "localhost"};
    struct address address;
    uint64_t port = 0;
    if (!*url && address_parse(data_plane_address, &address, err) == 0 && !*address.path)
        port = address.port;
    if (*url) {
        AUTO_FREE char *copy = text_lower(xstrdup(url));
        char *text = text_trim(copy);
        if (*text && text[strlen(text) - 1] == '/')
            text[strlen(text) - 1] = '\0';
        base.scheme = text_after(text, "https://") ? "https" : "http";
        char *rest = (char *)(text_after(text, "https://") ?: text_after(text, "http://"));
        const char *domain = strsep(&rest, ":");
        if (!domain || !is_domain(domain, sizeof(base.domain) - 1) ||
            (rest && (!text_to_u64(rest, UINT16_MAX, &port) || port == 0)))
            return error_set(err, ERR_INVALID,
                             "it must be http:// or https://, a domain name and perhaps a port, "
                             "such as https://preview.example.test");
        text_copy(base.domain, sizeof(base.domain), domain);
    }
    if (port != 0 && port != (text_equal(base.scheme, "https") ? 443 : 80))
        text_format(base.port, sizeof(base.port), ":%u", (unsigned)port);
    *ret = base;
    return 0;
}

char *preview_link_origin(const struct preview_base *base, const char *label)
{
    return xasprintf("%s://%s.%s%s", base->scheme, label, base->domain, base->port);
}

bool preview_link_label(const struct preview_base *base, const char *host,
                        char label[PREVIEW_LABEL_LENGTH + 1])
{
    if (strspn(host, TEXT_HEX "ABCDEF") != PREVIEW_LABEL_LENGTH ||
        host[PREVIEW_LABEL_LENGTH] != '.')
        return false;
    const char *rest = host + PREVIEW_LABEL_LENGTH + 1;
    if (strncasecmp(rest, base->domain, strlen(base->domain)) != 0)
        return false;
    rest += strlen(base->domain);
    if (*rest && (*rest != ':' || !text_is_made_of(rest + 1, TEXT_DIGITS, 5)))
        return false;
    text_format(label, PREVIEW_LABEL_LENGTH + 1, "%.*s", PREVIEW_LABEL_LENGTH, host);
    text_lower(label);
    return true;
}

char *preview_link_split(const char *target, char **token)
{
    *token = NULL;
    AUTO_FREE char *copy = xstrdup(target);
    char *rest = copy;
    AUTO_BUF struct buf kept = {0};
    buf_puts(&kept, strsep(&rest, "?"));
    const char *separator = "?";
    for (const char *pair; (pair = strsep(&rest, "&"));) {
        const char *value = text_after(pair, PREVIEW_TOKEN_PARAMETER "=");
        if (value) {
            free(*token);
            *token = xstrdup(value);
        } else {
            buf_printf(&kept, "%s%s", separator, pair);
            separator = "&";
        }
    }
    return buf_take(&kept);
}
