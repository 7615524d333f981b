/* An egress rule as people type it. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* "NAME", "*.NAME", "IP" or "CIDR", then perhaps ":PORT,FIRST-LAST", then for an address perhaps
 * "/udp" or "/tcp". IPv6 needs brackets before ports. This only tells the forms apart: the API
 * judges the name or address. The caller owns *ret. */
int rule_parse(const char *text, json_t **ret, struct error *err);
