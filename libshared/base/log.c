#include "base/log.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "base/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define VALUE_MAX_BYTES 2048

static const char *const level_names[] = {"debug", "info", "warn", "error"};

static struct {
    const char *program;
    enum log_level level;
    bool json;
} config = {.program = "spaceport", .level = LOG_LEVEL_INFO};

void log_init(const char *program, const char *level, bool json)
{
    config.program = program;
    config.json = json;
    for (size_t i = 0; i < ARRAY_LEN(level_names); i++)
        if (text_equal(level, level_names[i]))
            config.level = i;
}

void log_quote(struct buf *out, const char *text)
{
    size_t length = strnlen(text, VALUE_MAX_BYTES);
    buf_puts(out, "\"");
    while (length > 0) {
        size_t size = text_utf8_char(text, length);
        if (size == 0)
            buf_puts(out, "\\ufffd");
        else if (text_is_control(text))
            buf_printf(out, "\\u%04x", (uint8_t)text[size - 1]);
        else if (*text == '"' || *text == '\\')
            buf_printf(out, "\\%c", *text);
        else
            buf_append(out, text, size);
        text += size ?: 1;
        length -= size ?: 1;
    }
    buf_puts(out, "\"");
}

static void add_field(struct buf *line, const struct log_field *field)
{
    buf_printf(line, config.json ? ",\"%s\":" : " %s=", field->key);
    if (field->text)
        log_quote(line, field->text);
    else
        buf_printf(line, "%" PRId64, field->number);
}

void log_write(enum log_level level, const char *message, const struct log_field *fields)
{
    if (level < config.level)
        return;
    int saved_errno = errno;

    char now[RFC3339_SIZE];
    clock_format(clock_unix_ms(), now);
    AUTO_BUF struct buf line = {0};
    if (config.json)
        buf_printf(&line, "{\"time\":\"%s\",\"level\":\"%s\",\"service\":\"%s\",\"message\":", now,
                   level_names[level], config.program);
    else
        buf_printf(&line, "%s %-5s %s ", now, level_names[level], config.program);
    log_quote(&line, message);

    bool names_request = false;
    for (; fields->key; fields++) {
        add_field(&line, fields);
        names_request |= text_equal(fields->key, "request_id");
    }
    const struct trace *trace = trace_current();
    if (trace) {
        char trace_id[TRACE_ID_LENGTH + 1];
        text_copy(trace_id, sizeof(trace_id), trace->traceparent + TRACE_ID_OFFSET);
        if (!names_request)
            add_field(&line, &LOG_TEXT("request_id", trace->request_id));
        add_field(&line, &LOG_TEXT("trace_id", trace_id));
    }
    buf_puts(&line, config.json ? "}\n" : "\n");

    /* One write, so that lines from several threads and processes do not mix. */
    struct error ignored;
    fs_write_all(STDERR_FILENO, line.data, line.length, &ignored);
    errno = saved_errno;
}
