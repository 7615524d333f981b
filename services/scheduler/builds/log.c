#include "base/text.h"
#include "build.h"
#include "output.h"
#include "scheduler.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define OUTPUT_MAX_BYTES MIB(4)
/* What a row costs beside its text, so that empty lines are limited too. */
#define ROW_BYTES 64
#define TAIL_LINES 50
#define FLUSH_DELAY_MS 100
#define FLUSH_LINES 1000

struct build_log {
    json_t *waiting; /* [step, kind, text] each */
    /* Once the log is full: a ring of the step's latest lines, which costs a flood little. */
    struct {
        const char *kind;
        char text[sizeof((struct output){0}.line)];
    } tail[TAIL_LINES];
    size_t tail_count;
    int64_t flush_due;
    size_t output_bytes;
    struct output streams[2];
    char last_line[200];
};

struct stream {
    struct build *build;
    const char *kind;
};

struct build_log *build_log_new(void)
{
    struct build_log *log = xcalloc(1, sizeof(*log));
    log->waiting = json_array();
    log->flush_due = NO_DEADLINE;
    return log;
}

void build_log_free(struct build_log *log)
{
    json_decref(log->waiting);
    free(log);
}

static void add_row(const struct build *build, const char *kind, const char *text)
{
    struct build_log *log = build->log;
    json_array_append_new(log->waiting, json_pack("[i, s, o]", build->step, kind, json_text(text)));
    int64_t due = deadline_in(json_array_size(log->waiting) < FLUSH_LINES ? FLUSH_DELAY_MS : 0);
    log->flush_due = MIN(log->flush_due, due);
}

void build_say(struct build *build, const char *kind, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    text_sanitize(text);
    add_row(build, kind, text);
}

static void add_line(const char *line, void *arg)
{
    const struct stream *stream = arg;
    struct build_log *log = stream->build->log;
    if (*line)
        text_copy(log->last_line, sizeof(log->last_line), line);
    log->output_bytes += strlen(line) + ROW_BYTES;
    if (log->output_bytes <= OUTPUT_MAX_BYTES) {
        add_row(stream->build, stream->kind, line);
        return;
    }
    size_t place = log->tail_count++ % TAIL_LINES;
    log->tail[place].kind = stream->kind;
    text_copy(log->tail[place].text, sizeof(log->tail[place].text), line);
}

static struct stream stream_of(struct build *build, bool is_stderr)
{
    return (struct stream){build, is_stderr ? "stderr" : "stdout"};
}

void build_add_output(struct build *build, bool is_stderr, const void *data, size_t length)
{
    struct stream stream = stream_of(build, is_stderr);
    output_add(&build->log->streams[is_stderr], data, length, add_line, &stream);
}

void build_end_output(struct build *build, struct buf *last_line)
{
    struct build_log *log = build->log;
    for (size_t i = 0; i < ARRAY_LEN(log->streams); i++) {
        struct stream stream = stream_of(build, i);
        output_end(&log->streams[i], add_line, &stream);
    }
    size_t dropped = log->tail_count - MIN(log->tail_count, TAIL_LINES);
    if (dropped > 0)
        build_say(build, "info", "the log is full: %zu lines are left out here", dropped);
    for (size_t i = dropped; i < log->tail_count; i++)
        add_row(build, log->tail[i % TAIL_LINES].kind, log->tail[i % TAIL_LINES].text);
    if (last_line)
        buf_puts(last_line, log->last_line);
    log->tail_count = 0;
    log->last_line[0] = '\0';
}

int64_t build_flush_due(const struct build *build)
{
    return build->log->flush_due;
}

int build_flush(struct build *build, struct db *transaction, struct error *err)
{
    static const char sql[] =
        "INSERT INTO build_logs (build_id, sequence, step, kind, text) "
        "SELECT id, (SELECT coalesce(max(sequence), 0) FROM build_logs WHERE build_id = $1) + n,"
        "  (line->0)::integer, line->>1, line->>2 "
        "FROM builds, jsonb_array_elements($3) WITH ORDINALITY AS lines (line, n) "
        "WHERE id = $1 AND attempts = $2";
    struct build_log *log = build->log;
    if (json_array_size(log->waiting) == 0)
        return 0;
    AUTO_FREE char *lines = json_format(log->waiting);
    /* Canceled midway, it could not tell whether the lines are in. */
    bool was_shielded = coro_shield(true);
    int result = execute(transaction ?: scheduler.db, sql,
                         DB_ARGS(build->id, DB_INT(build->attempt), lines), err);
    coro_shield(was_shielded);
    if (result < 0)
        return result;
    json_array_clear(log->waiting);
    log->flush_due = NO_DEADLINE;
    queue_publish(scheduler.queue, build->id);
    return 0;
}
