#include "verbs/units.h"

#include "base/mem.h"
#include "base/text.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

struct unit {
    const char *name;
    uint64_t factor;
};

/* Parses up to six digits, up to three decimals and a unit; rounds up. Such a number times a
 * factor of up to 2^30 cannot overflow. Returns 0 if the text is malformed. */
static uint64_t parse_scaled(const char *text, const struct unit *units)
{
    size_t digits = strspn(text, TEXT_DIGITS);
    size_t decimals = text[digits] == '.' ? strspn(text + digits + 1, TEXT_DIGITS) : 0;
    if (digits + decimals == 0 || digits > 6 || decimals > 3)
        return 0;

    uint64_t thousandths = 0;
    for (size_t i = 0; i < digits; i++)
        thousandths = thousandths * 10 + (uint64_t)(text[i] - '0');
    for (size_t i = 0; i < 3; i++)
        thousandths =
            thousandths * 10 + (i < decimals ? (uint64_t)(text[digits + 1 + i] - '0') : 0);

    const char *name = text + digits + (decimals ? decimals + 1 : 0);
    for (const struct unit *unit = units; unit->name; unit++)
        if (strcasecmp(name, unit->name) == 0)
            return (thousandths * unit->factor + 999) / 1000;
    return 0;
}

int units_parse_size(const char *text, uint64_t *ret_mib, struct error *err)
{
    static const struct unit units[] = {
        {"", 1},         {"m", 1},        {"mb", 1},        {"mi", 1},        {"mib", 1},
        {"g", 1 << 10},  {"gb", 1 << 10}, {"gi", 1 << 10},  {"gib", 1 << 10}, {"t", 1 << 20},
        {"tb", 1 << 20}, {"ti", 1 << 20}, {"tib", 1 << 20}, {NULL, 0},
    };
    uint64_t mib = parse_scaled(text, units);
    if (mib == 0)
        return error_set(err, ERR_INVALID, "'%s' is not a size such as 512M or 2G", text);
    *ret_mib = mib;
    return 0;
}

int units_parse_duration(const char *text, char out[DURATION_SIZE], struct error *err)
{
    static const struct unit units[] = {
        {"", 1000},     {"ms", 1},       {"s", 1000}, {"m", 60000},
        {"h", 3600000}, {"d", 86400000}, {NULL, 0},
    };
    uint64_t ms = parse_scaled(text, units);
    if (ms == 0 || ms / 1000 > 999999999)
        return error_set(err, ERR_INVALID, "'%s' is not a duration such as 30s, 5m or 2h", text);
    text_format(out, DURATION_SIZE, "%" PRIu64 ".%03" PRIu64 "s", ms / 1000, ms % 1000);
    return 0;
}

int units_parse_signal(const char *text, int *ret, struct error *err)
{
    uint64_t number;
    if (text_to_u64(text, 64, &number) && number > 0) {
        *ret = (int)number;
        return 0;
    }
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (int candidate = 1; candidate <= SIGSYS; candidate++) {
        const char *known = sigabbrev_np(candidate);
        if (known && strcasecmp(name, known) == 0) {
            *ret = candidate;
            return 0;
        }
    }
    return error_set(err, ERR_INVALID, "'%s' is not a signal such as TERM, or 1 to 64", text);
}

void units_format_size(uint64_t mib, char *out, size_t size)
{
    bool whole_gib = mib > 0 && mib % 1024 == 0;
    text_format(out, size, "%" PRIu64 "%s", whole_gib ? mib / 1024 : mib, whole_gib ? "G" : "M");
}

void units_format_bytes(uint64_t bytes, char *out, size_t size)
{
    static const char letters[] = "BKMGTPE";
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 999.5; unit++)
        value /= 1024;
    text_format(out, size, "%.*f%c", unit > 0 && value < 9.95, value, letters[unit]);
}
