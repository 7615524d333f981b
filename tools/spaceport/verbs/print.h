/* What the verbs print, apart from a command's own output. Text from the server is made safe for a
 * terminal here. main() checks stdout for write errors, once. */
#pragma once

#include "base/buf.h"

#include <jansson.h>

/* "spaceport: <text>" on stderr. */
void print_notice(const char *format, ...) PRINTF_LIKE(1);

void print_line(const char *text);
void print_json(const json_t *value);
/* The same on one line. */
void print_json_line(const json_t *value);

/* Cells are added row by row, headings first. */
struct table {
    size_t columns;
    char **cells;
    size_t count;
};

/* The headings end with NULL. */
struct table table_start(const char *const *headings);
/* An empty cell shows as "-". */
void table_add(struct table *table, const char *text);
void table_add_bytes(struct table *table, uint64_t bytes);
/* Adds "5m ago" for a time in RFC 3339. */
void table_add_age(struct table *table, const char *time);
/* Prints the table and frees it. */
void table_finish(struct table *table);
