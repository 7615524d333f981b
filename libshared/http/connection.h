/* What the files of this library share. Not for its users. */
#pragma once

#include "http/parser.h"
#include "http/server.h"
#include "loop/loop.h"

#include <netinet/in.h>
#include <sys/uio.h>

#define READ_SIZE KIB(16)
#define BULK_READ_SIZE KIB(256)

struct http_server {
    struct http_options options;
    int listen_fd;
    struct coro *acceptor;
    struct group connections;
    TAILQ_HEAD(, connection) waiting; /* for their clients, longest first */
    size_t working;                   /* handlers that are not streaming */
    struct waitq work_ended;
    bool draining;
};

struct connection {
    struct http_server *server;
    struct coro *coro;
    int fd;
    struct ssl_st *ssl;   /* or NULL */
    bool read_needs_room; /* TLS must send before it can read on */
    char peer[INET6_ADDRSTRLEN];
    struct buf input; /* read, not yet parsed */
    bool broken;      /* nothing more can be sent */
    bool is_waiting;
    TAILQ_ENTRY(connection) waiting_link;
};

struct http_exchange {
    struct connection *connection;
    struct http_parser *parser;
    const struct http_head *head; /* NULL if it was refused */
    struct url url;
    bool body_started;
    int64_t patience_ms; /* or 0 */
    bool keep_alive;
    int status;
    struct buf headers; /* of the response */
    struct sse *sse;
    struct outflow *outflow; /* a response in pieces */
    struct coro *minder;     /* of http_cancel_on_close() */
    bool is_endless;         /* http_server_drain() does not wait for it */
};

void tls_begin(struct connection *connection, const struct http_tls *tls);
/* These two accept a connection without TLS. The first tells the client that no more will come. */
void tls_say_goodbye(struct connection *connection);
void tls_end(struct connection *connection);

/* As read() and sendmsg(), through TLS if there is that. After EAGAIN, a send must be repeated with
 * at least the same bytes. */
ssize_t connection_receive(struct connection *connection, void *data, size_t size);
ssize_t connection_send(struct connection *connection, const struct iovec *pieces, size_t count);
/* Waits until connection_receive() is worth trying, or for the events in `also`. */
int connection_wait(struct connection *connection, int also, int64_t deadline);

/* While a connection is marked as waiting for its client, a newcomer may take its place. Returns
 * the previous value, to be restored. */
bool connection_set_waiting(struct connection *connection, bool is_waiting);
/* Adds to `input`. Fails with ERR_CLOSED at the end. */
int connection_read(struct connection *connection, int64_t deadline, struct error *err);
/* The same, for up to `size` bytes at once. */
int connection_read_up_to(struct connection *connection, size_t size, int64_t deadline,
                          struct error *err);
/* A failure leaves the connection broken. */
int connection_write(struct connection *connection, const void *data, size_t length,
                     struct error *err);
/* The same for several pieces, which it changes. */
int connection_write_pieces(struct connection *connection, struct iovec *pieces, size_t count,
                            struct error *err);
/* Left alone, the kernel would queue megabytes that are lost if the client drops. */
void connection_limit_unsent(struct connection *connection);

/* Takes a handler out of those that http_server_drain() waits for. Twice is harmless. */
void exchange_end_work(struct http_exchange *exchange);

/* Appends the response's head, less its framing headers and the empty line. */
void exchange_start_head(struct http_exchange *exchange, int status, const char *content_type,
                         struct buf *out);

/* Ends the response and frees exchange->sse. */
void sse_finish(struct http_exchange *exchange);
/* The same for exchange->outflow. */
void outflow_finish(struct http_exchange *exchange);
