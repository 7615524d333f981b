/* The names of sandboxes' ports: <port>-<id>.<domain>.
 *
 * The default domain is under .localhost, which browsers resolve and plain glibc does not. Python's
 * older interpreter client insists on such a name, and heeds no variable that would lead it
 * elsewhere. So it is given the domain "<domain>@localhost:<port>". That makes the name the user
 * part of its URLs, which reaches us as a login. No browser is served that way, since all sandboxes
 * would share one origin: it is sent on to the real name. */
#pragma once

#include "http/server.h"

#define PORT_HOST_SIZE 320

/* Reads SPACE_E2B_DOMAIN, once at the start. */
int port_host_configure(struct error *err);
/* The `domain` of the replies about a sandbox of this template, for the client that asks. */
const char *port_host_domain(const struct http_exchange *exchange, const char *template);

/* Whether the Authorization header, which may be NULL, holds a name under the default domain. */
bool port_host_from_login(const char *authorization, char name[PORT_HOST_SIZE]);
/* For the TLS listener. Makes a name that came as a login the request's Host, which is kept in
 * `storage`. Returns false if it has responded instead, to a browser. */
bool port_host_unwrap(struct http_exchange *exchange, char storage[PORT_HOST_SIZE]);
