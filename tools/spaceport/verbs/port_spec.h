/* Ports as people type them. */
#pragma once

#include "base/error.h"

int port_parse(const char *text, int *ret, struct error *err);
/* "PORT" or "LOCAL:PORT". LOCAL may be 0 or empty, for any. */
int port_parse_pair(const char *text, int *ret_local, int *ret_remote, struct error *err);
