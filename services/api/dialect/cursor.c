#include "dialect/cursor.h"

#include "base/text.h"
#include "crypto/base64.h"
#include "crypto/sha256.h"

#include <string.h>

#define PREFIX "pc1_"
#define CHECK_DIGITS 16

char *cursor_encode(const char *collection, const char *position)
{
    AUTO_FREE char *checked = xasprintf("%s %s", collection, position);
    char digest[DIGEST_SIZE];
    sha256_hex(checked, strlen(checked), digest);

    struct buf cursor = {0};
    buf_puts(&cursor, PREFIX);
    base64url_encode(&cursor, position, strlen(position));
    buf_printf(&cursor, ".%.*s", CHECK_DIGITS, digest);
    return buf_take(&cursor);
}

char *cursor_decode(const char *collection, const char *cursor)
{
    const char *encoded = text_after(cursor, PREFIX);
    AUTO_BUF struct buf position = {0};
    if (!encoded || strlen(cursor) > CURSOR_MAX ||
        !base64url_decode(&position, encoded, strcspn(encoded, ".")) || position.length == 0 ||
        !text_is_utf8(position.data, position.length))
        return NULL;
    AUTO_FREE char *expected = cursor_encode(collection, position.data);
    return text_equal(expected, cursor) ? buf_take(&position) : NULL;
}
