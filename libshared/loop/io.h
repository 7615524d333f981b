/* Non-blocking descriptors and stream sockets, from a coroutine. Everything that takes a deadline
 * yields. A peer that has reset the connection gives ERR_CLOSED.
 *
 * An address is "unix:/path", "host:port" or "[v6]:port". */
#pragma once

#include "loop/loop.h"

#include <sys/socket.h>
#include <sys/types.h>

/* Returns the number of bytes read, or 0 at the end. */
ssize_t io_read(int fd, void *data, size_t size, int64_t deadline, struct error *err);
/* Fails with ERR_CLOSED if the end comes first. */
int io_read_exact(int fd, void *data, size_t length, int64_t deadline, struct error *err);
/* SIGPIPE must be ignored. */
int io_write_all(int fd, const void *data, size_t length, int64_t deadline, struct error *err);

/* These return a non-blocking descriptor. TCP sockets have TCP_NODELAY. */

/* A unix socket replaces a file left at its path, and has mode 0660. */
int io_listen(const char *address, struct error *err);
/* Waits out a shortage of descriptors, so it fails only when canceled or misused. */
int io_accept(int listen_fd, struct error *err);
/* Fails with ERR_UNAVAILABLE when nothing answers there. */
int io_connect(const char *address, int64_t deadline, struct error *err);

/* Connects a non-blocking socket that the caller made. */
int io_connect_socket(int fd, const struct sockaddr *address, socklen_t length, int64_t deadline,
                      struct error *err);
