#include "rpc/internal.h"

#include "base/address.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "base/trace.h"
#include "metrics/metrics.h"
#include "rpc/access.h"
#include "rpc/health.h"

#include <assert.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

METRIC_HISTOGRAM(call_seconds, "space_rpc_seconds", "gRPC calls served, by method and result.",
                 "method", "result");
METRIC_COUNTER(refusals, "space_rpc_refused_total", "gRPC calls refused for who made them.",
               "reason");

/* What callers with no certificate can make a TLS server hold: this many calls whose requests have
 * yet to come, and as many that are being handled. */
#define ANONYMOUS_CALLS_MAX 256
#define ANONYMOUS_REQUEST_TIMEOUT_MS 10000
#define ANONYMOUS_CROWD "too many callers have no certificate"

static int (*admit_node)(const struct peer *peer, struct error *err);

struct offer {
    const ProtobufCServiceDescriptor *service;
    const struct rpc_method *methods;
};

struct rpc_server {
    grpc_server *server;
    struct offer offers[8];
    size_t offer_count;
    int lock_fd;
    bool secure, stopping;
    unsigned tls_generation;                      /* gRPC's threads own it */
    TAILQ_HEAD(, rpc_exchange) anonymous_waiters; /* the oldest first */
    size_t anonymous_waiting, anonymous_handled;
    struct coro *acceptor;
    struct group handlers;
};

struct rpc_exchange {
    struct rpc_tag closed; /* first, so that the tag is its exchange */
    int canceled;
    struct coro *cancel_on_close;

    struct rpc_server *server;
    const ProtobufCServiceDescriptor *service;
    struct peer caller;
    grpc_call *call;
    grpc_call_details details;
    grpc_metadata_array headers;
    bool headers_sent;
    grpc_byte_buffer *reply;

    const ProtobufCMessageDescriptor *request_type;
    struct rpc_tag received;
    bool receiving; /* `request` is, or will be, a result that nobody has taken */
    grpc_byte_buffer *request;

    bool is_anonymous_waiter;
    TAILQ_ENTRY(rpc_exchange) link;
};

static grpc_status_code status_for(int code)
{
    switch (code) {
    case 0:
        return GRPC_STATUS_OK;
    case ERR_INVALID:
    case ERR_TOO_LARGE:
        return GRPC_STATUS_INVALID_ARGUMENT;
    case ERR_UNAUTHORIZED:
        return GRPC_STATUS_UNAUTHENTICATED;
    case ERR_FORBIDDEN:
        return GRPC_STATUS_PERMISSION_DENIED;
    case ERR_NOT_FOUND:
        return GRPC_STATUS_NOT_FOUND;
    case ERR_CONFLICT:
    case ERR_PRECONDITION:
        return GRPC_STATUS_FAILED_PRECONDITION;
    case ERR_STALE:
        return GRPC_STATUS_ABORTED;
    case ERR_LIMIT:
    case ERR_CAPACITY:
        return GRPC_STATUS_RESOURCE_EXHAUSTED;
    case ERR_UNSUPPORTED:
        return GRPC_STATUS_UNIMPLEMENTED;
    default:
        return error_is_transient(code) ? GRPC_STATUS_UNAVAILABLE : GRPC_STATUS_INTERNAL;
    }
}

/* Runs a batch to its end. `ops` begins with one for the headers, which is used only once. */
static bool run_batch(struct rpc_exchange *exchange, const grpc_op *ops, size_t count)
{
    struct rpc_tag tag = {0};
    size_t skip = exchange->headers_sent;
    exchange->headers_sent = true;
    rpc_batch_start(exchange->call, ops + skip, count - skip, &tag);
    if (rpc_tag_wait(&tag, NO_DEADLINE) < 0) {
        grpc_call_cancel(exchange->call, NULL);
        rpc_tag_finish(&tag);
        return false;
    }
    return tag.ok;
}

int rpc_reply(struct rpc_exchange *exchange, const void *message)
{
    grpc_byte_buffer_destroy(exchange->reply);
    exchange->reply = rpc_pack(message);
    return 0;
}

int rpc_send(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    grpc_byte_buffer *buffer = rpc_pack(message);
    grpc_op ops[] = {{.op = GRPC_OP_SEND_INITIAL_METADATA},
                     {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = buffer}};
    bool sent = run_batch(exchange, ops, ARRAY_LEN(ops));
    grpc_byte_buffer_destroy(buffer);
    return sent ? 0 : error_set(err, ERR_CANCELED, "the call has ended");
}

static int receive(struct rpc_exchange *exchange, void *ret, int64_t deadline, struct error *err)
{
    if (!exchange->receiving) {
        grpc_op op = {.op = GRPC_OP_RECV_MESSAGE,
                      .data.recv_message.recv_message = &exchange->request};
        rpc_batch_start(exchange->call, &op, 1, &exchange->received);
        exchange->receiving = true;
    }
    int result = rpc_tag_wait(&exchange->received, deadline);
    if (result < 0)
        return wait_error(err, result, "receive a request");
    if (!exchange->request)
        return error_set(err, ERR_CLOSED, "the client sends no more");

    exchange->receiving = false;
    ProtobufCMessage *request = rpc_unpack(exchange->request_type, take(&exchange->request));
    if (!request)
        return error_set(err, ERR_INVALID, "malformed %s", exchange->request_type->short_name);
    *(void **)ret = request;
    return 0;
}

int rpc_receive(struct rpc_exchange *exchange, void *ret, struct error *err)
{
    return receive(exchange, ret, NO_DEADLINE, err);
}

const struct peer *rpc_caller(const struct rpc_exchange *exchange)
{
    return &exchange->caller;
}

struct rpc_server *rpc_server_of(const struct rpc_exchange *exchange)
{
    return exchange->server;
}

int rpc_check_node(const struct rpc_exchange *exchange, const char *node, struct error *err)
{
    const struct peer *caller = &exchange->caller;
    if (caller->role == ROLE_UNCHECKED || (*caller->node && text_equal(caller->node, node)))
        return 0;
    metric_add(&refusals, 1, "other_node");
    return error_reason(err, ERR_FORBIDDEN, "other_node",
                        "the caller's certificate is for %s, and not for that node",
                        *caller->node ? caller->node : peer_role_name(caller->role));
}

void rpc_admit_nodes_with(int (*admit)(const struct peer *peer, struct error *err))
{
    admit_node = admit;
}

bool rpc_is_offered(const struct rpc_exchange *exchange, const char *service)
{
    for (size_t i = 0; i < exchange->server->offer_count; i++)
        if (text_equal(exchange->server->offers[i].service->name, service))
            return true;
    return false;
}

static void send_status(struct rpc_exchange *exchange, bool with_reply, int code, struct error *err)
{
    /* A handler that was canceled says nothing of the request: the client may try again. */
    if (code == ERR_CANCELED)
        code = error_set(err, ERR_UNAVAILABLE, "%s is stopping",
                         exchange->server->offers[0].service->short_name);
    if (!text_is_made_of(err->reason, TEXT_LOWER TEXT_DIGITS "_", sizeof(err->reason)))
        err->reason[0] = '\0';

    grpc_metadata trailers[] = {
        {.key = grpc_slice_from_static_string(RPC_ERROR_KEY),
         .value = grpc_slice_from_static_string(error_name(code))},
        {.key = grpc_slice_from_static_string(RPC_REASON_KEY),
         .value = grpc_slice_from_copied_string(err->reason)},
    };
    grpc_slice details = grpc_slice_from_copied_string(code < 0 ? err->message : "");
    if (with_reply && !exchange->reply)
        exchange->reply = rpc_pack(NULL);

    grpc_op ops[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA},
        {.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
         .data.send_status_from_server = {.trailing_metadata_count = code < 0 ? 2 : 0,
                                          .trailing_metadata = trailers,
                                          .status = status_for(code),
                                          .status_details = &details}},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = exchange->reply},
    };
    run_batch(exchange, ops, ARRAY_LEN(ops) - (with_reply ? 0 : 1));
    grpc_slice_unref(details);
    grpc_slice_unref(trailers[1].value);
}

/* Also notes its service, and the type of its requests. */
static const struct rpc_method *find_method(struct rpc_exchange *exchange)
{
    const struct rpc_server *server = exchange->server;
    for (size_t i = 0; i < server->offer_count; i++) {
        const ProtobufCServiceDescriptor *service = server->offers[i].service;
        for (const struct rpc_method *method = server->offers[i].methods; method->name; method++) {
            char wanted[128];
            text_format(wanted, sizeof(wanted), "/%s/%s", service->name, method->name);
            if (grpc_slice_str_cmp(exchange->details.method, wanted) != 0)
                continue;
            const ProtobufCMethodDescriptor *descriptor =
                protobuf_c_service_descriptor_get_method_by_name(service, method->name);
            assert(descriptor);
            exchange->service = service;
            exchange->request_type = descriptor->input;
            return method;
        }
    }
    return NULL;
}

static void on_closed(struct rpc_tag *tag)
{
    struct rpc_exchange *exchange = (struct rpc_exchange *)tag;
    if (exchange->canceled && exchange->cancel_on_close)
        coro_cancel(exchange->cancel_on_close);
}

static int admit(struct rpc_exchange *exchange, const struct rpc_method *method, struct error *err)
{
    struct peer *caller = &exchange->caller;
    int result = 0;
    if (exchange->server->secure)
        result = rpc_tls_identify(exchange->call, caller, err);
    else
        caller->role = ROLE_UNCHECKED;
    if (result == 0)
        result = access_check(exchange->service->name, method->name, caller, rpc_self(), err);
    if (result == 0 && *caller->node && admit_node)
        result = admit_node(caller, err);
    if (result != ERR_FORBIDDEN && result != ERR_UNAUTHORIZED)
        return result;

    metric_add(&refusals, 1, err->reason);
    static int64_t quiet_until;
    if (clock_ms() >= quiet_until) {
        quiet_until = deadline_in(1000);
        log_warn("refused a call", LOG_TEXT("method", method->name),
                 LOG_TEXT("role", peer_role_name(caller->role)), LOG_TEXT("node", caller->node),
                 LOG_ERROR(err));
    }
    return result;
}

/* NULL if there is none. The caller frees it. */
static char *find_header(const struct rpc_exchange *exchange, const char *key)
{
    for (size_t i = 0; i < exchange->headers.count; i++) {
        const grpc_metadata *header = &exchange->headers.metadata[i];
        if (grpc_slice_str_cmp(header->key, key) == 0)
            return xstrndup((const char *)GRPC_SLICE_START_PTR(header->value),
                            GRPC_SLICE_LENGTH(header->value));
    }
    return NULL;
}

static void adopt_trace(const struct rpc_exchange *exchange)
{
    AUTO_FREE char *request_id = find_header(exchange, RPC_REQUEST_ID_KEY);
    AUTO_FREE char *traceparent = find_header(exchange, RPC_TRACEPARENT_KEY);
    if (request_id || traceparent)
        trace_begin(request_id, traceparent);
}

static void stop_waiting(struct rpc_exchange *exchange)
{
    if (!exchange->is_anonymous_waiter)
        return;
    exchange->is_anonymous_waiter = false;
    TAILQ_REMOVE(&exchange->server->anonymous_waiters, exchange, link);
    exchange->server->anonymous_waiting--;
}

/* An honest request comes with its call. So it is the call that has waited longest that gives way,
 * and those which send nothing keep nobody out. */
static int receive_from_anonymous(struct rpc_exchange *exchange, void *ret, struct error *err)
{
    struct rpc_server *server = exchange->server;
    if (server->anonymous_waiting == ANONYMOUS_CALLS_MAX) {
        struct rpc_exchange *oldest = TAILQ_FIRST(&server->anonymous_waiters);
        stop_waiting(oldest);
        grpc_call_cancel_with_status(oldest->call, GRPC_STATUS_UNAVAILABLE, ANONYMOUS_CROWD, NULL);
    }
    exchange->is_anonymous_waiter = true;
    TAILQ_INSERT_TAIL(&server->anonymous_waiters, exchange, link);
    server->anonymous_waiting++;
    int result = receive(exchange, ret, deadline_in(ANONYMOUS_REQUEST_TIMEOUT_MS), err);
    stop_waiting(exchange);
    return result;
}

static int run_handler(struct rpc_exchange *exchange, const struct rpc_method *method,
                       const void *request, struct error *err)
{
    adopt_trace(exchange);
    int64_t start_us = clock_us();
    int result = method->handle(exchange, request, err);
    metric_since(&call_seconds, start_us, method->name, error_name(result));
    if (trace_current())
        log_debug("call", LOG_TEXT("method", method->name),
                  LOG_INT("took_us", clock_us() - start_us),
                  LOG_TEXT(result < 0 ? "error" : NULL, err->message));
    return MIN(result, 0);
}

/* No byte of a request is parsed before its caller has been let in. */
static int dispatch(struct rpc_exchange *exchange, const struct rpc_method *method,
                    struct error *err)
{
    int result = admit(exchange, method, err);
    if (result < 0)
        return result;
    bool is_anonymous = exchange->caller.role == ROLE_ANONYMOUS;
    AUTO_MESSAGE ProtobufCMessage *request = NULL;
    result = is_anonymous ? receive_from_anonymous(exchange, &request, err)
                          : receive(exchange, &request, NO_DEADLINE, err);
    if (coro_is_canceled())
        return wait_error(err, ERR_CANCELED, method->name);
    if (result < 0)
        return result;

    struct rpc_server *server = exchange->server;
    if (is_anonymous && server->anonymous_handled == ANONYMOUS_CALLS_MAX)
        return error_set(err, ERR_UNAVAILABLE, ANONYMOUS_CROWD);
    server->anonymous_handled += is_anonymous;
    result = run_handler(exchange, method, request, err);
    server->anonymous_handled -= is_anonymous;
    return result;
}

static void exchange_free(struct rpc_exchange *exchange)
{
    grpc_byte_buffer_destroy(exchange->request);
    grpc_byte_buffer_destroy(exchange->reply);
    grpc_metadata_array_destroy(&exchange->headers);
    grpc_call_details_destroy(&exchange->details);
    if (exchange->call)
        grpc_call_unref(exchange->call);
    free(exchange);
}

static void serve(void *arg)
{
    struct rpc_exchange *exchange = arg;
    const struct rpc_method *method = find_method(exchange);
    if (method && method->streams)
        exchange->cancel_on_close = coro_self();
    exchange->closed.on_complete = on_closed;
    grpc_op watch = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                     .data.recv_close_on_server.cancelled = &exchange->canceled};
    rpc_batch_start(exchange->call, &watch, 1, &exchange->closed);

    struct error err = {0};
    int result = method ? dispatch(exchange, method, &err)
                        : error_set(&err, ERR_UNSUPPORTED, "no such method");
    send_status(exchange, result == 0 && !method->streams, result, &err);
    rpc_tag_finish(&exchange->closed);
    rpc_tag_finish(&exchange->received);
    exchange_free(exchange);
}

static void accept_calls(void *arg)
{
    struct rpc_server *server = arg;
    grpc_completion_queue *queue = rpc_completion_queue();
    while (!server->stopping) {
        struct rpc_exchange *exchange = xcalloc(1, sizeof(*exchange));
        exchange->server = server;
        grpc_call_details_init(&exchange->details);

        struct rpc_tag tag = {0};
        grpc_call_error result =
            grpc_server_request_call(server->server, &exchange->call, &exchange->details,
                                     &exchange->headers, queue, queue, rpc_tag_arm(&tag));
        assert(result == GRPC_CALL_OK);
        rpc_tag_finish(&tag);
        if (tag.ok)
            group_spawn(&server->handlers, serve, exchange);
        else
            exchange_free(exchange);
    }
}

void rpc_server_add(struct rpc_server *server, const ProtobufCServiceDescriptor *service,
                    const struct rpc_method *methods)
{
    assert(server->offer_count < ARRAY_LEN(server->offers));
    server->offers[server->offer_count++] = (struct offer){service, methods};
}

/* With no service, it only answers for health. */
static int start(const char *address, const ProtobufCServiceDescriptor *service,
                 const struct rpc_method *methods, struct rpc_server **ret, struct error *err)
{
    struct address parsed;
    if (address_parse(address, &parsed, err) < 0)
        return error_wrap(err, "address %s", address);

    /* gRPC would take a live server's path from it without a word. */
    AUTO_CLOSE int lock_fd = -1;
    if (parsed.path[0]) {
        AUTO_FREE char *lock_path = xasprintf("%s.lock", parsed.path);
        lock_fd = fs_lock(AT_FDCWD, lock_path, 0, err);
        if (lock_fd < 0)
            return error_wrap(err, "listen on %s", address);
    }

    struct rpc_server *server = xcalloc(1, sizeof(*server));
    TAILQ_INIT(&server->anonymous_waiters);
    bool over_tcp = !parsed.path[0];
    server->secure = service && over_tcp && rpc_tls_generation() > 0;
    if (service && over_tcp && !server->secure)
        rpc_warn_of_plain_tcp(address, true);
    if (service)
        rpc_server_add(server, service, methods);
    rpc_health_add(server);
    server->lock_fd = take_fd(&lock_fd);
    grpc_arg room[RPC_OPTIONS_MAX];
    grpc_channel_args args = rpc_channel_args(over_tcp, NULL, room);
    server->server = grpc_server_create(&args, NULL);
    grpc_server_register_completion_queue(server->server, rpc_completion_queue(), NULL);
    grpc_server_credentials *credentials = server->secure
                                               ? rpc_tls_for_server(&server->tls_generation)
                                               : grpc_insecure_server_credentials_create();
    int port = grpc_server_add_http2_port(server->server, address, credentials);
    grpc_server_credentials_release(credentials);
    grpc_server_start(server->server);
    server->acceptor = coro_start(accept_calls, server);

    if (port == 0 || (parsed.path[0] && chmod(parsed.path, 0660) < 0)) {
        rpc_server_stop(server);
        return error_set(err, ERR_UNAVAILABLE, "cannot listen on %s", address);
    }
    *ret = server;
    return 0;
}

int rpc_server_start(const char *address, const ProtobufCServiceDescriptor *service,
                     const struct rpc_method *methods, struct rpc_server **ret, struct error *err)
{
    return start(address, service, methods, ret, err);
}

int rpc_health_listen(const char *address, struct rpc_server **ret, struct error *err)
{
    return start(address, NULL, NULL, ret, err);
}

void rpc_server_stop(struct rpc_server *server)
{
    if (!server)
        return;
    struct rpc_tag stopped = {0};
    server->stopping = true;
    grpc_server_shutdown_and_notify(server->server, rpc_completion_queue(), rpc_tag_arm(&stopped));
    grpc_server_cancel_all_calls(server->server);
    coro_join(server->acceptor);
    group_stop(&server->handlers);
    rpc_tag_finish(&stopped);

    grpc_server_destroy(server->server);
    close_fd(&server->lock_fd);
    free(server);
}
