#include "json/json.h"

#include "base/text.h"

#include <assert.h>
#include <string.h>

#define BOM "\xef\xbb\xbf"
#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

/* With an allocator that aborts, jansson's constructors fail only when we misuse them. */
__attribute__((constructor)) static void use_our_allocator(void)
{
    json_set_alloc_funcs(xmalloc, free);
}

/* jansson recurses, and its own limit of 2048 levels would take most of a coroutine's stack. It
 * also spends up to 80 times the text's size on small values. */
static int check_size(const char *text, size_t length, size_t max_items, struct error *err)
{
    int depth = 0;
    size_t items = 0;
    bool in_string = false;
    for (size_t i = 0; i < length; i++) {
        char c = text[i];
        if (c == '"')
            in_string = !in_string;
        else if (in_string)
            i += c == '\\';
        else if (c == '[' || c == '{')
            depth++;
        else if ((c == ']' || c == '}') && depth > 0)
            depth--;
        items += !in_string && (c == '[' || c == '{' || c == ',');
        if (depth > JSON_DEPTH_MAX)
            return error_set(err, ERR_INVALID, "JSON is nested more than %d deep", JSON_DEPTH_MAX);
        if (items > max_items)
            return error_set(err, ERR_INVALID, "JSON has more than %zu items", max_items);
    }
    return 0;
}

int json_parse(const char *text, size_t length, json_t **ret, struct error *err)
{
    return json_parse_at_most(text, length, SIZE_MAX, ret, err);
}

int json_parse_at_most(const char *text, size_t length, size_t max_items, json_t **ret,
                       struct error *err)
{
    if (length >= strlen(BOM) && memcmp(text, BOM, strlen(BOM)) == 0) {
        text += strlen(BOM);
        length -= strlen(BOM);
    }
    if (length == 0)
        return error_set(err, ERR_INVALID, "malformed JSON: it is empty");
    if (memchr(text, '\0', length))
        return error_set(err, ERR_INVALID, "malformed JSON: it holds a NUL byte");
    if (check_size(text, length, max_items, err) < 0)
        return ERR_INVALID;

    json_error_t problem;
    json_t *value = json_loadb(text, length, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &problem);
    if (value) {
        *ret = value;
        return 0;
    }
    if (json_error_code(&problem) == json_error_null_character ||
        json_error_code(&problem) == json_error_null_byte_in_key)
        return error_set(err, ERR_INVALID, "a JSON string holds a NUL, at line %d, column %d",
                         problem.line, problem.column);

    /* jansson goes on to quote the input, which may be a secret. */
    char *quotation = strstr(problem.text, " near '");
    if (quotation)
        *quotation = '\0';
    text_sanitize(problem.text);
    return error_set(err, ERR_INVALID, "malformed JSON at line %d, column %d: %s", problem.line,
                     problem.column, problem.text);
}

static int append_piece(const char *piece, size_t length, void *out)
{
    buf_append(out, piece, length);
    return 0;
}

void json_append(struct buf *out, const json_t *value, size_t flags)
{
    int r = json_dump_callback(value, append_piece, out, flags | JSON_COMPACT | JSON_ENCODE_ANY);
    assert(r == 0);
}

char *json_format(const json_t *value)
{
    struct buf out = {0};
    json_append(&out, value, 0);
    return buf_take(&out);
}

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    size_t left = strlen(text);
    if (text_is_utf8(text, left))
        return json_stringn(text, left);

    AUTO_BUF struct buf clean = {0};
    while (left > 0) {
        size_t length = text_utf8_char(text, left);
        if (length > 0) {
            buf_append(&clean, text, length);
        } else {
            buf_puts(&clean, REPLACEMENT_CHARACTER);
            length = 1;
        }
        text += length;
        left -= length;
    }
    return json_stringn(clean.data, clean.length);
}

const char *json_get_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}
