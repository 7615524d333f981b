/* Port hosts: requests for a server in a sandbox, at <port>-<id>.<domain> or by routing headers. */
#pragma once

#include "http/server.h"

/* Reads SPACE_E2B_DOMAIN, once at the start. */
int port_host_configure(struct error *err);
/* The `domain` of the replies about a sandbox of this template, for the client that asks. */
const char *port_host_domain(const struct http_exchange *exchange, const char *template);

/* Whether the request is for any port but envd's. Nothing else may then serve it, whatever its
 * path, and its target is opaque. Does not yield. */
bool port_host_owns(const struct http_exchange *exchange);
/* Responds, failures included. */
void port_host_handle(struct http_exchange *exchange);
