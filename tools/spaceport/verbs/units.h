/* Quantities as people type them. */
#pragma once

#include "base/error.h"

#define DURATION_SIZE 32

/* "512M", "1.5G", "2GiB", "1t". Units are powers of 1024 and a bare number counts MiB. The result
 * is rounded up to whole MiB, and is never 0. */
int units_parse_size(const char *text, uint64_t *ret_mib, struct error *err);

/* "30", "500ms", "1.5s", "5m", "2h", "1d", to the API's form. A bare number counts seconds. */
int units_parse_duration(const char *text, char out[DURATION_SIZE], struct error *err);

/* A number from 1 to 64, or a name such as "TERM" or "sigint". */
int units_parse_signal(const char *text, int *ret, struct error *err);

/* "900B", "1.5K", "230M" */
void units_format_bytes(uint64_t bytes, char *out, size_t size);

/* "512M", "8G" */
void units_format_size(uint64_t mib, char *out, size_t size);
