/* A completion queue has no descriptor to wait on, so one thread blocks on it and posts each
 * completion to the loop. */
#include "rpc/internal.h"

#include "base/log.h"

#include <assert.h>
#include <dlfcn.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/support/log.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define LOG_LINES_PER_S 10

static grpc_completion_queue *completions;
static pthread_t thread;

static void *run_thread(UNUSED void *arg)
{
    for (;;) {
        grpc_event event =
            grpc_completion_queue_next(completions, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
        if (event.type == GRPC_QUEUE_SHUTDOWN)
            return NULL;
        if (event.type != GRPC_OP_COMPLETE)
            continue;
        struct rpc_tag *tag = event.tag;
        tag->ok = event.success;
        loop_post(&tag->post);
    }
}

/* On any thread. gRPC logs each failed handshake, and anyone who can connect can cause one. */
static void forward_log(gpr_log_func_args *args)
{
    static _Atomic int64_t second;
    static _Atomic unsigned lines;
    int64_t now = clock_ms() / 1000;
    if (atomic_exchange(&second, now) != now)
        lines = 0;
    if (lines++ < LOG_LINES_PER_S)
        log_warn("grpc", LOG_TEXT("detail", args->message));
}

/* gRPC's threads are detached, and one may end during exit(). After OpenSSL's own clean-up there,
 * nothing would free that thread's errors and generators. This must be OpenSSL's first call. */
__attribute__((constructor)) static void leave_openssl_standing(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
}

/* Debian's Abseil has its debugging aids on, and keeps a graph of the order of all of gRPC's locks.
 * The switch is in C++, and its first mode is "ignore". */
static void stop_detecting_deadlocks(void)
{
    void (*set_mode)(int mode) =
        dlsym(RTLD_DEFAULT, ABSEIL_PREFIX "29SetMutexDeadlockDetectionModeENS0_15OnDeadlockCycleE");
    if (set_mode)
        set_mode(0);
}

void rpc_init(void)
{
    stop_detecting_deadlocks();
    gpr_set_log_function(forward_log);
    grpc_init();
    completions = grpc_completion_queue_create_for_next(NULL);
    if (pthread_create(&thread, NULL, run_thread, NULL) != 0)
        abort();
}

void rpc_shutdown(void)
{
    grpc_completion_queue_shutdown(completions);
    pthread_join(thread, NULL);
    grpc_completion_queue_destroy(take(&completions));
    grpc_shutdown_blocking();
    rpc_tls_end();
}

grpc_completion_queue *rpc_completion_queue(void)
{
    return completions;
}

static void on_posted(struct loop_post *post)
{
    struct rpc_tag *tag = (struct rpc_tag *)post;
    tag->pending = false;
    waitq_wake_all(&tag->completed);
    if (tag->on_complete)
        tag->on_complete(tag);
}

void *rpc_tag_arm(struct rpc_tag *tag)
{
    assert(!tag->pending);
    tag->post.run = on_posted;
    tag->pending = true;
    return tag;
}

void rpc_batch_start(grpc_call *call, const grpc_op *ops, size_t count, struct rpc_tag *tag)
{
    grpc_call_error result = grpc_call_start_batch(call, ops, count, rpc_tag_arm(tag), NULL);
    assert(result == GRPC_CALL_OK);
}

int rpc_tag_wait(struct rpc_tag *tag, int64_t deadline)
{
    return tag->pending ? waitq_wait(&tag->completed, deadline) : 0;
}

void rpc_tag_finish(struct rpc_tag *tag)
{
    bool shielded = coro_shield(true);
    rpc_tag_wait(tag, NO_DEADLINE);
    coro_shield(shielded);
}

grpc_byte_buffer *rpc_pack(const void *message)
{
    grpc_slice slice = grpc_slice_malloc(message ? protobuf_c_message_get_packed_size(message) : 0);
    if (message)
        protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(slice));
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(&slice, 1);
    grpc_slice_unref(slice);
    return buffer;
}

ProtobufCMessage *rpc_unpack(const ProtobufCMessageDescriptor *type, grpc_byte_buffer *buffer)
{
    ProtobufCMessage *message = NULL;
    grpc_byte_buffer_reader reader;
    if (buffer && grpc_byte_buffer_reader_init(&reader, buffer)) {
        grpc_slice slice = grpc_byte_buffer_reader_readall(&reader);
        message = protobuf_c_message_unpack(type, NULL, GRPC_SLICE_LENGTH(slice),
                                            GRPC_SLICE_START_PTR(slice));
        grpc_slice_unref(slice);
        grpc_byte_buffer_reader_destroy(&reader);
    }
    grpc_byte_buffer_destroy(buffer);
    return message;
}

#define OPTION(name, number)                                               \
    {                                                                      \
        .type = GRPC_ARG_INTEGER, .key = (name), .value.integer = (number) \
    }

#define TEXT_OPTION(name, text) \
    ((grpc_arg){.type = GRPC_ARG_STRING, .key = (name), .value.string = (char *)(text)})

grpc_channel_args rpc_channel_args(bool over_tcp, const char *server_name,
                                   grpc_arg room[RPC_OPTIONS_MAX])
{
    static const grpc_arg options[] = {
        /* Otherwise https_proxy applies even to 127.0.0.1. */
        OPTION(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        /* Otherwise a second server shares the port in silence. */
        OPTION(GRPC_ARG_ALLOW_REUSEPORT, 0),
        OPTION(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100),
        OPTION(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500),
        OPTION(GRPC_ARG_ENABLE_RETRIES, 0),
        OPTION(GRPC_ARG_ENABLE_CHANNELZ, 0),
        /* A small, fixed window bounds what a slow reader's stream holds in memory. */
        OPTION(GRPC_ARG_HTTP2_BDP_PROBE, 0),
        OPTION(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 256 * 1024),
    };
    static const grpc_arg tcp_options[] = {
        /* A machine that has gone closes nothing. Both ends ping, and put up with being pinged. */
        OPTION(GRPC_ARG_KEEPALIVE_TIME_MS, 10000),
        OPTION(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10000),
        OPTION(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1),
        OPTION(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0),
        OPTION(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000),
        /* Despite its name, how long connecting may take. */
        OPTION(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000),
        /* Otherwise an unused channel dials a node that has gone for ever. */
        OPTION(GRPC_ARG_CLIENT_IDLE_TIMEOUT_MS, 300000),
        OPTION(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10000),
        OPTION(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 2000),
    };
    _Static_assert(ARRAY_LEN(options) + ARRAY_LEN(tcp_options) + 2 <= RPC_OPTIONS_MAX, "no room");
    size_t count = ARRAY_LEN(options);
    memcpy(room, options, sizeof(options));
    if (over_tcp) {
        memcpy(room + count, tcp_options, sizeof(tcp_options));
        count += ARRAY_LEN(tcp_options);
        /* A name with several addresses is a set of replicas. */
        room[count++] = TEXT_OPTION(GRPC_ARG_LB_POLICY_NAME, "round_robin");
    }
    if (server_name)
        room[count++] = TEXT_OPTION(GRPC_SSL_TARGET_NAME_OVERRIDE_ARG, server_name);
    return (grpc_channel_args){.num_args = count, .args = room};
}

void rpc_warn_of_plain_tcp(const char *address, bool listening)
{
    static bool warned[2];
    if (!warned[listening])
        log_warn("gRPC over TCP is neither encrypted nor authenticated: set SPACE_TLS_DIR",
                 LOG_TEXT(listening ? "listening_on" : "calling", address));
    warned[listening] = true;
}
