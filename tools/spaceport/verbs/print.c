#include "verbs/print.h"

#include "base/clock.h"
#include "base/text.h"
#include "verbs/units.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

void print_notice(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    text_sanitize(text);
    fprintf(stderr, "spaceport: %s\n", text);
}

void print_line(const char *text)
{
    AUTO_FREE char *safe = xstrdup(text);
    text_sanitize(safe);
    puts(safe);
}

void print_json(const json_t *value)
{
    /* JSON by itself lets the C1 controls through. */
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
    putchar('\n');
}

void print_json_line(const json_t *value)
{
    json_dumpf(value, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
    putchar('\n');
}

struct table table_start(const char *const *headings)
{
    struct table table = {0};
    for (; headings[table.columns]; table.columns++)
        table_add(&table, headings[table.columns]);
    return table;
}

void table_add(struct table *table, const char *text)
{
    char *cell = xstrdup(*text ? text : "-");
    text_sanitize(cell);
    table->cells = xreallocarray(table->cells, table->count + 1, sizeof(*table->cells));
    table->cells[table->count++] = cell;
}

void table_add_bytes(struct table *table, uint64_t bytes)
{
    char text[16];
    units_format_bytes(bytes, text, sizeof(text));
    table_add(table, text);
}

void table_add_age(struct table *table, const char *time)
{
    static const struct {
        int64_t seconds;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};

    struct tm fields = {0};
    if (!strptime(time, "%Y-%m-%dT%H:%M:%S", &fields)) {
        table_add(table, time);
        return;
    }
    int64_t age_s = clock_unix_ms() / 1000 - timegm(&fields);
    size_t unit = 0;
    while (unit + 1 < ARRAY_LEN(units) && age_s < units[unit].seconds)
        unit++;
    AUTO_FREE char *text =
        xasprintf("%" PRId64 "%c ago", MAX(age_s, 0) / units[unit].seconds, units[unit].letter);
    table_add(table, text);
}

static int count_characters(const char *text)
{
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

void table_finish(struct table *table)
{
    AUTO_FREE int *widths = xcalloc(table->columns, sizeof(*widths));
    for (size_t i = 0; i < table->count; i++) {
        int *width = &widths[i % table->columns];
        *width = MAX(*width, count_characters(table->cells[i]));
    }
    for (size_t i = 0; i < table->count; i++) {
        size_t column = i % table->columns;
        const char *cell = table->cells[i];
        if (column + 1 == table->columns)
            puts(cell);
        else
            printf("%s%*s", cell, widths[column] - count_characters(cell) + 2, "");
        free(table->cells[i]);
    }
    free(table->cells);
    *table = (struct table){0};
}
