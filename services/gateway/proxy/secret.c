#include "proxy/secret.h"

#include "base/text.h"
#include "crypto/base64.h"

#include <string.h>

/* A shorter part of a secret is not masked by itself: it would turn up by chance. */
#define PART_MIN 8

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static void look_for(struct secret *secret, const char *text, size_t length)
{
    secret->needles[secret->needle_count++] = needle_new(text, length);
    secret->footprint_bytes += 3 * length;
}

/* Of "Bearer TOKEN" or "user:password", a server may well repeat just the last part. */
static void look_for_last_part(struct secret *secret, const char *value, size_t length, char after)
{
    const char *separator = memchr(value, after, length);
    size_t rest = separator ? length - (size_t)(separator + 1 - value) : 0;
    if (rest >= PART_MIN)
        look_for(secret, separator + 1, rest);
}

static void write_basic(struct secret *secret, const char *username, const char *value,
                        size_t length, struct buf *field)
{
    AUTO_BUF struct buf pair = {0};
    if (username)
        buf_printf(&pair, "%s:", username);
    buf_append(&pair, value, length);
    buf_puts(field, "Basic ");
    size_t start = field->length;
    base64_encode(field, pair.data, pair.length);
    explicit_bzero(pair.data, pair.length);
    look_for(secret, field->data + start, strcspn(field->data + start, "="));
    if (!username)
        look_for_last_part(secret, value, length, ':');
}

/* Header rules also set values that are no secret, and that replies are full of. The binding's
 * header must not decide that, since anyone in the project can bind the value to another. */
static bool is_commonplace(const struct credential_header *header, size_t length)
{
    const char *rest = text_after(header->secret_name ?: "", RULE_SECRET_PREFIX);
    return rest && (length < PART_MIN || text_equal(strchrnul(rest, ':'), RULE_SECRET_PLAIN));
}

int secret_new(const struct credential_header *header, const char *value, size_t length,
               struct secret **ret, struct error *err)
{
    while (length > 0 && is_space(value[length - 1]))
        length--;
    for (; length > 0 && is_space(*value); length--)
        value++;
    if (length == 0 || length > SECRET_MAX)
        return error_set(err, ERR_INVALID, "it is empty, or over %zu bytes", SECRET_MAX);
    for (size_t i = 0; i < length; i++)
        if ((uint8_t)value[i] < ' ' || value[i] == '\x7f')
            return error_set(err, ERR_INVALID, "it has a line break or another control character");

    struct secret *secret = xcalloc(1, sizeof(*secret));
    secret->references = 1;
    bool is_masked = !is_commonplace(header, length);
    if (is_masked)
        look_for(secret, value, length);
    AUTO_BUF struct buf field = {0};
    if (header->format == CREDENTIAL_BASIC) {
        write_basic(secret, header->username, value, length, &field);
    } else {
        buf_puts(&field, header->format == CREDENTIAL_BEARER ? "Bearer " : header->prefix ?: "");
        buf_append(&field, value, length);
        buf_puts(&field, header->suffix ?: "");
        if (is_masked)
            look_for_last_part(secret, value, length, ' ');
    }
    secret->footprint_bytes += field.length;
    secret->field = buf_take(&field);
    *ret = secret;
    return 0;
}

struct secret *secret_share(struct secret *secret)
{
    secret->references++;
    return secret;
}

void secret_release(struct secret **pointer)
{
    struct secret *secret = take(pointer);
    if (!secret || --secret->references > 0)
        return;
    for (size_t i = 0; i < secret->needle_count; i++)
        needle_free(secret->needles[i]);
    explicit_bzero(secret->field, strlen(secret->field));
    free(secret->field);
    free(secret);
}
