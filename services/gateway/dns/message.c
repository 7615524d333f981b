#include "dns/message.h"

#include <string.h>

#define FLAG_RESPONSE 0x8000
#define FLAG_OPCODE 0x7800
#define FLAG_TRUNCATED 0x0200
#define FLAG_RECURSION_WANTED 0x0100
#define FLAG_RECURSION_OFFERED 0x0080

#define OPT_BYTES 11
#define OPTION_EXTENDED_ERROR 15
#define EXTENDED_ERROR_BLOCKED 15
#define WHY_MAX_BYTES 200
#define ADDRESS_TTL_S 30

static uint16_t get16(const uint8_t *data)
{
    return (uint16_t)(data[0] << 8 | data[1]);
}

static void put16(struct buf *out, size_t value)
{
    buf_append(out, (uint8_t[]){(uint8_t)(value >> 8), (uint8_t)value}, 2);
}

/* Returns the length of a name that has no pointer in it, or 0. */
static size_t measure_name(const uint8_t *data, size_t length)
{
    length = MIN(length, NS_MAXCDNAME);
    for (size_t at = 0; at < length && data[at] <= NS_MAXLABEL; at += 1 + data[at])
        if (data[at] == 0)
            return at + 1;
    return 0;
}

static bool read_name(const uint8_t *labels, char ret[NAME_SIZE])
{
    char text[NS_MAXCDNAME];
    size_t length = 0;
    for (; *labels; labels += 1 + *labels) {
        /* It would pass for two labels. */
        if (memchr(labels + 1, '.', *labels))
            return false;
        memcpy(text + length, labels + 1, *labels);
        length += *labels;
        text[length++] = '.';
    }
    struct error err;
    return length > 0 && name_canonicalize(text, length, ret, &err) == 0;
}

int dns_query_parse(const uint8_t *data, size_t length, struct dns_query *ret)
{
    if (length < NS_HFIXEDSZ || get16(data + 2) & FLAG_RESPONSE)
        return ERR_PROTOCOL;
    *ret = (struct dns_query){.id = get16(data),
                              .wants_recursion = get16(data + 2) & FLAG_RECURSION_WANTED,
                              .reply_max_bytes = NS_PACKETSZ};
    if (get16(data + 2) & FLAG_OPCODE)
        return ns_r_notimpl;

    const uint8_t *question = data + NS_HFIXEDSZ;
    size_t left = length - NS_HFIXEDSZ;
    size_t name_length = measure_name(question, left);
    if (length > DNS_QUERY_MAX_BYTES || get16(data + 4) != 1 || name_length == 0 ||
        name_length + NS_QFIXEDSZ > left)
        return ns_r_formerr;
    ret->question_length = name_length + NS_QFIXEDSZ;
    memcpy(ret->question, question, ret->question_length);
    ret->type = get16(question + name_length);

    const uint8_t *opt = question + ret->question_length;
    if (get16(data + 6) == 0 && get16(data + 8) == 0 && get16(data + 10) > 0 &&
        left - ret->question_length >= OPT_BYTES && opt[0] == 0 && get16(opt + 1) == ns_t_opt) {
        ret->has_edns = true;
        ret->reply_max_bytes = MIN(MAX(get16(opt + 3), NS_PACKETSZ), DNS_QUERY_MAX_BYTES);
    }
    if (get16(question + name_length + 2) != ns_c_in)
        return ns_r_notimpl;
    return read_name(question, ret->name) ? 0 : ns_r_nxdomain;
}

static void begin(const struct dns_query *query, unsigned flags, size_t answers, struct buf *out)
{
    put16(out, query->id);
    put16(out, FLAG_RESPONSE | FLAG_RECURSION_OFFERED | flags |
                   (query->wants_recursion ? FLAG_RECURSION_WANTED : 0));
    put16(out, query->question_length > 0);
    put16(out, answers);
    put16(out, 0);
    put16(out, query->has_edns);
    buf_append(out, query->question, query->question_length);
}

static void end(const struct dns_query *query, const char *why, struct buf *out)
{
    if (!query->has_edns)
        return;
    buf_append(out, "", 1);
    put16(out, ns_t_opt);
    put16(out, DNS_QUERY_MAX_BYTES);
    put16(out, 0);
    put16(out, 0);
    size_t length = why ? strnlen(why, WHY_MAX_BYTES) : 0;
    put16(out, why ? 6 + length : 0);
    if (!why)
        return;
    put16(out, OPTION_EXTENDED_ERROR);
    put16(out, 2 + length);
    put16(out, EXTENDED_ERROR_BLOCKED);
    buf_append(out, why, length);
}

void dns_reply_empty(const struct dns_query *query, ns_rcode code, const char *why, struct buf *out)
{
    begin(query, code, 0, out);
    end(query, why, out);
}

void dns_reply_address(const struct dns_query *query, uint32_t address, struct buf *out)
{
    begin(query, ns_r_noerror, 1, out);
    const uint16_t record[] = {NS_CMPRSFLGS << 8 | NS_HFIXEDSZ,
                               ns_t_a,
                               ns_c_in,
                               0,
                               ADDRESS_TTL_S,
                               4,
                               address >> 16,
                               address & 0xffff};
    for (size_t i = 0; i < ARRAY_LEN(record); i++)
        put16(out, record[i]);
    end(query, NULL, out);
}

/* Returns where the record at `at` ends, or 0. */
static size_t skip_record(const uint8_t *data, size_t length, size_t at)
{
    while (at < length && data[at] != 0 && data[at] <= NS_MAXLABEL)
        at += 1 + data[at];
    if (at >= length)
        return 0;
    at += (data[at] == 0 ? 1 : 2) + NS_RRFIXEDSZ;
    if (at > length)
        return 0;
    at += get16(data + at - 2);
    return at <= length ? at : 0;
}

/* The questions have one length, so the answers keep their offsets and their pointers hold. */
bool dns_reply_relay(const struct dns_query *query, const uint8_t *response, size_t length,
                     size_t max_bytes, struct buf *out)
{
    size_t first = NS_HFIXEDSZ + query->question_length;
    if (length < first || get16(response + 4) != 1 ||
        measure_name(response + NS_HFIXEDSZ, length - NS_HFIXEDSZ) + NS_QFIXEDSZ !=
            query->question_length)
        return false;
    size_t answers = get16(response + 6);
    size_t last = first;
    for (size_t i = 0; i < answers && last > 0; i++)
        last = skip_record(response, length, last);
    if (last == 0)
        return false;

    if (last + (query->has_edns ? OPT_BYTES : 0) > max_bytes) {
        begin(query, FLAG_TRUNCATED, 0, out);
    } else {
        begin(query, ns_r_noerror, answers, out);
        buf_append(out, response + first, last - first);
    }
    end(query, NULL, out);
    return true;
}
