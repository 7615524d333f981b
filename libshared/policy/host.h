/* Names and addresses in the one form that is both matched and dialled. */
#pragma once

#include "base/error.h"

#define NAME_SIZE 254
#define IP_TEXT_SIZE 46

/* IPv4 is held as ::ffff:a.b.c.d. */
struct ip {
    uint8_t bytes[16];
};

/* Lowers the case and drops a final dot. Fails with ERR_INVALID for anything but labels of letters,
 * digits, '-' and '_', and for what a resolver could read as a number. */
int name_canonicalize(const char *text, size_t length, char ret[NAME_SIZE], struct error *err);

/* Where sandboxes' ports are unless SPACE_E2B_DOMAIN says otherwise. Clients take no wildcard
 * certificate for a single label. */
#define LOCAL_SANDBOX_DOMAIN "sandbox.localhost"

/* Gives the canonical name in "NAME[:PORT]", or fails with ERR_INVALID. */
int sandbox_domain_parse(const char *text, char ret[NAME_SIZE], struct error *err);

/* Only four decimal numbers with no leading zeros, or IPv6 with no zone. */
bool ip_parse(const char *text, struct ip *ret);
void ip_format(const struct ip *ip, char ret[IP_TEXT_SIZE]);
/* `number` is in the host's byte order. */
struct ip ip_from_v4(uint32_t number);
bool ip_is_v4(const struct ip *ip);
/* The IPv4 address inside a NAT64 or 6to4 one; any other address as it is. */
struct ip ip_unwrap(const struct ip *ip);
/* Whether the first `bits` of the 128 are the same. */
bool ip_has_prefix(const struct ip *ip, const struct ip *prefix, unsigned bits);

enum ip_class {
    IP_PUBLIC,
    IP_PRIVATE, /* dialled only inside SPACE_GATEWAY_PRIVATE_CIDRS */
    IP_BLOCKED, /* never dialled */
};

/* An IPv4 address inside an IPv6 one (mapped, NAT64, 6to4) counts as that IPv4 address. */
enum ip_class ip_classify(const struct ip *ip);
