/* SPACE_GATEWAY_UPSTREAM_PROXY: an HTTP proxy that all of the guests' TCP goes through. */
#pragma once

#include "base/error.h"

/* Checks the settings. */
int upstream_check(struct error *err);
bool upstream_is_set(void);

/* Returns a tunnel to a canonical name or an address, of which nothing has been read. Yields. */
int upstream_connect(const char *host, uint16_t port, int64_t deadline, struct error *err);

/* Returns the status of a reply whose head is all there, 0 while it is not, or ERR_PROTOCOL. */
int upstream_parse_reply(const char *data, size_t length);
