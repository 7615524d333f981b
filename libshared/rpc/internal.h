/* Between the client and the server: batches, messages and statuses. */
#pragma once

#include "rpc/peer.h"
#include "rpc/rpc.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>

/* Something that gRPC completes later. It, and the buffers of its batch, must live until then,
 * even if the call is canceled. Zeroed is idle. */
struct rpc_tag {
    struct loop_post post; /* first, so that a post is its tag */
    bool pending, ok;
    struct waitq completed;
    void (*on_complete)(struct rpc_tag *tag); /* optional; must not yield */
};

grpc_completion_queue *rpc_completion_queue(void);

/* Marks the tag pending, and returns what to hand to gRPC. */
void *rpc_tag_arm(struct rpc_tag *tag);
void rpc_batch_start(grpc_call *call, const grpc_op *ops, size_t count, struct rpc_tag *tag);
int rpc_tag_wait(struct rpc_tag *tag, int64_t deadline);
/* Waits even if canceled. */
void rpc_tag_finish(struct rpc_tag *tag);

/* A NULL message packs as an empty one. */
grpc_byte_buffer *rpc_pack(const void *message);
/* Consumes the buffer. NULL if there is none, or it is malformed. */
ProtobufCMessage *rpc_unpack(const ProtobufCMessageDescriptor *type, grpc_byte_buffer *buffer);

#define RPC_OPTIONS_MAX 24

/* The options of both channels and servers, kept in `room`. `server_name` is NULL, or what a TLS
 * server's certificate must say. */
grpc_channel_args rpc_channel_args(bool over_tcp, const char *server_name,
                                   grpc_arg room[RPC_OPTIONS_MAX]);

/* tls.c. The generation is 0 without TLS, and rises when the credentials change. */
unsigned rpc_tls_generation(void);
/* They refuse a server that was enrolled at that time or before, unless it is 0. */
grpc_channel_credentials *rpc_tls_for_channel(int64_t revoked_unix_ms);
/* *served starts at 0, and must outlive the server. */
grpc_server_credentials *rpc_tls_for_server(unsigned *served);
int rpc_tls_identify(grpc_call *call, struct peer *ret, struct error *err);
void rpc_tls_end(void);
/* Says, once for each direction, that TCP is used without TLS. */
void rpc_warn_of_plain_tcp(const char *address, bool listening);

void rpc_health_add(struct rpc_server *server);
/* Whether the exchange's server has a service of this full name. */
bool rpc_is_offered(const struct rpc_exchange *exchange, const char *service);

#define RPC_ERROR_KEY "space-error"
#define RPC_REASON_KEY "space-reason"

/* Metadata of a call; see base/trace.h. */
#define RPC_REQUEST_ID_KEY "x-request-id"
#define RPC_TRACEPARENT_KEY "traceparent"
