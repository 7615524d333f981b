/* The input is a guest's query, and then also a resolver's response to it. */
#include "dns/message.h"

#include "base/text.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct dns_query query;
    int code = dns_query_parse(data, size, &query);
    if (code < 0)
        return 0;

    AUTO_BUF struct buf reply = {0};
    char why[300] = {0};
    dns_reply_empty(&query, (ns_rcode)code, memset(why, 'x', sizeof(why) - 1), &reply);
    assert(reply.length <= query.reply_max_bytes && memcmp(reply.data, data, 2) == 0);
    /* Two servers must never keep answering each other. */
    assert(dns_query_parse((uint8_t *)reply.data, reply.length, &(struct dns_query){0}) < 0);
    if (code > 0)
        return 0;

    assert(text_is_made_of(query.name, TEXT_LOWER TEXT_DIGITS "-_.", NAME_SIZE - 1));
    assert(strlen(query.name) + 2 + NS_QFIXEDSZ == query.question_length);
    buf_clear(&reply);
    dns_reply_address(&query, 1, &reply);
    assert(reply.length <= query.reply_max_bytes);
    buf_clear(&reply);
    bool relayed = dns_reply_relay(&query, data, size, query.reply_max_bytes, &reply);
    assert(relayed == (reply.length > 0) && reply.length <= query.reply_max_bytes);
    return 0;
}
