/* Structured logs: one line per event on standard error, as JSON or as text. Values are escaped,
 * so text from users and guests is safe to log. Secrets never are. Any thread may log.
 *
 *     log_info("sandbox created", LOG_TEXT("sandbox", id), LOG_INT("took_ms", took_ms));
 */
#pragma once

#include "base/buf.h"

enum log_level {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARN,
    LOG_LEVEL_ERROR
};

struct log_field {
    const char *key;
    const char *text; /* NULL for a number */
    int64_t number;
};

#define LOG_TEXT(key, value) ((struct log_field){key, (const char *){value} ?: "", 0})
#define LOG_INT(key, value) ((struct log_field){key, NULL, (int64_t)(value)})
#define LOG_ERROR(err) ((struct log_field){"error", (err)->message, 0})

/* level is "debug", "info", "warn" or "error". `program` must outlive all logging. */
void log_init(const char *program, const char *level, bool json);

/* Appends the text as a JSON string with no control character in it, cut at 2 KiB. */
void log_quote(struct buf *out, const char *text);

/* The fields end with one whose key is NULL. */
void log_write(enum log_level level, const char *message, const struct log_field *fields);

#define log_at(level, message, ...) \
    log_write(level, message, (const struct log_field[]){__VA_ARGS__ __VA_OPT__(, ){0}})
#define log_debug(...) log_at(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_at(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warn(...) log_at(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_error(...) log_at(LOG_LEVEL_ERROR, __VA_ARGS__)
