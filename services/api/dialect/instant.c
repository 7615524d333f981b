#include "dialect/instant.h"

#include "base/text.h"

#include <string.h>

/* Reads a number of exactly so many digits, and then one of `ends` unless that is empty. */
static bool take_number(const char **text, size_t digits, int min, int max, const char *ends,
                        int *ret)
{
    if (strspn(*text, TEXT_DIGITS) != digits)
        return false;
    for (*ret = 0; digits > 0; digits--)
        *ret = *ret * 10 + *(*text)++ - '0';
    if (*ends && !(**text && strchr(ends, *(*text)++)))
        return false;
    return *ret >= min && *ret <= max;
}

static int days_in(int year, int month)
{
    if (month == 2)
        return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) ? 29 : 28;
    return month == 4 || month == 6 || month == 9 || month == 11 ? 30 : 31;
}

bool instant_is_valid(const char *text)
{
    int year, month, other;
    if (!take_number(&text, 4, 1, 9999, "-", &year) || !take_number(&text, 2, 1, 12, "-", &month) ||
        !take_number(&text, 2, 1, days_in(year, month), "Tt", &other) ||
        !take_number(&text, 2, 0, 23, ":", &other) || !take_number(&text, 2, 0, 59, ":", &other) ||
        !take_number(&text, 2, 0, 59, "", &other))
        return false;
    if (*text == '.') {
        size_t digits = strspn(++text, TEXT_DIGITS);
        if (digits == 0 || digits > 9)
            return false;
        text += digits;
    }
    if (*text != '+' && *text != '-')
        return text_equal(text, "Z") || text_equal(text, "z");
    text++;
    return take_number(&text, 2, 0, 15, ":", &other) && take_number(&text, 2, 0, 59, "", &other) &&
           !*text;
}
