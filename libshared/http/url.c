#include "http/url.h"

#include "base/mem.h"
#include "base/text.h"

#include <openssl/crypto.h>
#include <string.h>
#include <strings.h>

static int decode_in_place(char *text, bool is_path, struct error *err)
{
    char *out = text;
    for (const char *in = text; *in; in++) {
        if (*in != '%') {
            *out++ = (char)(*in == '+' && !is_path ? ' ' : *in);
            continue;
        }
        int high = OPENSSL_hexchar2int((unsigned char)in[1]);
        int low = high < 0 ? -1 : OPENSSL_hexchar2int((unsigned char)in[2]);
        if (low < 0)
            return error_set(err, ERR_INVALID, "the URL has a malformed percent escape");
        int byte = high * 16 + low;
        if (byte == 0 || (is_path && (byte == '/' || byte < ' ' || byte == 0x7f)))
            return error_set(err, ERR_INVALID, "the URL may not hold %%%02X there", byte);
        *out++ = (char)byte;
        in += 2;
    }
    *out = '\0';
    if (!text_is_utf8(text, (size_t)(out - text)))
        return error_set(err, ERR_INVALID, "the URL is not UTF-8");
    return 0;
}

static int parse_query(struct url *url, char *query, struct error *err)
{
    for (char *value; (value = strsep(&query, "&"));) {
        if (!*value)
            continue;
        if (url->param_count == URL_PARAMS_MAX)
            return error_set(err, ERR_INVALID, "the URL has more than %d query parameters",
                             URL_PARAMS_MAX);
        char *key = strsep(&value, "=");
        if (decode_in_place(key, false, err) < 0 ||
            (value && decode_in_place(value, false, err) < 0))
            return ERR_INVALID;
        url->params = xreallocarray(url->params, url->param_count + 1, sizeof(*url->params));
        url->params[url->param_count++] = (struct url_param){key, value ?: ""};
    }
    return 0;
}

int url_parse(const char *target, struct url *ret, struct error *err)
{
    for (const unsigned char *c = (const unsigned char *)target; *c; c++)
        if (*c <= ' ' || *c >= 0x7f || *c == '#')
            return error_set(err, ERR_INVALID, "byte 0x%02x must be escaped in a URL", *c);

    if (strncasecmp(target, "http://", 7) == 0 || strncasecmp(target, "https://", 8) == 0) {
        const char *authority = strchr(target, '/') + 2;
        target = authority + strcspn(authority, "/?");
    } else if (*target != '/') {
        return error_set(err, ERR_INVALID, "the request target is not a path");
    }

    struct url url = {.storage = xasprintf("%s%s", *target == '/' ? "" : "/", target)};
    char *query = url.storage;
    char *path = strsep(&query, "?");
    url.path = path;
    if (decode_in_place(path, true, err) < 0 || parse_query(&url, query, err) < 0) {
        url_free(&url);
        return ERR_INVALID;
    }
    *ret = url;
    return 0;
}

void url_free(struct url *url)
{
    free(url->params);
    free(url->storage);
    *url = (struct url){0};
}

const char *url_param(const struct url *url, const char *key)
{
    for (size_t i = 0; i < url->param_count; i++)
        if (text_equal(url->params[i].key, key))
            return url->params[i].value;
    return NULL;
}
