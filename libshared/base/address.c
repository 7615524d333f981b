#include "base/address.h"

#include "base/text.h"

#include <string.h>

int address_parse(const char *text, struct address *ret, struct error *err)
{
    struct address address = {0};
    const char *path = text_after(text, "unix:");
    if (path) {
        if (path[0] != '/' || !text_copy(address.path, sizeof(address.path), path))
            return error_set(err, ERR_INVALID,
                             "a socket's path must be absolute and under %zu bytes",
                             sizeof(address.path));
        *ret = address;
        return 0;
    }

    const char *colon = strrchr(text, ':');
    uint64_t port;
    if (!colon || !text_to_u64(colon + 1, UINT16_MAX, &port))
        return error_set(err, ERR_INVALID, "expected HOST:PORT or unix:/PATH");
    address.port = port;

    size_t length = colon - text;
    bool bracketed = length >= 2 && text[0] == '[' && text[length - 1] == ']';
    if (bracketed) {
        text++;
        length -= 2;
    }
    if (length < sizeof(address.host))
        memcpy(address.host, text, length);
    const char *alphabet =
        bracketed ? TEXT_HEX "ABCDEF:." : TEXT_LOWER TEXT_UPPER TEXT_DIGITS ".-_";
    if (!text_is_made_of(address.host, alphabet, sizeof(address.host)))
        return error_set(err, ERR_INVALID, "malformed host; write an IPv6 address in brackets");
    *ret = address;
    return 0;
}
