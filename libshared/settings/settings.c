#include "settings/settings.h"

#include "base/address.h"
#include "base/text.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum kind {
    KIND_TEXT,
    KIND_SECRET,
    KIND_PATH,
    KIND_ADDRESS,
    KIND_CHOICE,
    KIND_BOOL,
    KIND_INT
};

struct row {
    const char *name, *fallback, *help;
    unsigned programs;
    void *field;
    enum kind kind;
    const char *choices;
    int64_t min, max;
};

#define ROW_TEXT .kind = KIND_TEXT
#define ROW_SECRET .kind = KIND_SECRET
#define ROW_PATH .kind = KIND_PATH
#define ROW_ADDRESS .kind = KIND_ADDRESS
#define ROW_CHOICE(list) .kind = KIND_CHOICE, .choices = (list)
#define ROW_BOOL .kind = KIND_BOOL
#define ROW_INT(low, high) .kind = KIND_INT, .min = (low), .max = (high)

struct settings settings;

static const struct row rows[] = {
#define SETTING(id, variable, readers, type, value, text) \
    {.name = (variable),                                  \
     .fallback = (value),                                 \
     .help = (text),                                      \
     .programs = (readers),                               \
     .field = &settings.id,                               \
     ROW_##type},
#include "settings/all.def"
#undef SETTING
};

/* The trimmed copies that string settings point into. */
static char *copies[ARRAY_LEN(rows)];

static bool is_among(const char *value, const char *choices)
{
    size_t length = strlen(value);
    for (const char *choice = choices;;) {
        const char *end = strchrnul(choice, '|');
        if ((size_t)(end - choice) == length && memcmp(choice, value, length) == 0)
            return true;
        if (!*end)
            return false;
        choice = end + 1;
    }
}

static int parse_bool(const char *value, bool *ret, struct error *err)
{
    static const char *const words[] = {"0", "1", "false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (strcasecmp(value, words[i]) == 0) {
            *ret = i % 2;
            return 0;
        }
    }
    return error_set(err, ERR_INVALID, "expected 1 or 0");
}

static int parse(const struct row *row, const char *value, struct error *err)
{
    if (row->kind == KIND_BOOL)
        return parse_bool(value, row->field, err);
    if (row->kind == KIND_INT) {
        uint64_t number;
        if (!text_to_u64(value, row->max, &number) || (int64_t)number < row->min)
            return error_set(err, ERR_INVALID,
                             "expected a whole number from %" PRId64 " to %" PRId64, row->min,
                             row->max);
        *(int64_t *)row->field = (int64_t)number;
        return 0;
    }

    struct address address;
    if (value[0] && row->kind == KIND_PATH && value[0] != '/')
        return error_set(err, ERR_INVALID, "expected an absolute path");
    if (value[0] && row->kind == KIND_ADDRESS && address_parse(value, &address, err) < 0)
        return ERR_INVALID;
    if (value[0] && row->kind == KIND_CHOICE && !is_among(value, row->choices))
        return error_set(err, ERR_INVALID, "expected one of %s", row->choices);
    *(const char **)row->field = value;
    return 0;
}

int settings_load(unsigned programs, struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        const struct row *row = &rows[i];
        int result = parse(row, row->fallback, err);
        assert(result == 0);

        free(copies[i]);
        copies[i] = xstrdup((row->programs & programs ? getenv(row->name) : NULL) ?: "");
        char *value = text_trim(copies[i]);
        if (value[0] && parse(row, value, err) < 0) {
            text_sanitize(value);
            return error_wrap(err, "%s=%.200s", row->name, value);
        }
    }
    return 0;
}

unsigned settings_readers(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(rows); i++)
        if (text_equal(rows[i].name, name))
            return rows[i].programs;
    return 0;
}

static void describe_type(const struct row *row, struct buf *out)
{
    static const char *const names[] = {[KIND_TEXT] = "text",
                                        [KIND_SECRET] = "secret",
                                        [KIND_PATH] = "path",
                                        [KIND_ADDRESS] = "address",
                                        [KIND_BOOL] = "0 or 1"};
    if (row->kind == KIND_INT)
        buf_printf(out, "%" PRId64 " to %" PRId64, row->min, row->max);
    else if (row->kind == KIND_CHOICE)
        for (const char *next = row->choices; *next; next++)
            buf_append(out, *next == '|' ? ", " : next, *next == '|' ? 2 : 1);
    else
        buf_puts(out, names[row->kind]);
}

void settings_help(unsigned programs, struct buf *out)
{
    for (const struct row *row = rows; row < rows + ARRAY_LEN(rows); row++) {
        if (!(row->programs & programs))
            continue;
        buf_printf(out, "  %s (", row->name);
        describe_type(row, out);
        buf_printf(out, "%s%s)\n      %s\n", row->fallback[0] ? "; default " : "", row->fallback,
                   row->help);
    }
}

static void describe_readers(unsigned programs, struct buf *out)
{
    static const char *const names[] = {"api",     "scheduler", "vm-manager", "store",
                                        "gateway", "CLI",       "broker"};
    const char *separator = "";
    if ((programs & FOR_SERVICES) == FOR_SERVICES) {
        buf_puts(out, "all services");
        programs &= ~FOR_SERVICES;
        separator = ", ";
    }
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (programs & 1U << i) {
            buf_printf(out, "%s%s", separator, names[i]);
            separator = ", ";
        }
    }
}

void settings_markdown(struct buf *out)
{
    buf_puts(out, "| Setting | Read by | Values | Default | Meaning |\n|---|---|---|---|---|\n");
    for (const struct row *row = rows; row < rows + ARRAY_LEN(rows); row++) {
        buf_printf(out, "| `%s` | ", row->name);
        describe_readers(row->programs, out);
        buf_puts(out, " | ");
        describe_type(row, out);
        const char *tick = row->fallback[0] ? "`" : "";
        buf_printf(out, " | %s%s%s | %s |\n", tick, row->fallback, tick, row->help);
    }
}
