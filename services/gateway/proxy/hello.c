/* OpenSSL shows a hello only from inside a handshake, and hides the extensions that it does not
 * know, ECH among them. The formats are those of RFC 8446 (4.1.2, 5.1), 6066 (3) and 7301 (3.1). */
#include "proxy/hello.h"

#include "base/buf.h"

#include <string.h>

enum {
    RECORD_HEADER_BYTES = 5,
    RECORD_BYTES_MAX = 16384,
    RECORD_HANDSHAKE = 22,
    MESSAGE_HEADER_BYTES = 4,
    MESSAGE_CLIENT_HELLO = 1,
    EXTENSION_NAME = 0,
    EXTENSION_ALPN = 16,
    EXTENSION_ECH = 0xfe0d,
    EXTENSION_ECH_FIRST_DRAFT = 0xfe08,
    EXTENSION_ESNI = 0xffce,
};

struct span {
    const uint8_t *data;
    size_t length;
};

static bool take_bytes(struct span *from, size_t length, struct span *ret)
{
    if (length > from->length)
        return false;
    *ret = (struct span){from->data, length};
    from->data += length;
    from->length -= length;
    return true;
}

static bool take_number(struct span *from, size_t width, size_t *ret)
{
    struct span digits;
    if (!take_bytes(from, width, &digits))
        return false;
    *ret = 0;
    for (size_t i = 0; i < width; i++)
        *ret = *ret << 8 | digits.data[i];
    return true;
}

/* Bytes that follow their count, which is `width` bytes wide. */
static bool take_vector(struct span *from, size_t width, struct span *ret)
{
    size_t length;
    return take_number(from, width, &length) && take_bytes(from, length, ret);
}

static int malformed(struct error *err, const char *why)
{
    return error_reason(err, ERR_INVALID, "malformed_hello", "malformed TLS hello: %s", why);
}

/* Servers differ in which of several names they would take, so there must be just one. */
static int parse_name(struct span body, struct hello *hello, struct error *err)
{
    struct span list, name;
    size_t type;
    if (hello->name[0] || !take_vector(&body, 2, &list) || body.length > 0 ||
        !take_number(&list, 1, &type) || type != 0 || !take_vector(&list, 2, &name) ||
        list.length > 0)
        return malformed(err, "it must have at most one server name");
    if (name_canonicalize((const char *)name.data, name.length, hello->name, err) < 0)
        return error_reason(err, ERR_INVALID, "bad_name", "the TLS server name: %s", err->message);
    return 0;
}

static int parse_alpn(struct span body, struct hello *hello, struct error *err)
{
    struct span list, protocol;
    if (!take_vector(&body, 2, &list) || body.length > 0)
        return malformed(err, "its list of protocols has the wrong length");
    while (list.length > 0) {
        if (!take_vector(&list, 1, &protocol) || protocol.length == 0)
            return malformed(err, "a protocol's name has the wrong length");
        if (hello->alpn_length + 1 + protocol.length > HELLO_ALPN_MAX)
            continue;
        memcpy(hello->alpn + hello->alpn_length, protocol.data - 1, 1 + protocol.length);
        hello->alpn_length += 1 + protocol.length;
    }
    return 0;
}

static int parse_message(struct span message, struct hello *ret, struct error *err)
{
    struct span skipped, extensions = {0};
    if (!take_bytes(&message, 2 + 32, &skipped) || /* version, random */
        !take_vector(&message, 1, &skipped) ||     /* session */
        !take_vector(&message, 2, &skipped) ||     /* ciphers */
        !take_vector(&message, 1, &skipped) ||     /* compression */
        (message.length > 0 && !take_vector(&message, 2, &extensions)) || message.length > 0)
        return malformed(err, "its lengths do not add up");

    struct hello hello = {0};
    while (extensions.length > 0) {
        size_t type;
        struct span body;
        if (!take_number(&extensions, 2, &type) || !take_vector(&extensions, 2, &body))
            return malformed(err, "an extension is cut short");
        if ((type == EXTENSION_NAME && parse_name(body, &hello, err) < 0) ||
            (type == EXTENSION_ALPN && parse_alpn(body, &hello, err) < 0))
            return ERR_INVALID;
        if ((type >= EXTENSION_ECH_FIRST_DRAFT && type <= EXTENSION_ECH) || type == EXTENSION_ESNI)
            hello.has_ech = true;
    }
    *ret = hello;
    return 1;
}

int hello_parse(const void *data, size_t length, struct hello *ret, struct error *err)
{
    struct span input = {data, MIN(length, HELLO_BYTES_MAX)};
    AUTO_BUF struct buf joined = {0};
    for (struct span header, fragment; take_bytes(&input, RECORD_HEADER_BYTES, &header);) {
        size_t size = (size_t)header.data[3] << 8 | header.data[4];
        if (header.data[0] != RECORD_HANDSHAKE || header.data[1] != 3 || size == 0 ||
            size > RECORD_BYTES_MAX)
            return malformed(err, "a record is not part of a handshake");
        if (!take_bytes(&input, size, &fragment))
            break;
        buf_append(&joined, fragment.data, fragment.length);

        struct span rest = {(const uint8_t *)joined.data, joined.length}, message;
        size_t type;
        if (!take_number(&rest, 1, &type) || type != MESSAGE_CLIENT_HELLO)
            return malformed(err, "the first message is another");
        if (take_vector(&rest, MESSAGE_HEADER_BYTES - 1, &message))
            return rest.length > 0 ? malformed(err, "its record holds more")
                                   : parse_message(message, ret, err);
    }
    return length < HELLO_BYTES_MAX ? 0 : malformed(err, "it is over 32 KiB");
}

bool hello_offers(const struct hello *hello, const char *protocol)
{
    struct span list = {hello->alpn, hello->alpn_length};
    for (struct span offer; take_vector(&list, 1, &offer);)
        if (offer.length == strlen(protocol) && memcmp(offer.data, protocol, offer.length) == 0)
            return true;
    return false;
}
