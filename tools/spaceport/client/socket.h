/* A WebSocket to the data plane. Opening blocks, and nothing else does: the caller polls.
 *
 *     for (;;) {
 *         while ((type = client_socket_read(socket, &message, err)) > 0) ...;
 *         client_socket_send(socket, err);
 *         fds[0] = client_socket_poll(socket, true);
 *         poll(fds, ...);
 *     }
 */
#pragma once

#include "client/client.h"
#include "http/ws_codec.h"

#include <poll.h>

struct client_socket;

/* url is absolute (http or https), or a path on the data plane. A failure that may pass has a code
 * for which error_is_transient() holds. The socket must not outlive its client. */
int client_socket_open(struct client *client, const char *url, const char *token,
                       struct client_socket **ret, struct error *err);
/* Sends a close if there is room. Accepts NULL. */
void client_socket_close(struct client_socket *socket);

/* Queues a message. */
void client_socket_add(struct client_socket *socket, enum ws_type type, const void *data,
                       size_t length);
/* Sends what the network takes now, and returns how many bytes are left. Fails with ERR_CLOSED. */
ssize_t client_socket_send(struct client_socket *socket, struct error *err);
/* Replaces *out by the next message and returns its ws_type, or 0 if none has arrived. Poll for
 * reading only after a 0. Fails with ERR_CLOSED at the end, or ERR_PROTOCOL. */
int client_socket_read(struct client_socket *socket, struct buf *out, struct error *err);
/* What to wait for: writing while something is left to send, and reading if asked. */
struct pollfd client_socket_poll(struct client_socket *socket, bool to_read);
/* How long ago anything arrived. The server pings every 15 s. */
int64_t client_socket_silence_ms(const struct client_socket *socket);
