#include "dialect/file_options.h"

#include "base/mem.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

#define BILLION 1000000000
#define DECIMALS_MAX 9
#define LAST_SECOND_OF_YEAR_9999 INT64_C(253402300799)

bool file_parse_range(const char *text, Guest__FileRead *ret)
{
    if (strncasecmp(text, "bytes=", strlen("bytes=")) != 0)
        return false;
    AUTO_FREE char *copy = xstrdup(text + strlen("bytes="));
    char *to = text_trim(copy), *from = strsep(&to, "-");
    uint64_t first = 0, last = INT64_MAX;
    if (!to || (!*from && !*to) || (*from && !text_to_u64(from, INT64_MAX, &first)) ||
        (*to && !text_to_u64(to, INT64_MAX, &last)) || last < first)
        return false;
    ret->offset = first;
    ret->from_end = !*from;
    ret->length = ret->from_end ? last : last - first + 1;
    return true;
}

bool file_parse_content_range(const char *text, uint64_t *ret_offset, uint64_t *ret_length)
{
    if (strncasecmp(text, "bytes ", strlen("bytes ")) != 0)
        return false;
    AUTO_FREE char *copy = xstrdup(text + strlen("bytes "));
    char *whole = copy, *from = strsep(&whole, "-"), *to = strsep(&whole, "/");
    uint64_t first, last, size = INT64_MAX;
    if (!whole || !text_to_u64(from, INT64_MAX, &first) || !text_to_u64(to, INT64_MAX, &last) ||
        (!text_equal(whole, "*") && !text_to_u64(whole, INT64_MAX, &size)) || last < first ||
        last >= size)
        return false;
    *ret_offset = first;
    *ret_length = last - first + 1;
    return true;
}

bool file_parse_mode(const char *text, uint32_t *ret)
{
    if (!text_is_made_of(text, "01234567", 5) || strtoul(text, NULL, 8) > 07777)
        return false;
    *ret = (uint32_t)strtoul(text, NULL, 8);
    return true;
}

bool file_parse_time(const char *text, Guest__FileTime *ret)
{
    bool is_negative = *text == '-';
    AUTO_FREE char *copy = xstrdup(text + is_negative);
    char *decimals = copy, *whole = strsep(&decimals, ".");
    uint64_t seconds, fraction = 0;
    if (!text_to_u64(whole, LAST_SECOND_OF_YEAR_9999, &seconds) ||
        (decimals &&
         (strlen(decimals) > DECIMALS_MAX || !text_to_u64(decimals, BILLION, &fraction))))
        return false;
    for (size_t i = decimals ? strlen(decimals) : 0; i < DECIMALS_MAX; i++)
        fraction *= 10;
    bool borrows = is_negative && fraction > 0;
    ret->seconds = is_negative ? -(int64_t)seconds - borrows : (int64_t)seconds;
    ret->nanoseconds = (uint32_t)(borrows ? BILLION - fraction : fraction);
    return true;
}

void file_format_time(const Guest__FileTime *time, char out[FILE_TIME_SIZE])
{
    bool is_negative = time->seconds < 0, borrows = is_negative && time->nanoseconds > 0;
    text_format(out, FILE_TIME_SIZE, "%s%" PRIu64 ".%09" PRIu32, is_negative ? "-" : "",
                is_negative ? -(uint64_t)time->seconds - borrows : (uint64_t)time->seconds,
                borrows ? BILLION - time->nanoseconds : time->nanoseconds);
}

int64_t file_time_ms(const Guest__FileTime *time)
{
    if (time->seconds < 0)
        return 0;
    return MIN(time->seconds, LAST_SECOND_OF_YEAR_9999) * 1000 + time->nanoseconds / 1000000;
}
