#include "crypto/base64.h"

#include <assert.h>
#include <limits.h>
#include <openssl/evp.h>

#define LENGTH_MAX (INT_MAX / 2) /* OpenSSL counts in int */

static bool is_digit_of(char c, char digit_62, char digit_63)
{
    return (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') ||
           c == digit_62 || c == digit_63;
}

void base64_encode(struct buf *out, const void *data, size_t length)
{
    assert(length <= LENGTH_MAX);
    char *room = buf_reserve(out, (length + 2) / 3 * 4 + 1);
    buf_commit(out, (size_t)EVP_EncodeBlock((unsigned char *)room, data, (int)length));
}

bool base64_decode(struct buf *out, const char *text, size_t length)
{
    if (length % 4 != 0 || length > LENGTH_MAX)
        return false;
    if (length == 0)
        return true;

    /* OpenSSL skips white space, takes '=' anywhere, and counts padding as data. */
    size_t padding = text[length - 1] != '=' ? 0 : text[length - 2] != '=' ? 1 : 2;
    for (size_t i = 0; i < length - padding; i++)
        if (!is_digit_of(text[i], '+', '/'))
            return false;
    char *room = buf_reserve(out, length / 4 * 3);
    int decoded = EVP_DecodeBlock((unsigned char *)room, (const unsigned char *)text, (int)length);
    buf_commit(out, decoded < 0 ? 0 : length / 4 * 3 - padding);
    return decoded >= 0;
}

void base64url_encode(struct buf *out, const void *data, size_t length)
{
    AUTO_BUF struct buf standard = {0};
    base64_encode(&standard, data, length);
    for (const char *c = buf_text(&standard); *c && *c != '='; c++)
        buf_append(out, *c == '+' ? "-" : *c == '/' ? "_" : c, 1);
}

bool base64url_decode(struct buf *out, const char *text, size_t length)
{
    AUTO_BUF struct buf standard = {0};
    for (const char *c = text; c < text + length; c++) {
        if (!is_digit_of(*c, '-', '_'))
            return false;
        buf_append(&standard, *c == '-' ? "+" : *c == '_' ? "/" : c, 1);
    }
    while (standard.length % 4 != 0)
        buf_puts(&standard, "=");
    return base64_decode(out, buf_text(&standard), standard.length);
}
