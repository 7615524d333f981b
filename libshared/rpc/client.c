#include "rpc/internal.h"

#include "base/text.h"
#include "base/trace.h"
#include "rpc/access.h"

#include <assert.h>

/* gRPC's channel, whose credentials are fixed. When ours change, or the server's are revoked, new
 * calls get a new link, and the old one lasts as long as its streams. */
struct link {
    grpc_channel *channel;
    unsigned generation; /* of the credentials */
    int64_t revoked_unix_ms;
    size_t users;
};

struct rpc_channel {
    struct link *link; /* NULL until the first call */
    const ProtobufCServiceDescriptor *service;
    char *address;
    struct peer server;
};

/* A unary call is a stream whose one reply is asked for with the request. */
struct rpc_stream {
    struct rpc_tag sent; /* first, so that the tag is its stream; unused with only one request */
    grpc_byte_buffer *request;
    grpc_metadata trace[2];

    struct link *link;
    grpc_call *call;
    const ProtobufCServiceDescriptor *service;
    const ProtobufCMethodDescriptor *method;

    struct rpc_tag ended; /* the batch that receives the status */
    grpc_metadata_array headers, trailers;
    grpc_status_code status;
    grpc_slice details;

    struct rpc_tag received;
    bool receiving; /* `reply` is, or will be, a result that nobody has taken */
    grpc_byte_buffer *reply;
};

static int64_t (*revocation_of)(const char *node);

void rpc_distrust_nodes_with(int64_t (*revoked_unix_ms)(const char *node))
{
    revocation_of = revoked_unix_ms;
}

struct rpc_channel *rpc_channel_open_node(const char *address,
                                          const ProtobufCServiceDescriptor *service,
                                          const char *node)
{
    struct rpc_channel *channel = xcalloc(1, sizeof(*channel));
    channel->service = service;
    channel->address = xstrdup(address);
    channel->server.role = access_server(service->name);
    /* With no node, the name is one that no certificate has. */
    if (!text_copy(channel->server.node, sizeof(channel->server.node), node ?: ""))
        channel->server.node[0] = '\0';
    return channel;
}

struct rpc_channel *rpc_channel_open(const char *address, const ProtobufCServiceDescriptor *service)
{
    return rpc_channel_open_node(address, service, rpc_self()->node);
}

static void link_release(struct link *link)
{
    if (!link || --link->users > 0)
        return;
    grpc_channel_destroy(link->channel);
    free(link);
}

static struct link *link_new(const struct rpc_channel *channel, bool over_tcp, unsigned generation,
                             int64_t revoked_unix_ms)
{
    char name[PEER_NAME_SIZE];
    peer_format(&channel->server, name);
    if (over_tcp && generation == 0 && channel->server.role != ROLE_ANONYMOUS)
        rpc_warn_of_plain_tcp(channel->address, false);
    grpc_arg room[RPC_OPTIONS_MAX];
    grpc_channel_args args = rpc_channel_args(over_tcp, generation > 0 ? name : NULL, room);
    grpc_channel_credentials *credentials =
        generation > 0 ? rpc_tls_for_channel(revoked_unix_ms) : grpc_insecure_credentials_create();

    struct link *link = xmalloc(sizeof(*link));
    *link = (struct link){grpc_channel_create(channel->address, credentials, &args), generation,
                          revoked_unix_ms, 1};
    grpc_channel_credentials_release(credentials);
    return link;
}

static struct link *link_acquire(struct rpc_channel *channel)
{
    bool over_tcp = !text_after(channel->address, "unix:");
    unsigned generation = over_tcp ? rpc_tls_generation() : 0;
    const char *node = channel->server.node;
    int64_t revoked_unix_ms = generation > 0 && *node && revocation_of ? revocation_of(node) : 0;
    if (!channel->link || channel->link->generation != generation ||
        channel->link->revoked_unix_ms != revoked_unix_ms) {
        link_release(channel->link);
        channel->link = link_new(channel, over_tcp, generation, revoked_unix_ms);
    }
    channel->link->users++;
    return channel->link;
}

void rpc_channel_close(struct rpc_channel *channel)
{
    if (!channel)
        return;
    link_release(channel->link);
    free(channel->address);
    free(channel);
}

static void on_sent(struct rpc_tag *tag)
{
    grpc_byte_buffer_destroy(take(&((struct rpc_stream *)tag)->request));
}

/* Returns how many entries it has made. */
static size_t describe_trace(grpc_metadata entries[2])
{
    const struct trace *trace = trace_current();
    if (!trace)
        return 0;
    entries[0].key = grpc_slice_from_static_string(RPC_REQUEST_ID_KEY);
    entries[0].value = grpc_slice_from_copied_string(trace->request_id);
    entries[1].key = grpc_slice_from_static_string(RPC_TRACEPARENT_KEY);
    entries[1].value = grpc_slice_from_copied_string(trace->traceparent);
    return 2;
}

enum call_kind {
    UNARY,
    STREAMS_REPLIES,
    STREAMS_BOTH
};

static struct rpc_stream *start(struct rpc_channel *channel, const char *method,
                                const void *request, enum call_kind kind, int64_t deadline)
{
    struct rpc_stream *stream = xcalloc(1, sizeof(*stream));
    stream->service = channel->service;
    stream->method = protobuf_c_service_descriptor_get_method_by_name(channel->service, method);
    assert(stream->method);
    assert(!request || ((const ProtobufCMessage *)request)->descriptor == stream->method->input);

    gpr_timespec limit = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    if (deadline != NO_DEADLINE)
        limit = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                             gpr_time_from_millis(deadline - clock_ms(), GPR_TIMESPAN));
    AUTO_FREE char *path = xasprintf("/%s/%s", channel->service->name, method);
    grpc_slice path_slice = grpc_slice_from_copied_string(path);
    stream->link = link_acquire(channel);
    stream->call = grpc_channel_create_call(stream->link->channel, NULL, GRPC_PROPAGATE_DEFAULTS,
                                            rpc_completion_queue(), path_slice, NULL, limit, NULL);
    grpc_slice_unref(path_slice);

    stream->request = rpc_pack(request);
    grpc_op ops[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA,
         .data.send_initial_metadata = {.count = describe_trace(stream->trace),
                                        .metadata = stream->trace}},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = stream->request},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {.op = GRPC_OP_RECV_INITIAL_METADATA,
         .data.recv_initial_metadata.recv_initial_metadata = &stream->headers},
        {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
         .data.recv_status_on_client = {.trailing_metadata = &stream->trailers,
                                        .status = &stream->status,
                                        .status_details = &stream->details}},
        {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &stream->reply},
    };
    if (kind == STREAMS_BOTH) {
        stream->sent.on_complete = on_sent;
        rpc_batch_start(stream->call, ops, 2, &stream->sent);
        rpc_batch_start(stream->call, ops + 3, 2, &stream->ended);
    } else {
        rpc_batch_start(stream->call, ops, ARRAY_LEN(ops) - (kind == UNARY ? 0 : 1),
                        &stream->ended);
    }
    return stream;
}

static char *slice_text(grpc_slice slice)
{
    return xstrndup((const char *)GRPC_SLICE_START_PTR(slice), GRPC_SLICE_LENGTH(slice));
}

static char *find_trailer(const struct rpc_stream *stream, const char *key)
{
    for (size_t i = 0; i < stream->trailers.count; i++)
        if (grpc_slice_str_cmp(stream->trailers.metadata[i].key, key) == 0)
            return slice_text(stream->trailers.metadata[i].value);
    return NULL;
}

static int call_error(const struct rpc_stream *stream, int code, const char *detail,
                      struct error *err)
{
    return error_set(err, code, "%s.%s: %s", stream->service->short_name, stream->method->name,
                     detail);
}

static int wait_failed(const struct rpc_stream *stream, int code, struct error *err)
{
    return call_error(stream, code, code == ERR_TIMEOUT ? "timed out" : "canceled", err);
}

static int status_result(const struct rpc_stream *stream, struct error *err)
{
    if (stream->status == GRPC_STATUS_OK)
        return 0;
    AUTO_FREE char *details = slice_text(stream->details);
    AUTO_FREE char *name = find_trailer(stream, RPC_ERROR_KEY);
    AUTO_FREE char *reason = find_trailer(stream, RPC_REASON_KEY);
    if (name)
        return error_reason(err, error_from_name(name), reason ?: "", "%s", details);

    /* The handler did not speak: this is gRPC's own. */
    switch (stream->status) {
    case GRPC_STATUS_DEADLINE_EXCEEDED:
        return call_error(stream, ERR_TIMEOUT, "timed out", err);
    case GRPC_STATUS_RESOURCE_EXHAUSTED:
        return call_error(stream, ERR_TOO_LARGE, details, err);
    case GRPC_STATUS_UNIMPLEMENTED:
        return call_error(stream, ERR_UNSUPPORTED, details, err);
    default:
        return call_error(stream, ERR_UNAVAILABLE, details, err);
    }
}

static int take_reply(struct rpc_stream *stream, void *ret, struct error *err)
{
    ProtobufCMessage *reply = rpc_unpack(stream->method->output, take(&stream->reply));
    if (!reply)
        return call_error(stream, ERR_PROTOCOL, "malformed reply", err);
    *(void **)ret = reply;
    return 0;
}

int rpc_call(struct rpc_channel *channel, const char *method, const void *request, void *ret,
             int64_t deadline, struct error *err)
{
    struct rpc_stream *stream = start(channel, method, request, UNARY, deadline);
    int result = rpc_tag_wait(&stream->ended, NO_DEADLINE);
    result = result < 0 ? wait_failed(stream, result, err) : status_result(stream, err);
    if (result == 0 && ret)
        result = take_reply(stream, ret, err);
    rpc_stream_close(stream);
    return result;
}

struct rpc_stream *rpc_stream_open(struct rpc_channel *channel, const char *method,
                                   const void *request)
{
    return start(channel, method, request, STREAMS_REPLIES, NO_DEADLINE);
}

struct rpc_stream *rpc_stream_open_both(struct rpc_channel *channel, const char *method,
                                        const void *first_request)
{
    return start(channel, method, first_request, STREAMS_BOTH, NO_DEADLINE);
}

int rpc_stream_write(struct rpc_stream *stream, const void *message, int64_t deadline,
                     struct error *err)
{
    assert(((const ProtobufCMessage *)message)->descriptor == stream->method->input);
    int result = rpc_tag_wait(&stream->sent, deadline);
    if (result < 0)
        return wait_failed(stream, result, err);
    if (!stream->sent.ok || !stream->ended.pending)
        return call_error(stream, ERR_CLOSED, "the call has ended", err);

    stream->request = rpc_pack(message);
    grpc_op op = {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = stream->request};
    rpc_batch_start(stream->call, &op, 1, &stream->sent);
    return 0;
}

int rpc_stream_read(struct rpc_stream *stream, void *ret, int64_t deadline, struct error *err)
{
    if (!stream->receiving) {
        grpc_op op = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &stream->reply};
        rpc_batch_start(stream->call, &op, 1, &stream->received);
        stream->receiving = true;
    }
    int result = rpc_tag_wait(&stream->received, deadline);
    if (result == ERR_TIMEOUT) {
        /* Idle readers come here every second, and formatting takes another page of each stack. */
        static const struct error quiet = {ERR_TIMEOUT, "", "wait for the next message: timed out"};
        *err = quiet;
        return ERR_TIMEOUT;
    }
    if (result < 0)
        return wait_failed(stream, result, err);
    if (stream->reply) {
        stream->receiving = false;
        return take_reply(stream, ret, err) ?: 1;
    }

    result = rpc_tag_wait(&stream->ended, deadline);
    if (result < 0)
        return wait_failed(stream, result, err);
    result = status_result(stream, err);
    /* ERR_TIMEOUT would invite the caller to read again. */
    return result == ERR_TIMEOUT ? (err->code = ERR_UNAVAILABLE) : result;
}

void rpc_stream_close(struct rpc_stream *stream)
{
    if (!stream)
        return;
    if (stream->ended.pending || stream->sent.pending)
        grpc_call_cancel(stream->call, NULL);
    rpc_tag_finish(&stream->sent);
    rpc_tag_finish(&stream->received);
    rpc_tag_finish(&stream->ended);

    grpc_byte_buffer_destroy(stream->request);
    grpc_byte_buffer_destroy(stream->reply);
    grpc_metadata_array_destroy(&stream->headers);
    grpc_metadata_array_destroy(&stream->trailers);
    grpc_slice_unref(stream->details);
    for (size_t i = 0; i < ARRAY_LEN(stream->trace); i++)
        grpc_slice_unref(stream->trace[i].value);
    grpc_call_unref(stream->call);
    link_release(stream->link);
    free(stream);
}
