#include "base/trace.h"

#include "base/id.h"
#include "base/text.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define PARENT_ID_LENGTH 16
#define PARENT_ID_OFFSET (TRACE_ID_OFFSET + TRACE_ID_LENGTH + 1)
#define FLAGS_OFFSET (PARENT_ID_OFFSET + PARENT_ID_LENGTH + 1)
#define FLAG_SAMPLED 1

static _Thread_local struct trace *current;

bool trace_request_id_is_valid(const char *text)
{
    return text_is_made_of(text, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._:-", REQUEST_ID_MAX);
}

static bool is_field(const char *text, size_t length)
{
    return strspn(text, TEXT_HEX) == length && text[length] == '-';
}

static bool is_id(const char *text, size_t length)
{
    return is_field(text, length) && strspn(text, "0") < length;
}

bool trace_parse_parent(const char *text, char out[TRACEPARENT_LENGTH + 1])
{
    if (!is_field(text, 2) || text_after(text, "ff") ||
        !is_id(text + TRACE_ID_OFFSET, TRACE_ID_LENGTH) ||
        !is_id(text + PARENT_ID_OFFSET, PARENT_ID_LENGTH) ||
        strspn(text + FLAGS_OFFSET, TEXT_HEX) != 2)
        return false;

    /* A later version may add fields, and give the other flags a meaning of its own. */
    bool is_later = !text_after(text, "00");
    char next = text[TRACEPARENT_LENGTH];
    if (next && !(is_later && next == '-'))
        return false;
    unsigned flags = (unsigned)strtoul(text + FLAGS_OFFSET, NULL, 16);
    text_format(out, TRACEPARENT_LENGTH + 1, "00-%.*s%02x", FLAGS_OFFSET - TRACE_ID_OFFSET,
                text + TRACE_ID_OFFSET, is_later ? flags & FLAG_SAMPLED : flags);
    return true;
}

static void set_parent(const char *digits)
{
    text_format(current->traceparent, sizeof(current->traceparent), "00-%.*s-%s-00",
                TRACE_ID_LENGTH, digits, digits + strlen(digits) - PARENT_ID_LENGTH);
}

void trace_begin(const char *request_id, const char *traceparent)
{
    assert(current);
    if (request_id && trace_request_id_is_valid(request_id)) {
        text_copy(current->request_id, sizeof(current->request_id), request_id);
    } else {
        char uuid[UUID_SIZE];
        uuid_generate(uuid);
        text_format(current->request_id, sizeof(current->request_id), "req_%s", uuid);
    }
    if (traceparent && trace_parse_parent(traceparent, current->traceparent))
        return;

    unsigned char bytes[(TRACE_ID_LENGTH + PARENT_ID_LENGTH) / 2];
    char digits[2 * sizeof(bytes) + 1];
    random_bytes(bytes, sizeof(bytes));
    text_hex(digits, bytes, sizeof(bytes));
    set_parent(digits);
}

void trace_resume(const char *request_id, const char *traceparent, const char *uuid)
{
    assert(current && uuid_is_valid(uuid));
    if (request_id) {
        trace_begin(request_id, traceparent);
        return;
    }
    char digits[TRACE_ID_LENGTH + 1];
    text_format(digits, sizeof(digits), "%.8s%.4s%.4s%.4s%s", uuid, uuid + 9, uuid + 14, uuid + 19,
                uuid + 24);
    text_format(current->request_id, sizeof(current->request_id), "auto_%s", uuid);
    set_parent(digits);
}

void trace_end(void)
{
    assert(current);
    current->request_id[0] = '\0';
}

const struct trace *trace_current(void)
{
    return current && current->request_id[0] ? current : NULL;
}

void trace_keep_in(struct trace *place)
{
    current = place;
}
