#include "dialect/duration.h"

#include "base/mem.h"
#include "base/text.h"

#include <string.h>

#define LENGTH_MAX 24
#define INTEGER_DIGITS_MAX 9
/* Whole seconds are shown as such, and what is shown must be taken back. */
#define SECONDS_DIGITS_MAX 10

static const struct unit {
    const char *name;
    int64_t ms;
    size_t fraction_digits_max;
} units[] = {{"s", 1000, 9}, {"m", 60000, 10}, {"h", 3600000, 11}, {"d", 86400000, 11}};

static int64_t digits_value(const char *digits, size_t count)
{
    int64_t value = 0;
    for (size_t i = 0; i < count; i++)
        value = value * 10 + (digits[i] - '0');
    return value;
}

static bool parse(const char *text, size_t digits_max, int64_t *ret_ms, bool *is_exact)
{
    size_t integer_digits = strspn(text, TEXT_DIGITS);
    if (strlen(text) > LENGTH_MAX || integer_digits == 0 || integer_digits > digits_max)
        return false;
    bool has_point = text[integer_digits] == '.';
    const char *fraction = text + integer_digits + has_point;
    size_t fraction_digits = strspn(fraction, TEXT_DIGITS);
    if (has_point && fraction_digits == 0)
        return false;

    const struct unit *unit = NULL;
    for (size_t i = 0; i < ARRAY_LEN(units); i++)
        if (text_equal(fraction + fraction_digits, units[i].name))
            unit = &units[i];
    while (fraction_digits > 0 && fraction[fraction_digits - 1] == '0')
        fraction_digits--;
    if (!unit || fraction_digits > unit->fraction_digits_max)
        return false;

    int64_t scale = 1;
    for (size_t i = 0; i < fraction_digits; i++)
        scale *= 10;
    /* The largest product, 10^11 * 86400000, is just below 2^63. */
    int64_t scaled_ms = digits_value(fraction, fraction_digits) * unit->ms;
    int64_t ms = digits_value(text, integer_digits) * unit->ms + (scaled_ms + scale - 1) / scale;
    if (ms == 0)
        return false;
    *ret_ms = ms;
    *is_exact = scaled_ms % scale == 0;
    return true;
}

bool duration_parse(const char *text, int64_t *ret_ms)
{
    bool is_exact;
    return parse(text, INTEGER_DIGITS_MAX, ret_ms, &is_exact);
}

bool duration_parse_seconds(const char *text, int64_t *ret_s)
{
    int64_t ms;
    bool is_exact;
    if (!parse(text, SECONDS_DIGITS_MAX, &ms, &is_exact) || !is_exact || ms % 1000 != 0)
        return false;
    *ret_s = ms / 1000;
    return true;
}
