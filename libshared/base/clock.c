#include "base/clock.h"

#include "base/text.h"

#include <time.h>

static int64_t read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t clock_ms(void)
{
    return read_ns(CLOCK_MONOTONIC) / 1000000;
}

int64_t clock_us(void)
{
    return read_ns(CLOCK_MONOTONIC) / 1000;
}

int64_t deadline_in(int64_t timeout_ms)
{
    int64_t deadline;
    return __builtin_add_overflow(clock_ms(), timeout_ms, &deadline) ? NO_DEADLINE : deadline;
}

int64_t clock_unix_ms(void)
{
    return read_ns(CLOCK_REALTIME) / 1000000;
}

int64_t clock_unix_ns(void)
{
    return read_ns(CLOCK_REALTIME);
}

void clock_format(int64_t unix_ms, char out[RFC3339_SIZE])
{
    /* A guest may report any time; the format holds the years 1970 to 9999. */
    const int64_t last_ms = 253402300799999;
    unix_ms = unix_ms < 0 ? 0 : unix_ms > last_ms ? last_ms : unix_ms;

    time_t seconds = unix_ms / 1000;
    struct tm parts;
    gmtime_r(&seconds, &parts);
    size_t length = strftime(out, RFC3339_SIZE, "%Y-%m-%dT%H:%M:%S", &parts);
    text_format(out + length, RFC3339_SIZE - length, ".%03dZ", (int)(unix_ms % 1000));
}
