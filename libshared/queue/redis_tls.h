/* TLS to Redis, which this version of hiredis lacks. Private to this library. The calls yield, and
 * fail as those of loop/io.h do. */
#pragma once

#include "loop/loop.h"

#include <openssl/types.h>
#include <sys/types.h>

/* Shakes hands on a connected socket. The server's certificate must name the address's host, and
 * lead to a root in `ca_file`, or to one of the system's if that is empty. Free *ret with
 * SSL_free(). */
int redis_tls_start(int fd, const char *address, const char *ca_file, SSL **ret, int64_t deadline,
                    struct error *err);
ssize_t redis_tls_read(SSL *ssl, void *data, size_t size, int64_t deadline, struct error *err);
int redis_tls_write(SSL *ssl, const void *data, size_t length, int64_t deadline, struct error *err);
