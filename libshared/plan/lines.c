#include "plan/lines.h"

#include "base/text.h"
#include "plan/word.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t"
#define DOCUMENTS_MAX 64

static char *take_line(struct lines *lines)
{
    char *line = strsep(&lines->rest, "\n");
    if (!line)
        return NULL;
    lines->number++;
    for (size_t length = strlen(line); length > 0 && line[length - 1] == '\r';)
        line[--length] = '\0';
    return line;
}

/* The value of "# name = value", or NULL. */
static const char *directive_value(const char *line, const char *name)
{
    line += strspn(line, BLANKS);
    if (*line != '#')
        return NULL;
    line += 1 + strspn(line + 1, BLANKS);
    if (strncasecmp(line, name, strlen(name)) != 0)
        return NULL;
    line += strlen(name);
    line += strspn(line, BLANKS);
    return *line == '=' ? line + 1 + strspn(line + 1, BLANKS) : NULL;
}

int lines_open(struct lines *lines, const char *text, struct error *err)
{
    char *copy = xstrdup(text_after(text, "\xef\xbb\xbf") ?: text);
    *lines = (struct lines){.escape = '\\', .text = copy, .rest = copy};
    /* Amid other lines a CR is a command's own business, as it is to Docker. */
    const char *after_cr = copy + strcspn(copy, "\r\n");
    after_cr += strspn(after_cr, "\r");
    size_t length = strcspn(after_cr, "\n");
    if (length > 0 && !after_cr[length + strspn(after_cr + length, "\r\n")])
        return error_set(err, ERR_INVALID, "its lines end in a bare CR: save it with LF or CRLF");
    while (lines->rest) {
        const char *value = directive_value(lines->rest, "escape");
        if (!value && !directive_value(lines->rest, "syntax") &&
            !directive_value(lines->rest, "check"))
            break;
        take_line(lines);
        if (value && ((*value != '\\' && *value != '`') || value[1 + strspn(value + 1, BLANKS)]))
            return error_set(err, ERR_INVALID, "line %d: the escape character must be \\ or `",
                             lines->number);
        if (value)
            lines->escape = *value;
    }
    return 0;
}

void lines_close(struct lines *lines)
{
    free(take(&lines->text));
}

/* Comments and empty lines count for nothing, even amid a continued line. */
static bool join_lines(struct lines *lines, struct instruction *ret)
{
    for (char *line; (line = take_line(lines));) {
        char *start = line + strspn(line, BLANKS);
        if (!*start || *start == '#')
            continue;
        if (ret->text.length == 0) {
            ret->line = lines->number;
            line = start;
        }
        size_t length = strlen(line);
        while (strchr(BLANKS, line[length - 1]))
            length--;
        bool goes_on = line[length - 1] == lines->escape;
        buf_append(&ret->text, line, length - goes_on);
        if (!goes_on)
            break;
    }
    return ret->text.length > 0;
}

static int read_document(struct lines *lines, json_t *document, bool strips_tabs, struct error *err)
{
    const char *name = json_get_text(document, "name");
    AUTO_BUF struct buf text = {0}, raw = {0};
    for (const char *line; (line = take_line(lines));) {
        buf_printf(&raw, "%s\n", line);
        line += strips_tabs ? strspn(line, "\t") : 0;
        if (text_equal(line, name)) {
            json_object_update_new(
                document, json_pack("{s:s, s:s}", "text", buf_text(&text), "raw", raw.data));
            return 0;
        }
        buf_printf(&text, "%s\n", line);
    }
    return error_set(err, ERR_INVALID, "the here-document is never closed by a line `%.64s`", name);
}

/* For [N]<<[-]NAME at the start of a word. Returns the length of that, or 0 for any other word. */
static size_t read_marker(const char *word, char escape, json_t **ret, bool *strips_tabs)
{
    const char *at = text_after(word + strspn(word, TEXT_DIGITS), "<<");
    if (!at)
        return 0;
    *strips_tabs = *at == '-';
    at += *strips_tabs;
    at += strspn(at, BLANKS);
    if (!*at || !strchr(TEXT_LOWER TEXT_UPPER "_'\"\\", *at))
        return 0;
    const char *end = at + word_length(at, escape);
    AUTO_BUF struct buf name = {0};
    bool is_quoted = false;
    for (; at < end && !strchr(";&|<>()", *at); at++) {
        if (strchr("'\"\\", *at))
            is_quoted = true;
        else
            buf_append(&name, at, 1);
    }
    *ret = json_pack("{s:s%, s:s, s:b}", "word", word, (size_t)(at - word), "name", buf_text(&name),
                     "expands", !is_quoted);
    return (size_t)(end - word);
}

static int read_documents(struct lines *lines, struct instruction *ret, struct error *err)
{
    bool is_arithmetic = false; /* where << shifts */
    for (const char *at = ret->rest; *(at += strspn(at, BLANKS));) {
        json_t *document = NULL;
        bool strips_tabs = false;
        size_t length = is_arithmetic ? 0 : read_marker(at, lines->escape, &document, &strips_tabs);
        if (document) {
            json_array_append_new(ret->documents, document);
            if (json_array_size(ret->documents) > DOCUMENTS_MAX)
                return error_set(err, ERR_INVALID, "over %d here-documents", DOCUMENTS_MAX);
            if (read_document(lines, document, strips_tabs, err) < 0)
                return error_failure(err->code);
        } else {
            length = word_length(at, lines->escape);
            is_arithmetic =
                (is_arithmetic || memmem(at, length, "((", 2)) && !memmem(at, length, "))", 2);
        }
        at += length;
    }
    return 0;
}

int lines_next(struct lines *lines, struct instruction *ret, struct error *err)
{
    if (!join_lines(lines, ret))
        return 0;
    const char *text = ret->text.data;
    size_t length = strcspn(text, BLANKS);
    for (size_t i = 0; i < MIN(length, sizeof(ret->keyword) - 1); i++)
        ret->keyword[i] = (char)toupper((unsigned char)text[i]);
    text_sanitize(ret->keyword);
    ret->rest = text + length + strspn(text + length, BLANKS);
    ret->documents = json_array();
    bool may_have_documents = text_equal(ret->keyword, "RUN") || text_equal(ret->keyword, "COPY") ||
                              text_equal(ret->keyword, "ADD");
    return may_have_documents && read_documents(lines, ret, err) < 0 ? error_failure(err->code) : 1;
}

void instruction_free(struct instruction *instruction)
{
    buf_free(&instruction->text);
    json_decref(take(&instruction->documents));
}
