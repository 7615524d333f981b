/* Between the client and the server: batches, messages and statuses. */
#pragma once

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

/* The options of both channels and servers. */
const grpc_channel_args *rpc_channel_args(void);

#define RPC_ERROR_KEY "space-error"
#define RPC_REASON_KEY "space-reason"
