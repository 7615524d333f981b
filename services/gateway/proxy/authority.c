#include "proxy/authority.h"

#include "base/text.h"

#include <string.h>

static bool parse_address(char *text, struct authority *authority)
{
    size_t length = strlen(text);
    bool bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']';
    char bare[IP_TEXT_SIZE];
    struct ip ip;
    if (!text_format(bare, sizeof(bare), "%.*s", (int)length - 2 * bracketed, text + bracketed) ||
        bracketed != (strchr(bare, ':') != NULL) || !ip_parse(bare, &ip))
        return false;
    ip_format(&ip, bare);
    text_format(authority->host, NAME_SIZE, strchr(bare, ':') ? "[%s]" : "%s", bare);
    authority->is_address = true;
    return true;
}

int authority_parse(const char *text, size_t length, struct authority *ret, struct error *err)
{
    char host[AUTHORITY_TEXT_SIZE + 1];
    if (length >= sizeof(host) || memchr(text, '\0', length))
        return error_set(err, ERR_INVALID, "the host is too long, or holds a NUL");
    memcpy(host, text, length);
    host[length] = '\0';

    struct authority authority = {0};
    char *colon = strrchr(host, ':');
    if (colon && !strchr(colon, ']')) {
        uint64_t port;
        if (!text_to_u64(colon + 1, UINT16_MAX, &port) || port == 0)
            return error_set(err, ERR_INVALID, "the port is not a number from 1 to 65535");
        authority.port = (uint16_t)port;
        *colon = '\0';
    }
    if (name_canonicalize(host, strlen(host), authority.host, err) < 0 &&
        !parse_address(host, &authority))
        return ERR_INVALID;
    *ret = authority;
    return 0;
}

void authority_format(const struct authority *authority, char ret[AUTHORITY_TEXT_SIZE])
{
    if (authority->port)
        text_format(ret, AUTHORITY_TEXT_SIZE, "%s:%u", authority->host, authority->port);
    else
        text_copy(ret, AUTHORITY_TEXT_SIZE, authority->host);
}
