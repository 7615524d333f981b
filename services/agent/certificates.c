#include "certificates.h"

#include <resolv.h>
#include <string.h>

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----"

enum {
    TAG_OCTET_STRING = 0x04,
    TAG_SEQUENCE = 0x30,
    TAG_EXPLICIT_0 = 0xa0
};

/* Object identifiers, with tag and length (RFC 7292). */
#define OID_DATA "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01"
#define OID_CERT_BAG "\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x03"
#define OID_X509_CERTIFICATE "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01"
/* Java trusts only a bag with the attribute 2.16.840.1.113894.746875.1.1, which lists the uses. */
#define OID_TRUSTED_KEY_USAGE "\x06\x0c\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01"
#define OID_ANY_KEY_USAGE "\x06\x04\x55\x1d\x25\x00"
#define TRUSTED_ATTRIBUTES "\x31\x18\x30\x16" OID_TRUSTED_KEY_USAGE "\x31\x06" OID_ANY_KEY_USAGE
#define VERSION_3 "\x02\x01\x03"

static bool is_one_sequence(const struct buf *der)
{
    const uint8_t *bytes = (const uint8_t *)der->data;
    if (der->length < 4 || bytes[0] != TAG_SEQUENCE)
        return false;
    if (bytes[1] == 0x81)
        return der->length == 3U + bytes[2];
    return bytes[1] == 0x82 && der->length == 4U + (bytes[2] << 8 | bytes[3]);
}

static bool decode(const char *text, size_t length, struct buf *der)
{
    AUTO_FREE char *copy = xstrndup(text, length);
    int decoded = b64_pton(copy, (unsigned char *)buf_reserve(der, length + 1), length + 1);
    buf_commit(der, decoded < 0 ? 0 : (size_t)decoded);
    return is_one_sequence(der);
}

void certificates_parse(const char *text, struct certificates *list)
{
    for (const char *next = text, *begin; (begin = strstr(next, PEM_BEGIN));) {
        const char *body = begin + strlen(PEM_BEGIN);
        size_t length = strcspn(body, "-");
        next = body + length;
        if (strncmp(next, PEM_END, strlen(PEM_END)) != 0)
            continue;
        next += strlen(PEM_END);
        next += *next == '\r';
        next += *next == '\n';

        struct certificate found = {.start = (size_t)(begin - text), .end = (size_t)(next - text)};
        if (!decode(body, length, &found.der)) {
            buf_free(&found.der);
            continue;
        }
        list->items = xreallocarray(list->items, list->count + 1, sizeof(*list->items));
        list->items[list->count++] = found;
    }
}

void certificates_free(struct certificates *list)
{
    for (size_t i = 0; i < list->count; i++)
        buf_free(&list->items[i].der);
    free(list->items);
    *list = (struct certificates){0};
}

bool certificates_hold(const struct certificates *list, const struct certificate *certificate)
{
    const struct buf *der = &certificate->der;
    for (size_t i = 0; i < list->count; i++) {
        const struct buf *other = &list->items[i].der;
        if (other->length == der->length && memcmp(other->data, der->data, der->length) == 0)
            return true;
    }
    return false;
}

void certificate_write_base64(const struct certificate *certificate, struct buf *out)
{
    const struct buf *der = &certificate->der;
    size_t size = (der->length + 2) / 3 * 4 + 1;
    int length =
        b64_ntop((const unsigned char *)der->data, der->length, buf_reserve(out, size), size);
    buf_commit(out, length < 0 ? 0 : (size_t)length);
}

/* Makes *value the DER value with this tag that holds the prefix, and then what *value held. */
static void wrap(struct buf *value, uint8_t tag, const char *prefix)
{
    size_t length = strlen(prefix) + value->length;
    uint8_t head[2 + sizeof(length)] = {tag, (uint8_t)length};
    size_t digits = 0;
    if (length >= 0x80) {
        for (size_t rest = length; rest; rest >>= 8)
            digits++;
        head[1] = (uint8_t)(0x80 | digits);
        for (size_t i = 0; i < digits; i++)
            head[2 + i] = (uint8_t)(length >> 8 * (digits - 1 - i));
    }
    struct buf wrapped = {0};
    buf_append(&wrapped, head, 2 + digits);
    buf_puts(&wrapped, prefix);
    buf_append(&wrapped, buf_text(value), value->length);
    buf_free(value);
    *value = wrapped;
}

/* SEQUENCE { type, [0] OCTET STRING }: the shape of both a ContentInfo and a CertBag. */
static void wrap_as(struct buf *value, const char *type)
{
    wrap(value, TAG_OCTET_STRING, "");
    wrap(value, TAG_EXPLICIT_0, "");
    wrap(value, TAG_SEQUENCE, type);
}

void certificates_write_pkcs12(const struct certificates *list, struct buf *out)
{
    AUTO_BUF struct buf store = {0};
    for (size_t i = 0; i < list->count; i++) {
        AUTO_BUF struct buf bag = {0};
        buf_append(&bag, list->items[i].der.data, list->items[i].der.length);
        wrap_as(&bag, OID_X509_CERTIFICATE);
        wrap(&bag, TAG_EXPLICIT_0, "");
        buf_append(&bag, TRUSTED_ATTRIBUTES, sizeof(TRUSTED_ATTRIBUTES) - 1);
        wrap(&bag, TAG_SEQUENCE, OID_CERT_BAG);
        buf_append(&store, bag.data, bag.length);
    }
    wrap(&store, TAG_SEQUENCE, ""); /* SafeContents */
    wrap_as(&store, OID_DATA);
    wrap(&store, TAG_SEQUENCE, ""); /* AuthenticatedSafe */
    wrap_as(&store, OID_DATA);
    wrap(&store, TAG_SEQUENCE, VERSION_3); /* PFX, with no MAC */
    buf_append(out, store.data, store.length);
}
