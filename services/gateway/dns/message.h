/* DNS on the wire (RFC 1035, with EDNS and extended errors): a guest's queries, and the replies. */
#pragma once

#include "base/buf.h"
#include "policy/host.h"

#include <arpa/nameser.h>

#define DNS_PORT 53
#define DNS_QUERY_MAX_BYTES 1232

/* All that is kept of a query. Only `name` and `type` ever go further. */
struct dns_query {
    uint16_t id, type;
    bool wants_recursion, has_edns;
    uint16_t reply_max_bytes; /* over UDP */
    char name[NAME_SIZE];     /* canonical */
    /* As it was sent, since a reply must repeat its case. Empty if it could not be read. */
    uint8_t question[NS_MAXCDNAME + NS_QFIXEDSZ];
    size_t question_length;
};

/* Returns 0 for a query to answer, a response code to refuse it with, or ERR_PROTOCOL for what
 * gets no reply. */
int dns_query_parse(const uint8_t *data, size_t length, struct dns_query *ret);

/* These write a reply to an empty buffer. */

/* One with no records. `why`, unless NULL, goes into an extended error. */
void dns_reply_empty(const struct dns_query *query, ns_rcode code, const char *why,
                     struct buf *out);
/* `address` is in the host's byte order. */
void dns_reply_address(const struct dns_query *query, uint32_t address, struct buf *out);
/* The answer section of a resolver's response to the same question, or a reply marked as truncated
 * if that exceeds max_bytes. False, writing nothing, for a malformed response. */
bool dns_reply_relay(const struct dns_query *query, const uint8_t *response, size_t length,
                     size_t max_bytes, struct buf *out);
