#include "console.h"

#include "base/mem.h"
#include "base/text.h"

#include <string.h>

void console_append(struct console *console, const char *bytes, size_t length)
{
    if (length > CONSOLE_TAIL_BYTES) {
        bytes += length - CONSOLE_TAIL_BYTES;
        length = CONSOLE_TAIL_BYTES;
    }
    size_t kept = MIN(console->length, CONSOLE_TAIL_BYTES - length);
    memmove(console->tail, console->tail + console->length - kept, kept);
    for (size_t i = 0; i < length; i++)
        console->tail[kept + i] = (char)(bytes[i] ?: '?');
    console->length = kept + length;
    console->tail[console->length] = '\0';
}

static const char *find_last(const char *text, const char *wanted)
{
    const char *last = NULL;
    for (const char *found; (found = strstr(text, wanted)); text = found + 1)
        last = found;
    return last;
}

static const char *last_line(const struct console *console)
{
    const char *start = console->tail + console->length;
    while (start > console->tail && strchr("\r\n", start[-1]))
        start--;
    while (start > console->tail && start[-1] != '\n')
        start--;
    return start;
}

bool console_explain(const struct console *console, char *out, size_t size)
{
    /* The agent's last words come before the panic that its exit causes, and say more. */
    const char *agent = find_last(console->tail, "spaceport-agent: ");
    const char *panic = agent ? NULL : find_last(console->tail, "Kernel panic - ");
    const char *line = agent ?: panic ?: last_line(console);
    text_format(out, size, "%.*s", (int)strcspn(line, "\r\n"), line);
    text_sanitize(out);
    return panic != NULL;
}

void console_trace(const struct console *console, char *out, size_t size)
{
    static const char *const marks[] = {"BUG: ", "Oops: ", "RIP: ", "Code: ", "+0x"};
    out[0] = '\0';
    char line[256];
    size_t length = 0;
    for (const char *next = console->tail; *next; next += strspn(next, "\r\n")) {
        int line_length = (int)strcspn(next, "\r\n");
        text_format(line, sizeof(line), "%.*s", line_length, next);
        next += line_length;
        bool telling = false;
        for (size_t i = 0; i < ARRAY_LEN(marks); i++)
            telling |= strstr(line, marks[i]) != NULL;
        /* A frame with a question mark is only a guess of the kernel's. */
        if (!telling || strstr(line, " ? "))
            continue;
        const char *stamp_end = strchr(line, ']');
        text_format(out + length, size - length, "%s;", stamp_end ? stamp_end + 1 : line);
        length = strlen(out);
    }
    text_sanitize(out);
}
