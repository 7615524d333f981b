/* Instants as clients write them. */
#pragma once

#include <stdbool.h>

#define INSTANT_FORM "an RFC 3339 time, such as 2030-01-31T12:00:00Z"

/* RFC 3339, in the part that PostgreSQL reads alike: from the year 1, within 15 hours of UTC, with
 * up to nine digits of fraction and no leap second. */
bool instant_is_valid(const char *text);
