/* gRPC over the C core, with protobuf-c messages, from coroutines.
 *
 * An error crosses a call whole: code, reason and message. A peer that cannot be reached gives
 * ERR_UNAVAILABLE at once, and channels reconnect by themselves. */
#pragma once

#include "base/message.h"
#include "loop/loop.h"

/* Bracket all use, inside loop_run(). Close every channel and server before rpc_shutdown(). */
void rpc_init(void);
void rpc_shutdown(void);

struct rpc_channel;

/* Connects on first use. */
struct rpc_channel *rpc_channel_open(const char *address,
                                     const ProtobufCServiceDescriptor *service);
void rpc_channel_close(struct rpc_channel *channel);

/* Calls a unary method. A NULL request is an empty one. `ret` is NULL, or the address of a pointer
 * to the reply's type; the caller then owns the reply (AUTO_MESSAGE). Yields. */
int rpc_call(struct rpc_channel *channel, const char *method, const void *request, void *ret,
             int64_t deadline, struct error *err);

struct rpc_stream;

/* Starts a method that streams replies. A failure shows at the first rpc_stream_read(). */
struct rpc_stream *rpc_stream_open(struct rpc_channel *channel, const char *method,
                                   const void *request);
/* The same for a method that streams both ways. One coroutine may read while another writes. */
struct rpc_stream *rpc_stream_open_both(struct rpc_channel *channel, const char *method,
                                        const void *first_request);
/* Waits until the server has room for the message before, and sends a copy of this one. After
 * ERR_TIMEOUT nothing was sent. ERR_CLOSED says that the call is over, and reading tells why.
 * A server cannot tell the end of the requests from a lost client, so let a message say it. */
int rpc_stream_write(struct rpc_stream *stream, const void *message, int64_t deadline,
                     struct error *err);
/* Returns 1 and a message that the caller owns, or 0 at a clean end. After ERR_TIMEOUT the stream
 * is intact and can be read again; any other error is final. Yields. */
int rpc_stream_read(struct rpc_stream *stream, void *ret, int64_t deadline, struct error *err);
/* Cancels the call unless it has ended. Accepts NULL. Yields, briefly. */
void rpc_stream_close(struct rpc_stream *stream);

/* One call that a server is handling, in a coroutine of its own. */
struct rpc_exchange;

struct rpc_method {
    const char *name;
    /* The request is borrowed. What the handler returns becomes the call's status. */
    int (*handle)(struct rpc_exchange *exchange, const void *request, struct error *err);
    /* A streaming handler is canceled when its client goes. A unary one runs to its end, so that
     * no change is left half made. Both are canceled when the server stops. */
    bool streams;
};

/* Sets a unary call's reply, which is copied. Without one the reply is empty. Returns 0. */
int rpc_reply(struct rpc_exchange *exchange, const void *message);
/* Sends one message of a stream: copies it, then yields until the client has room for it. */
int rpc_send(struct rpc_exchange *exchange, const void *message, struct error *err);
/* For a method that streams both ways: receives the next request, which the caller owns, or fails
 * with ERR_CLOSED. It may run in a coroutine of its own, which must end before the handler does;
 * canceling that leaves the call intact. Yields. */
int rpc_receive(struct rpc_exchange *exchange, void *ret, struct error *err);

struct rpc_server;

/* `methods` ends with a NULL name and must outlive the server. A unix socket gets mode 0660.
 * Fails with ERR_BUSY if another server has that path. */
int rpc_server_start(const char *address, const ProtobufCServiceDescriptor *service,
                     const struct rpc_method *methods, struct rpc_server **ret, struct error *err);
/* Serves another service at the same address. Call it before yielding, so that no call misses it.
 */
void rpc_server_add(struct rpc_server *server, const ProtobufCServiceDescriptor *service,
                    const struct rpc_method *methods);
/* Cancels the calls in flight and waits for their handlers. Accepts NULL. */
void rpc_server_stop(struct rpc_server *server);
