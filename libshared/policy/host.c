#include "policy/host.h"

#include "base/mem.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <string.h>

#define LABEL_MAX 63

#define V4(a, b, c, d)                    \
    {                                     \
        {                                 \
            [10] = 0xff, 0xff, a, b, c, d \
        }                                 \
    }
#define V4_BITS(bits) (96 + (bits))

/* inet_aton() and browsers read a name as an address if it ends in such a label. */
static bool is_number(const char *label)
{
    const char *hex = text_after(label, "0x");
    return hex ? !hex[strspn(hex, TEXT_HEX)] : !label[strspn(label, TEXT_DIGITS)];
}

int name_canonicalize(const char *text, size_t length, char ret[NAME_SIZE], struct error *err)
{
    if (length > 0 && text[length - 1] == '.')
        length--;
    if (length == 0)
        return error_set(err, ERR_INVALID, "the name is empty");
    if (length >= NAME_SIZE)
        return error_set(err, ERR_INVALID, "the name is longer than %d bytes", NAME_SIZE - 1);

    char name[NAME_SIZE];
    size_t label = 0;
    for (size_t i = 0; i < length; i++) {
        unsigned char c = text[i];
        if (c >= 'A' && c <= 'Z')
            c += 'a' - 'A';
        name[i] = (char)c;

        if (c == '.') {
            if (i == label || i + 1 == length)
                return error_set(err, ERR_INVALID, "the name has an empty label");
            label = i + 1;
        } else if (c >= 0x80) {
            return error_set(err, ERR_INVALID, "the name is not ASCII; use its xn-- form");
        } else if (c <= ' ' || c == 0x7f) {
            return error_set(err, ERR_INVALID, "the name holds a space or a control character");
        } else if (!(c >= 'a' && c <= 'z') && !(c >= '0' && c <= '9') && c != '-' && c != '_') {
            return error_set(err, ERR_INVALID, "a name cannot hold '%c'", c);
        } else if (i - label >= LABEL_MAX) {
            return error_set(err, ERR_INVALID, "a label is longer than %d bytes", LABEL_MAX);
        }
    }
    name[length] = '\0';
    if (is_number(name + label))
        return error_set(err, ERR_INVALID, "a name cannot end in a number");
    memcpy(ret, name, length + 1);
    return 0;
}

int sandbox_domain_parse(const char *text, char ret[NAME_SIZE], struct error *err)
{
    const char *colon = strchr(text, ':');
    uint64_t port = 1;
    if (colon && (strlen(colon + 1) > 5 || !text_to_u64(colon + 1, UINT16_MAX, &port) || port == 0))
        return error_set(err, ERR_INVALID, "expected NAME or NAME:PORT, with no scheme");
    return name_canonicalize(text, strcspn(text, ":"), ret, err);
}

bool ip_parse(const char *text, struct ip *ret)
{
    struct ip ip = V4(0, 0, 0, 0);
    if (inet_pton(AF_INET, text, ip.bytes + 12) != 1 && inet_pton(AF_INET6, text, ip.bytes) != 1)
        return false;
    *ret = ip;
    return true;
}

void ip_format(const struct ip *ip, char ret[IP_TEXT_SIZE])
{
    if (ip_is_v4(ip))
        inet_ntop(AF_INET, ip->bytes + 12, ret, IP_TEXT_SIZE);
    else
        inet_ntop(AF_INET6, ip->bytes, ret, IP_TEXT_SIZE);
}

struct ip ip_from_v4(uint32_t number)
{
    return (struct ip)V4(number >> 24, number >> 16, number >> 8, number);
}

bool ip_is_v4(const struct ip *ip)
{
    static const struct ip mapped = V4(0, 0, 0, 0);
    return memcmp(ip->bytes, mapped.bytes, 12) == 0;
}

bool ip_has_prefix(const struct ip *ip, const struct ip *prefix, unsigned bits)
{
    uint64_t a[2], b[2];
    memcpy(a, ip->bytes, sizeof(a));
    memcpy(b, prefix->bytes, sizeof(b));
    uint64_t high = be64toh(a[0] ^ b[0]), low = be64toh(a[1] ^ b[1]);
    unsigned same = high ? __builtin_clzll(high) : low ? 64 + __builtin_clzll(low) : 128;
    return same >= bits;
}

struct ip ip_unwrap(const struct ip *ip)
{
    static const struct ip nat64 = {{0x00, 0x64, 0xff, 0x9b}}, six_to_four = {{0x20, 0x02}};
    const uint8_t *inner = ip_has_prefix(ip, &nat64, 96)         ? ip->bytes + 12
                           : ip_has_prefix(ip, &six_to_four, 16) ? ip->bytes + 2
                                                                 : NULL;
    return inner ? (struct ip)V4(inner[0], inner[1], inner[2], inner[3]) : *ip;
}

/* The first row that holds an address gives its class. */
static const struct {
    struct ip prefix;
    unsigned bits;
    enum ip_class class;
} ranges[] = {
    {V4(0, 0, 0, 0), V4_BITS(8), IP_BLOCKED},          /* "this network" */
    {V4(10, 11, 0, 0), V4_BITS(16), IP_BLOCKED},       /* guests */
    {V4(10, 12, 0, 0), V4_BITS(16), IP_BLOCKED},       /* their control links */
    {V4(100, 100, 100, 200), V4_BITS(32), IP_BLOCKED}, /* Alibaba Cloud's metadata */
    {V4(127, 0, 0, 0), V4_BITS(8), IP_BLOCKED},        /* loopback */
    {V4(168, 63, 129, 16), V4_BITS(32), IP_BLOCKED},   /* Azure's host */
    {V4(169, 254, 0, 0), V4_BITS(16), IP_BLOCKED},     /* link-local, and most clouds' metadata */
    {V4(192, 0, 0, 0), V4_BITS(24), IP_BLOCKED},       /* protocol assignments */
    {V4(224, 0, 0, 0), V4_BITS(3), IP_BLOCKED},        /* multicast, reserved, broadcast */
    {V4(10, 0, 0, 0), V4_BITS(8), IP_PRIVATE},
    {V4(100, 64, 0, 0), V4_BITS(10), IP_PRIVATE}, /* carrier-grade NAT */
    {V4(172, 16, 0, 0), V4_BITS(12), IP_PRIVATE},
    {V4(192, 168, 0, 0), V4_BITS(16), IP_PRIVATE},
    {V4(198, 18, 0, 0), V4_BITS(15), IP_PRIVATE}, /* benchmarking */
    {V4(0, 0, 0, 0), V4_BITS(0), IP_PUBLIC},

    {{{0xfd, 0x00, 0x0e, 0xc2}}, 32, IP_BLOCKED}, /* AWS's metadata and other host services */
    {{{0xfd, 0x20, 0x00, 0xce}}, 32, IP_BLOCKED}, /* Google Cloud's metadata */
    {{{0x20, 0x01, 0x00, 0x00}}, 32, IP_BLOCKED}, /* Teredo, which hides two IPv4 addresses */
    {{{0xfc}}, 7, IP_PRIVATE},                    /* unique local */
    {{{0x20}}, 3, IP_PUBLIC},                     /* global unicast */
};

enum ip_class ip_classify(const struct ip *ip)
{
    struct ip plain = ip_unwrap(ip);
    for (size_t i = 0; i < ARRAY_LEN(ranges); i++)
        if (ip_has_prefix(&plain, &ranges[i].prefix, ranges[i].bits))
            return ranges[i].class;
    return IP_BLOCKED;
}
