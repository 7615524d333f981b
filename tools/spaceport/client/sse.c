#include "client/sse.h"

#include "base/text.h"

#include <string.h>

static bool is_named(const char *name, size_t length, const char *wanted)
{
    return length == strlen(wanted) && memcmp(name, wanted, length) == 0;
}

/* The event's name is of no use to us: the data repeats it. */
static int take_field(struct sse_parser *parser, const char *line, size_t length, struct error *err)
{
    const char *colon = memchr(line, ':', length);
    size_t name_length = colon ? (size_t)(colon - line) : length;
    size_t start = colon ? name_length + 1 : length;
    if (start < length && line[start] == ' ')
        start++;
    const char *value = line + start;
    size_t value_length = length - start;

    if (is_named(line, name_length, "data")) {
        if (parser->data.length + value_length > SSE_MAX_BYTES)
            return error_set(err, ERR_TOO_LARGE, "the server sent an oversized event");
        buf_append(&parser->data, value, value_length);
        buf_append(&parser->data, "\n", 1);
    } else if (is_named(line, name_length, "id") && !memchr(value, '\0', value_length)) {
        buf_clear(&parser->id);
        buf_append(&parser->id, value, value_length);
    }
    return 0;
}

static int take_line(struct sse_parser *parser, struct error *err)
{
    const char *line = buf_text(&parser->line);
    size_t length = parser->line.length;
    if (!parser->past_first_line && length >= 3 && memcmp(line, "\xef\xbb\xbf", 3) == 0) {
        line += 3;
        length -= 3;
    }
    parser->past_first_line = true;

    if (length > 0)
        return take_field(parser, line, length, err);
    if (parser->data.length == 0) {
        buf_clear(&parser->id);
        return 0;
    }
    parser->data.data[--parser->data.length] = '\0';
    parser->delivered = true;
    return 1;
}

int sse_parse(struct sse_parser *parser, const char **input, size_t *length, struct error *err)
{
    if (parser->delivered) {
        buf_clear(&parser->data);
        buf_clear(&parser->id);
        parser->delivered = false;
    }

    while (*length > 0) {
        const char *text = *input;
        size_t span = 0;
        while (span < *length && text[span] != '\n' && text[span] != '\r')
            span++;
        if (parser->line.length + span > SSE_MAX_BYTES)
            return error_set(err, ERR_TOO_LARGE, "the server sent an oversized event");
        buf_append(&parser->line, text, span);

        bool complete = span < *length;
        bool rest_of_crlf = parser->after_cr && text[0] == '\n';
        parser->after_cr = complete && text[span] == '\r';
        *input += span + complete;
        *length -= span + complete;
        if (!complete || rest_of_crlf)
            continue;

        int result = take_line(parser, err);
        buf_clear(&parser->line);
        if (result != 0)
            return result;
    }
    return 0;
}

void sse_parser_free(struct sse_parser *parser)
{
    buf_free(&parser->data);
    buf_free(&parser->id);
    buf_free(&parser->line);
}

int sse_read_event(const struct sse_parser *parser, size_t id_max_length, json_t **ret,
                   struct error *err)
{
    if (parser->id.length && !text_is_made_of(parser->id.data, TEXT_DIGITS, id_max_length))
        return error_set(err, ERR_PROTOCOL, "the server sent a malformed event id");
    json_t *event = json_loadb(buf_text(&parser->data), parser->data.length, 0, NULL);
    if (!event)
        return error_set(err, ERR_PROTOCOL, "the server sent an event that is not JSON");
    *ret = event;
    return 0;
}
