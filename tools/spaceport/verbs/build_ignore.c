#include "verbs/build_ignore.h"

#include "base/buf.h"
#include "base/text.h"

#include <fnmatch.h>
#include <string.h>

/* Of the set that starts at `pattern`, or 0 if it is never closed. */
static size_t set_length(const char *pattern)
{
    for (size_t i = 2; pattern[1] && pattern[i]; i++)
        if (pattern[i] == ']' && pattern[i - 1] != '\\')
            return i + 1;
    return 0;
}

static bool is_well_formed(const char *pattern)
{
    for (; *pattern; pattern++) {
        if (*pattern == '[' && set_length(pattern) == 0)
            return false;
        if (*pattern == '[')
            pattern += set_length(pattern) - 1;
        else if (*pattern == '\\' && !*++pattern)
            return false;
    }
    return true;
}

/* Drops ".", ".." and spare slashes. */
static void clean(char *pattern, struct buf *out)
{
    for (char *part; (part = strsep(&pattern, "/"));) {
        if (text_equal(part, "..") && out->length > 0) {
            out->length = (size_t)((strrchr(out->data, '/') ?: out->data) - out->data);
            out->data[out->length] = '\0';
        } else if (*part && !text_equal(part, ".")) {
            buf_printf(out, "%s%s", out->length > 0 ? "/" : "", part);
        }
    }
}

int ignore_parse(const char *text, struct ignore *ret, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(text);
    int number = 0;
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        number++;
        line = text_trim(line);
        bool is_exception = *line == '!';
        if (*line == '#')
            continue;
        AUTO_BUF struct buf pattern = {0};
        clean(text_trim(line + is_exception), &pattern);
        if (pattern.length == 0)
            continue;
        if (!is_well_formed(pattern.data))
            return error_set(err, ERR_INVALID, "line %d has an open [, or ends with \\", number);
        ret->patterns = xreallocarray(ret->patterns, ret->count + 1, sizeof(*ret->patterns));
        ret->patterns[ret->count++] = xasprintf("%c%s", is_exception ? '!' : ' ', pattern.data);
        ret->has_exceptions |= is_exception;
    }
    return 0;
}

void ignore_free(struct ignore *ignore)
{
    for (size_t i = 0; i < ignore->count; i++)
        free(ignore->patterns[i]);
    free(ignore->patterns);
    *ignore = (struct ignore){0};
}

/* Each of these takes the next piece of a pattern, and returns its length. `reached` says for each
 * place in the path whether the pattern so far can end there, so nothing is ever tried twice. */

static size_t take_stars(const char *pattern, const char *path, size_t length, bool *reached)
{
    bool crosses = pattern[1] == '*', wants_slash = crosses && pattern[2] == '/', is_open = false;
    for (size_t i = 0; i <= length; i++) {
        bool was_reached = reached[i];
        reached[i] |= is_open && (!wants_slash || path[i - 1] == '/');
        is_open = (is_open || was_reached) && (crosses || path[i] != '/');
    }
    return 1 + crosses + wants_slash;
}

static size_t take_character(const char *pattern, const char *path, size_t length, bool *reached)
{
    size_t taken = *pattern == '[' ? set_length(pattern) : *pattern == '\\' ? 2 : 1;
    AUTO_FREE char *set = *pattern == '[' ? xstrndup(pattern, taken) : NULL;
    reached[length] = false;
    for (size_t i = length; i-- > 0;) {
        if (!reached[i])
            continue;
        reached[i] = false;
        if (*pattern == '?' && path[i] != '/')
            reached[i + (text_utf8_char(path + i, length - i) ?: 1)] = true;
        else if (set ? fnmatch(set, (char[]){path[i], '\0'}, FNM_PATHNAME) == 0
                     : path[i] == pattern[taken - 1])
            reached[i + 1] = true;
    }
    return taken;
}

static bool matches(const char *pattern, const char *path)
{
    size_t length = strlen(path);
    AUTO_FREE bool *reached = xcalloc(length + 1, sizeof(*reached));
    reached[0] = true;
    while (*pattern && memchr(reached, true, length + 1))
        pattern += (*pattern == '*' ? take_stars : take_character)(pattern, path, length, reached);
    for (size_t i = 1; i <= length; i++)
        if (reached[i] && (i == length || path[i] == '/'))
            return true;
    return false;
}

bool ignore_covers(const struct ignore *ignore, const char *path)
{
    for (size_t i = ignore->count; i-- > 0;)
        if (matches(ignore->patterns[i] + 1, path))
            return ignore->patterns[i][0] != '!';
    return false;
}
