/* The head is scanned line by line until it is whole, then copied and given to llhttp in one
 * piece, so that each callback sees a whole token. The body goes to llhttp as it comes. */
#include "http/parser.h"

#include "base/text.h"

#include <llhttp.h>
#include <string.h>
#include <strings.h>

#define TOKEN_CHARS TEXT_LOWER TEXT_UPPER TEXT_DIGITS "!#$%&'*+-.^_`|~"
#define BAD_FRAMING "a chunk's size or a trailer is not a plain line that ends with CRLF"
#define SKIP_BODY 1 /* from on_headers_complete */

struct http_parser {
    llhttp_t llhttp;
    struct http_head head;
    char *text; /* the head, which its strings point into */

    size_t scanned;    /* offsets into what http_parse_head() is given */
    size_t head_start; /* after any empty lines */
    size_t line_start;

    bool is_response, answers_head;
    bool in_body;
    bool done;
    struct buf *content;     /* during http_parse_body() */
    const char *content_end; /* of the latest piece, likewise */
    size_t framing_bytes;    /* since the latest content */
    char last_framing_byte;  /* 0 after content */
    struct buf trailer_name;
    const char *refusal; /* why a callback failed */
};

static int refuse(struct http_parser *parser, const char *why)
{
    parser->refusal = why;
    return -1;
}

static int on_url(llhttp_t *llhttp, const char *at, UNUSED size_t length)
{
    struct http_parser *parser = llhttp->data;
    parser->head.target = at;
    return 0;
}

static int on_header_field(llhttp_t *llhttp, const char *at, size_t length)
{
    struct http_parser *parser = llhttp->data;
    struct http_head *head = &parser->head;
    if (parser->in_body)
        buf_append(&parser->trailer_name, at, length);
    else if (head->field_count < HTTP_HEADERS_MAX)
        head->fields[head->field_count++].name = at;
    else
        return refuse(parser, "too many headers");
    return 0;
}

static int on_header_field_complete(llhttp_t *llhttp)
{
    struct http_parser *parser = llhttp->data;
    if (!parser->in_body)
        return 0;
    const char *name = buf_text(&parser->trailer_name);
    if (!text_is_made_of(name, TOKEN_CHARS, HTTP_HEAD_MAX))
        return refuse(parser, "a trailer's name is malformed");
    if (strcasecmp(name, "content-length") == 0 || strcasecmp(name, "transfer-encoding") == 0 ||
        strcasecmp(name, "host") == 0 || strcasecmp(name, "connection") == 0)
        return refuse(parser, "a trailer is a framing field");
    buf_clear(&parser->trailer_name);
    return 0;
}

static int on_headers_complete(llhttp_t *llhttp)
{
    struct http_parser *parser = llhttp->data;
    parser->in_body = true;
    parser->head.minor_version = llhttp_get_http_minor(llhttp);
    parser->head.keep_alive = parser->head.minor_version == 1 && llhttp_should_keep_alive(llhttp);
    parser->head.chunked = llhttp->flags & F_CHUNKED;
    parser->head.content_length = llhttp->content_length;
    if (!parser->is_response) {
        parser->head.method = llhttp_method_name(llhttp_get_method(llhttp));
        return 0;
    }
    int status = parser->head.status = llhttp->status_code;
    if (parser->answers_head || status < 200 || status == 204 || status == 304)
        return SKIP_BODY;
    parser->head.ends_at_close = !(llhttp->flags & (F_CHUNKED | F_CONTENT_LENGTH));
    return 0;
}

static bool is_control(unsigned char c)
{
    return (c < ' ' && c != '\t' && c != '\r' && c != '\n') || c == 0x7f;
}

/* Holds chunk sizes and trailers, from the latest content up to `end`, to the head's rules. */
static bool scan_framing(struct http_parser *parser, const char *end)
{
    for (const char *c = parser->content_end; c < end; c++) {
        char last = parser->last_framing_byte;
        if ((*c == '\n') != (last == '\r') || is_control((unsigned char)*c) ||
            (last == '\n' && (*c == ' ' || *c == '\t')))
            return false;
        parser->last_framing_byte = *c;
        parser->framing_bytes++;
    }
    return true;
}

static int on_body(llhttp_t *llhttp, const char *at, size_t length)
{
    struct http_parser *parser = llhttp->data;
    if (length == 0)
        return 0;
    if (!scan_framing(parser, at))
        return refuse(parser, BAD_FRAMING);
    buf_append(parser->content, at, length);
    parser->last_framing_byte = 0;
    parser->content_end = at + length;
    parser->framing_bytes = 0;
    return 0;
}

static int on_message_complete(llhttp_t *llhttp)
{
    struct http_parser *parser = llhttp->data;
    parser->done = true;
    return HPE_PAUSED; /* what follows is another request */
}

static const llhttp_settings_t callbacks = {
    .on_url = on_url,
    .on_header_field = on_header_field,
    .on_header_field_complete = on_header_field_complete,
    .on_headers_complete = on_headers_complete,
    .on_body = on_body,
    .on_message_complete = on_message_complete,
};

struct http_parser *http_parser_new(void)
{
    struct http_parser *parser = xcalloc(1, sizeof(*parser));
    llhttp_init(&parser->llhttp, HTTP_REQUEST, &callbacks);
    parser->llhttp.data = parser;
    return parser;
}

struct http_parser *http_parser_new_response(const char *method)
{
    struct http_parser *parser = xcalloc(1, sizeof(*parser));
    llhttp_init(&parser->llhttp, HTTP_RESPONSE, &callbacks);
    parser->llhttp.data = parser;
    parser->is_response = true;
    parser->answers_head = text_equal(method, "HEAD");
    return parser;
}

void http_parser_free(struct http_parser *parser)
{
    if (!parser)
        return;
    if (parser->text)
        explicit_bzero(parser->text, parser->scanned - parser->head_start); /* credentials */
    free(parser->text);
    buf_free(&parser->trailer_name);
    free(parser);
}

static const char *noun(const struct http_parser *parser)
{
    return parser->is_response ? "response" : "request";
}

static int malformed(const struct http_parser *parser, struct error *err, const char *why)
{
    return error_set(err, ERR_INVALID, "malformed HTTP %s: %s", noun(parser), why);
}

/* Returns how many bytes llhttp used. */
static ssize_t execute(struct http_parser *parser, const char *data, size_t length,
                       struct error *err)
{
    llhttp_errno_t result = llhttp_execute(&parser->llhttp, data, length);
    if (result == HPE_OK)
        return (ssize_t)length;
    if (result == HPE_PAUSED)
        return llhttp_get_error_pos(&parser->llhttp) - data;
    return malformed(parser, err, parser->refusal ?: llhttp_get_error_reason(&parser->llhttp));
}

/* These take a line without its CRLF, which follows it all the same. */
static int check_status_line(const struct http_parser *parser, const char *line, size_t length,
                             struct error *err)
{
    size_t code_at = strlen("HTTP/1.1 "), code_end = code_at + 3;
    if (length < code_end ||
        (memcmp(line, "HTTP/1.1 ", code_at) != 0 && memcmp(line, "HTTP/1.0 ", code_at) != 0) ||
        line[code_at] == '0' || strspn(line + code_at, TEXT_DIGITS) != 3)
        return malformed(parser, err, "it does not begin with HTTP/1.x and a status");
    return 0;
}

static int check_first_line(const struct http_parser *parser, const char *line, size_t length,
                            struct error *err)
{
    if (parser->is_response)
        return check_status_line(parser, line, length, err);
    size_t suffix = strlen(" HTTP/1.1");
    if (length < suffix || (memcmp(line + length - suffix, " HTTP/1.1", suffix) != 0 &&
                            memcmp(line + length - suffix, " HTTP/1.0", suffix) != 0))
        return malformed(parser, err, "only HTTP/1.1 and HTTP/1.0 are served");
    size_t spaces = 0;
    for (size_t i = 0; i < length; i++)
        spaces += line[i] == ' ';
    if (spaces != 2 || memchr(line, '\t', length))
        return malformed(parser, err, "the request line has stray white space");
    return 0;
}

static int check_field_line(const struct http_parser *parser, const char *line, struct error *err)
{
    if (*line == ' ' || *line == '\t')
        return malformed(parser, err, "a header is folded");
    /* The line's CR ends the search. */
    size_t name_length = 0;
    while (strchr(TOKEN_CHARS, line[name_length]))
        name_length++;
    if (name_length == 0 || line[name_length] != ':')
        return malformed(parser, err, "a header's name is malformed");
    return 0;
}

/* Returns 1 once `scanned` is the end of the head. */
static int scan_head(struct http_parser *parser, const char *data, size_t length, struct error *err)
{
    while (parser->scanned < length) {
        if (parser->scanned == HTTP_HEAD_MAX)
            return error_set(err, ERR_TOO_LARGE, "the %s's head is over %zu bytes", noun(parser),
                             HTTP_HEAD_MAX);
        size_t at = parser->scanned++;
        unsigned char c = (unsigned char)data[at];
        if ((c == '\n') != (at > 0 && data[at - 1] == '\r'))
            return malformed(parser, err, "a line does not end with CRLF");
        if (is_control(c))
            return malformed(parser, err, "the head holds a control character");
        if (c != '\n')
            continue;

        const char *line = data + parser->line_start;
        size_t line_length = at - 1 - parser->line_start;
        bool is_first = parser->line_start == parser->head_start;
        parser->line_start = parser->scanned;
        if (line_length == 0 && !is_first)
            return 1;
        if (line_length == 0)
            parser->head_start = parser->scanned;
        else if (is_first ? check_first_line(parser, line, line_length, err)
                          : check_field_line(parser, line, err))
            return ERR_INVALID;
    }
    return 0;
}

/* Ends the head's strings, whose starts llhttp has marked, in place. */
static void split_head(struct http_parser *parser)
{
    struct http_head *head = &parser->head;
    if (head->target)
        *strchr(head->target, ' ') = '\0';
    for (size_t i = 0; i < head->field_count; i++) {
        char *value = strchr(head->fields[i].name, ':');
        *value++ = '\0';
        value += strspn(value, " \t");
        char *end = strchr(value, '\r');
        while (end > value && (end[-1] == ' ' || end[-1] == '\t'))
            end--;
        *end = '\0';
        head->fields[i].value = value;
    }
}

static int check_fields(struct http_parser *parser, struct error *err)
{
    struct http_head *head = &parser->head;
    size_t hosts = http_head_count(head, "host");
    if (head->method && (hosts > 1 || (hosts == 0 && head->minor_version == 1)))
        return malformed(parser, err, "it must have one Host header");
    if (head->method && text_equal(head->method, "CONNECT"))
        return malformed(parser, err, "CONNECT is not served");

    const char *coding = http_head_get(head, "transfer-encoding");
    if (coding && (strcasecmp(coding, "chunked") != 0 || !head->chunked ||
                   http_head_count(head, "transfer-encoding") > 1 || head->minor_version == 0 ||
                   http_head_get(head, "content-length")))
        return malformed(parser, err, "Transfer-Encoding must be \"chunked\" alone, on HTTP/1.1");

    const char *length_text = http_head_get(head, "content-length");
    uint64_t length = 0;
    if (length_text && (http_head_count(head, "content-length") > 1 ||
                        !text_to_u64(length_text, INT64_MAX, &length)))
        return malformed(parser, err, "Content-Length must be one decimal number");
    if (length != head->content_length || head->chunked != (coding != NULL))
        return malformed(parser, err, "its framing is ambiguous");

    const char *expectation = http_head_get(head, "expect");
    head->expects_continue =
        head->minor_version == 1 && expectation && strcasecmp(expectation, "100-continue") == 0;
    return 0;
}

ssize_t http_parse_head(struct http_parser *parser, const char *data, size_t length,
                        struct error *err)
{
    int r = scan_head(parser, data, length, err);
    if (r <= 0)
        return r;

    size_t head_length = parser->scanned - parser->head_start;
    parser->text = xstrndup(data + parser->head_start, head_length);
    ssize_t used = execute(parser, parser->text, head_length, err);
    if (used < 0 && parser->refusal)
        return error_set(err, ERR_TOO_LARGE, "the %s has more than %d headers", noun(parser),
                         HTTP_HEADERS_MAX);
    if (used < 0)
        return used;
    if ((size_t)used != head_length || !parser->in_body ||
        !(parser->head.target || parser->is_response))
        return malformed(parser, err, "its head is ambiguous");

    split_head(parser);
    if (check_fields(parser, err) < 0)
        return ERR_INVALID;
    return (ssize_t)parser->scanned;
}

const struct http_head *http_parser_head(const struct http_parser *parser)
{
    return &parser->head;
}

ssize_t http_parse_body(struct http_parser *parser, const char *data, size_t length,
                        struct buf *out, struct error *err)
{
    size_t total = 0;
    while (total < length && !parser->done) {
        /* Feeding no more than the allowance keeps the limit independent of how bytes arrive. */
        size_t allowance = HTTP_HEAD_MAX - parser->framing_bytes;
        if (allowance == 0)
            return malformed(parser, err, "chunk extensions or trailers are too long");
        parser->content = out;
        parser->content_end = data + total;
        ssize_t used = execute(parser, data + total, MIN(length - total, allowance), err);
        if (used < 0)
            return used;
        total += (size_t)used;
        if (!scan_framing(parser, data + total)) {
            parser->done = false;
            return malformed(parser, err, BAD_FRAMING);
        }
    }
    return (ssize_t)total;
}

bool http_parser_is_done(const struct http_parser *parser)
{
    return parser->done;
}

void http_parser_override(struct http_parser *parser, const char *name, const char *value)
{
    struct http_head *head = &parser->head;
    size_t kept = 0;
    for (size_t i = 0; i < head->field_count; i++) {
        struct http_field field = head->fields[i];
        if (strcasecmp(field.name, name) == 0)
            field.value = value;
        if (field.value)
            head->fields[kept++] = field;
    }
    head->field_count = kept;
}

const char *http_head_get(const struct http_head *head, const char *name)
{
    for (size_t i = 0; i < head->field_count; i++)
        if (strcasecmp(head->fields[i].name, name) == 0)
            return head->fields[i].value;
    return NULL;
}

size_t http_head_count(const struct http_head *head, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < head->field_count; i++)
        count += strcasecmp(head->fields[i].name, name) == 0;
    return count;
}
