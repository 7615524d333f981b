/* Time. A deadline is a value of clock_ms(). */
#pragma once

#include <stdint.h>

#define NO_DEADLINE INT64_MAX
#define RFC3339_SIZE 32

/* The monotonic clock. */
int64_t clock_ms(void);
int64_t clock_us(void);

/* The deadline that lies timeout_ms ahead. */
int64_t deadline_in(int64_t timeout_ms);

int64_t clock_unix_ms(void);
int64_t clock_unix_ns(void);

/* "2030-01-02T03:04:05.678Z" */
void clock_format(int64_t unix_ms, char out[RFC3339_SIZE]);
