#include "plan/word.h"

#include "base/text.h"

#include <string.h>

#define NAME_CHARACTERS TEXT_LOWER TEXT_UPPER TEXT_DIGITS "_"
#define DEPTH_MAX 16

struct reader {
    const struct word_context *context;
    const char *at;
    struct error *err;
};

/* Text that is read, but not used, has a NULL `out`. */
static int read_until(struct reader *reader, char end, int depth, struct buf *out);

static int emit(const struct reader *reader, const char *text, size_t length, struct buf *out)
{
    if (out && out->length + length > WORD_MAX_BYTES)
        return error_set(reader->err, ERR_TOO_LARGE, "a value comes to over %zu bytes",
                         WORD_MAX_BYTES);
    if (out)
        buf_append(out, text, length);
    return 0;
}

static const char *look_up(const struct word_context *context, const char *name, size_t length)
{
    return json_string_value(json_object_getn(context->variables[0], name, length)
                                 ?: json_object_getn(context->variables[1], name, length));
}

static int refuse_unset(struct reader *reader, const char *name, size_t length, int depth)
{
    AUTO_BUF struct buf why = {0};
    return read_until(reader, '}', depth + 1, &why)
               ?: error_set(reader->err, ERR_INVALID, "%.*s: %s", (int)MIN(length, 128), name,
                            why.length > 0 ? why.data : "is not set");
}

/* After "${". */
static int read_braces(struct reader *reader, int depth, struct buf *out)
{
    const char *name = reader->at;
    size_t length = strspn(name, NAME_CHARACTERS);
    const char *value = look_up(reader->context, name, length);
    bool has_colon = name[length] == ':';
    char form = name[length + has_colon];
    if (!form)
        return error_set(reader->err, ERR_INVALID, "a ${ lacks its }");
    if (length == 0 || !strchr(has_colon ? "-+?" : "-+?}", form))
        return error_set(reader->err, ERR_UNSUPPORTED,
                         "of substitutions, only ${NAME} and its forms with -, + and ? are "
                         "supported");
    reader->at += length + has_colon + 1;

    bool is_set = value && (*value || !has_colon);
    if (form == '?' && !is_set && out && !reader->context->only_checks)
        return refuse_unset(reader, name, length, depth);
    bool uses_word = form == '+' ? is_set : form == '-' && !is_set;
    if (form != '}' && read_until(reader, '}', depth + 1, uses_word ? out : NULL) < 0)
        return error_failure(reader->err->code);
    return is_set && !uses_word ? emit(reader, value, strlen(value), out) : 0;
}

/* After "$". */
static int read_variable(struct reader *reader, int depth, struct buf *out)
{
    if (*reader->at == '{') {
        reader->at++;
        return read_braces(reader, depth, out);
    }
    size_t length = strspn(reader->at, TEXT_DIGITS) ?: strspn(reader->at, NAME_CHARACTERS);
    const char *value = length > 0 ? look_up(reader->context, reader->at, length) ?: "" : "$";
    reader->at += length;
    return emit(reader, value, strlen(value), out);
}

/* After the opening quote. */
static int read_single_quoted(struct reader *reader, struct buf *out)
{
    const char *start = reader->at, *end = strchr(start, '\'');
    if (!end)
        return error_set(reader->err, ERR_INVALID, "a ' lacks its partner");
    reader->at = end + 1;
    return emit(reader, start, (size_t)(end - start), out);
}

/* After the escape character. */
static int read_escaped(struct reader *reader, bool is_quoted, struct buf *out)
{
    const struct word_context *context = reader->context;
    char next = *reader->at;
    bool is_special = next == '$' || next == context->escape || (is_quoted && next == '"');
    if ((is_quoted || context->is_document) && !is_special)
        return emit(reader, &context->escape, 1, out);
    return next ? emit(reader, reader->at++, 1, out) : 0;
}

static int read_until(struct reader *reader, char end, int depth, struct buf *out)
{
    if (depth > DEPTH_MAX)
        return error_set(reader->err, ERR_INVALID, "substitutions nest over %d deep", DEPTH_MAX);
    bool has_quotes = end != '"' && !reader->context->is_document;
    for (int result = 0; result == 0;) {
        char c = *reader->at;
        if (!c && end)
            return error_set(reader->err, ERR_INVALID, "%s",
                             end == '"' ? "a \" lacks its partner" : "a ${ lacks its }");
        reader->at += c != '\0';
        if (c == end)
            return 0;
        if (c == reader->context->escape)
            result = read_escaped(reader, end == '"', out);
        else if (c == '$')
            result = read_variable(reader, depth, out);
        else if (c == '\'' && has_quotes)
            result = read_single_quoted(reader, out);
        else if (c == '"' && has_quotes)
            result = read_until(reader, '"', depth + 1, out);
        else
            result = emit(reader, &c, 1, out);
    }
    return error_failure(reader->err->code);
}

int word_expand(const struct word_context *context, const char *word, struct buf *out,
                struct error *err)
{
    struct reader reader = {context, word, err};
    return read_until(&reader, '\0', 0, out);
}

json_t *word_literal(const char *text, char escape)
{
    AUTO_BUF struct buf word = {0};
    for (; *text; text++) {
        if (*text == escape || strchr("$'\" \t", *text))
            buf_append(&word, &escape, 1);
        buf_append(&word, text, 1);
    }
    return json_text(buf_text(&word));
}

size_t word_length(const char *text, char escape)
{
    char quote = '\0';
    const char *at = text;
    for (; *at && (quote || (*at != ' ' && *at != '\t')); at++) {
        if (*at == escape && quote != '\'' && at[1])
            at++;
        else if (*at == quote)
            quote = '\0';
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
    }
    return (size_t)(at - text);
}

json_t *word_split(const char *text, char escape)
{
    json_t *words = json_array();
    while (*(text += strspn(text, " \t"))) {
        size_t length = word_length(text, escape);
        json_array_append_new(words, json_stringn(text, length));
        text += length;
    }
    return words;
}
