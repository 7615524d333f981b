/* One forwarded connection: a local socket, joined to a TCP session's WebSocket. */
#pragma once

#include "client/client.h"

/* Blocks until the connection ends, or `stop_fd` is readable. `fd` is non-blocking; after a failure
 * it is set to be reset when the caller closes it. */
int forward_link_run(struct client *client, const char *url, const char *token, int fd, int stop_fd,
                     struct error *err);
