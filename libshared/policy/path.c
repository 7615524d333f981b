/* A normal path has no dot segment, and nothing that a server could turn into one or into a
 * separator: by decoding it once or twice, by folding Unicode, or by cutting a segment short. */
#include "policy/path.h"

#include "base/text.h"

#include <string.h>

#define UNRESERVED TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-._~"
#define DELIMITERS "!$&'()*+,;=:@"

static bool is_among(char c, const char *set)
{
    return c && strchr(set, c);
}

static int refuse(struct error *err, const char *what)
{
    return error_set(err, ERR_INVALID, "the path has %s", what);
}

static int hex_value(char c)
{
    if (!is_among(c, TEXT_HEX "ABCDEF"))
        return -1;
    return c <= '9' ? c - '0' : (c | 0x20) - 'a' + 10;
}

/* Appends a segment's normal form to `normal`, and what it stands for to `plain`. */
static int read_segment(const char *text, size_t length, struct buf *normal, struct buf *plain,
                        struct error *err)
{
    for (size_t i = 0; i < length; i++) {
        char c = text[i];
        bool is_escaped = c == '%';
        if (is_escaped) {
            if (length - i < 3 || hex_value(text[i + 1]) < 0 || hex_value(text[i + 2]) < 0)
                return refuse(err, "a malformed escape");
            c = (char)(16 * hex_value(text[i + 1]) + hex_value(text[i + 2]));
            i += 2;
        }
        if (is_escaped && is_among(c, "./\\%"))
            return refuse(err, "an escaped '.', '/', '\\' or '%'");
        if (!is_escaped && is_among(c, "\\?#"))
            return refuse(err, "a '\\', '?' or '#'");
        buf_append(plain, &c, 1);
        if (is_among(c, UNRESERVED) || (!is_escaped && is_among(c, DELIMITERS)))
            buf_append(normal, &c, 1);
        else
            buf_printf(normal, "%%%02X", (uint8_t)c);
    }
    return 0;
}

/* For a segment that is neither empty, "." nor "..". */
static int check_segment(const struct buf *plain, struct error *err)
{
    /* NFKC turns these into dots, '/', '\\', '%' or ';'. */
    static const char *const lookalikes[] = {
        "\u037e", "\u2024", "\u2025", "\u2026", "\ufe14", "\ufe19", "\ufe30", "\ufe52",
        "\ufe54", "\ufe68", "\ufe6a", "\uff05", "\uff0e", "\uff0f", "\uff1b", "\uff3c",
    };
    for (size_t at = 0, size; at < plain->length; at += size) {
        const char *next = plain->data + at;
        size = *next ? text_utf8_char(next, plain->length - at) : 0;
        if (size == 0 || text_is_control(next))
            return refuse(err, "a control character, or bytes that are not UTF-8");
        for (size_t i = 0; size > 1 && i < ARRAY_LEN(lookalikes); i++)
            if (text_after(next, lookalikes[i]))
                return refuse(err, "a character that can be read as a dot or a separator");
    }
    /* Some servers drop a segment's parameters, or its last dots and spaces. */
    if (strspn(plain->data, ". ") == strcspn(plain->data, ";?#"))
        return refuse(err, "a segment that can be read as a dot segment, or as empty");
    return 0;
}

static int normalize(const char *text, size_t length, bool resolve_dots, struct buf *out,
                     struct error *err)
{
    if (length > 0 && text[0] != '/')
        return refuse(err, "no '/' at its start");
    if (memmem(text, length, "//", 2))
        return refuse(err, "\"//\"");

    /* Before each segment, `normal` ends with a '/'. */
    AUTO_BUF struct buf normal = {0}, plain = {0};
    buf_puts(&normal, "/");
    for (size_t at = 1, size; at < length; at += size + 1) {
        const char *segment = text + at, *slash = memchr(segment, '/', length - at);
        size = slash ? (size_t)(slash - segment) : length - at;
        if (size > 2 || memcmp(segment, "..", size) != 0) {
            buf_clear(&plain);
            if (read_segment(segment, size, &normal, &plain, err) < 0 ||
                check_segment(&plain, err) < 0)
                return ERR_INVALID;
            buf_puts(&normal, slash ? "/" : "");
        } else if (!resolve_dots) {
            return refuse(err, "a dot segment");
        } else if (size == 2) {
            const char *parent = memrchr(normal.data, '/', normal.length - 1);
            if (!parent)
                return refuse(err, "a \"..\" above its root");
            normal.length = (size_t)(parent - normal.data) + 1;
        }
    }
    buf_append(out, normal.data, normal.length);
    return 0;
}

int path_normalize(const char *text, size_t length, struct buf *out, struct error *err)
{
    return normalize(text, length, true, out, err);
}

int path_normalize_prefix(const char *text, size_t length, struct buf *out, struct error *err)
{
    if (length == 0 || length > PATH_PREFIX_MAX)
        return error_set(err, ERR_INVALID, "expected a path of 1 to %d bytes, such as /v1",
                         PATH_PREFIX_MAX);
    if (memchr(text, '%', length))
        return refuse(err, "a '%'; write the character that it stands for");
    return normalize(text, length, false, out, err);
}
