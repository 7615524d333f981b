#include "base/fs.h"
#include "base/text.h"
#include "node.pb-c.h"
#include "rpc/rpc.h"

#include <openssl/rand.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define FLOOD_COUNT 2000

static char address[64];
static struct error err;
static int sent, handlers_ended;

static int create(struct rpc_exchange *exchange, const void *message, struct error *failure)
{
    const Node__CreateRequest *request = message;
    if (request->generation == 0)
        return error_reason(failure, ERR_STALE, "a_reason", "caf\xc3\xa9 100%%");
    coro_sleep((int64_t)request->generation);
    handlers_ended += !coro_is_canceled();
    Node__Sandbox reply = NODE__SANDBOX__INIT;
    reply.sandbox_id = request->sandbox_id;
    return rpc_reply(exchange, &reply);
}

static int flood(struct rpc_exchange *exchange, UNUSED const void *request, struct error *failure)
{
    static uint8_t bytes[KIB(64)];
    Guest__Output output = GUEST__OUTPUT__INIT;
    output.data = (ProtobufCBinaryData){sizeof(bytes), bytes};
    Guest__ProcessEvent event = GUEST__PROCESS_EVENT__INIT;
    event.kind_case = GUEST__PROCESS_EVENT__KIND_OUTPUT;
    event.output = &output;
    int result = 0;
    for (sent = 0; sent < FLOOD_COUNT && result == 0; sent++) {
        output.seq = sent;
        result = rpc_send(exchange, &event, failure);
    }
    handlers_ended++;
    return result;
}

static int stay_silent(UNUSED struct rpc_exchange *exchange, UNUSED const void *request,
                       struct error *failure)
{
    int result = coro_sleep(1000000);
    handlers_ended++;
    return wait_error(failure, result, "watch");
}

/* Echoes until it is told to end. */
static int echo(struct rpc_exchange *exchange, UNUSED const void *first, struct error *failure)
{
    int result = 0;
    for (bool ended = false; result == 0 && !ended;) {
        AUTO_MESSAGE Node__ChannelInput *input = NULL;
        result = rpc_receive(exchange, &input, failure);
        if (result < 0)
            break;
        Node__ChannelOutput output = NODE__CHANNEL_OUTPUT__INIT;
        output.data = input->data;
        output.end = ended = input->end;
        result = rpc_send(exchange, &output, failure);
    }
    handlers_ended++;
    return result;
}

static const struct rpc_method methods[] = {{"Create", create, false},
                                            {"Attach", flood, true},
                                            {"Watch", stay_silent, true},
                                            {"Channel", echo, true},
                                            {0}};

static void wait_for_handlers(int count)
{
    for (int i = 0; i < 3000 && handlers_ended < count; i++)
        coro_sleep(10);
    assert_int_equal(handlers_ended, count);
}

static void check_unary_calls(struct rpc_channel *channel)
{
    Node__CreateRequest request = NODE__CREATE_REQUEST__INIT;
    request.sandbox_id = "echo";
    assert_int_equal(rpc_call(channel, "Create", &request, NULL, NO_DEADLINE, &err), ERR_STALE);
    assert_string_equal(err.reason, "a_reason");
    assert_string_equal(err.message, "caf\xc3\xa9 100%");
    assert_int_equal(rpc_call(channel, "List", NULL, NULL, NO_DEADLINE, &err), ERR_UNSUPPORTED);

    request.generation = 1;
    AUTO_MESSAGE Node__Sandbox *reply = NULL;
    assert_int_equal(rpc_call(channel, "Create", &request, &reply, NO_DEADLINE, &err), 0);
    assert_string_equal(reply ? reply->sandbox_id : "", "echo");

    /* The handler runs to its end though its client has given up. */
    request.generation = 2000;
    assert_int_equal(rpc_call(channel, "Create", &request, NULL, deadline_in(1000), &err),
                     ERR_TIMEOUT);
    wait_for_handlers(2);
}

static void check_back_pressure(struct rpc_channel *channel)
{
    struct rpc_stream *stream = rpc_stream_open(channel, "Attach", NULL);
    coro_sleep(300);
    assert_true(sent < 32);
    for (int i = 0; i <= FLOOD_COUNT; i++) {
        AUTO_MESSAGE Guest__ProcessEvent *event = NULL;
        assert_int_equal(rpc_stream_read(stream, &event, NO_DEADLINE, &err), i < FLOOD_COUNT);
        assert_true(!event || event->output->seq == (uint64_t)i);
    }
    rpc_stream_close(stream);
    wait_for_handlers(3);
}

static int write_piece(struct rpc_stream *stream, int number, bool end, int64_t deadline)
{
    static uint8_t bytes[KIB(64)];
    bytes[0] = (uint8_t)number;
    Node__ChannelInput input = NODE__CHANNEL_INPUT__INIT;
    input.data = (ProtobufCBinaryData){sizeof(bytes), bytes};
    input.end = end;
    return rpc_stream_write(stream, &input, deadline, &err);
}

static void expect_piece(struct rpc_stream *stream, int number)
{
    AUTO_MESSAGE Node__ChannelOutput *output = NULL;
    assert_int_equal(rpc_stream_read(stream, &output, deadline_in(30000), &err), 1);
    assert_true(output && output->data.len == KIB(64) && output->data.data[0] == (uint8_t)number);
}

static void check_a_stalled_stream_holds_up_no_other(struct rpc_channel *channel)
{
    int ended_before = handlers_ended, written = 0;
    struct rpc_stream *stalled = rpc_stream_open_both(channel, "Channel", NULL);
    while (written < 64 && write_piece(stalled, written, false, deadline_in(300)) == 0)
        written++;
    assert_int_equal(err.code, ERR_TIMEOUT);
    assert_true(written < 32);

    struct rpc_stream *other = rpc_stream_open_both(channel, "Channel", NULL);
    for (int i = 0; i < 100; i++) {
        assert_int_equal(write_piece(other, i, false, NO_DEADLINE), 0);
        expect_piece(other, i);
    }
    for (int i = 0; i < written; i++)
        expect_piece(stalled, i);
    rpc_stream_close(other);
    rpc_stream_close(stalled);
    wait_for_handlers(ended_before + 2);
}

static void check_replies_outlive_a_failed_write(struct rpc_channel *channel)
{
    for (int round = 0; round < 20; round++) {
        struct rpc_stream *stream = rpc_stream_open_both(channel, "Channel", NULL);
        for (int i = 0; i < 2; i++)
            assert_int_equal(write_piece(stream, i, i == 1, NO_DEADLINE), 0);
        for (int i = 0; i < 1000 && write_piece(stream, 0, false, deadline_in(30000)) == 0;)
            i++;
        assert_int_equal(write_piece(stream, 0, false, deadline_in(1)), ERR_CLOSED);
        expect_piece(stream, 0);
        expect_piece(stream, 1);
        void *none = NULL;
        assert_int_equal(rpc_stream_read(stream, &none, NO_DEADLINE, &err), 0);
        rpc_stream_close(stream);
    }
}

static struct rpc_stream *open_silent_stream(struct rpc_channel *channel)
{
    void *message = NULL;
    struct rpc_stream *stream = rpc_stream_open(channel, "Watch", NULL);
    for (int i = 0; i < 2; i++)
        assert_int_equal(rpc_stream_read(stream, &message, deadline_in(250), &err), ERR_TIMEOUT);
    return stream;
}

static int converse(UNUSED void *arg)
{
    rpc_init();
    struct rpc_server *server = NULL, *second = NULL;
    const ProtobufCServiceDescriptor *service = &node__vm_manager__descriptor;
    assert_int_equal(rpc_server_start(address, service, methods, &server, &err), 0);
    assert_int_equal(rpc_server_start(address, service, methods, &second, &err), ERR_BUSY);
    struct rpc_channel *channel = rpc_channel_open(address, service);

    check_unary_calls(channel);
    check_back_pressure(channel);
    rpc_stream_close(open_silent_stream(channel));
    wait_for_handlers(4);
    check_a_stalled_stream_holds_up_no_other(channel);
    check_replies_outlive_a_failed_write(channel);

    void *message = NULL;
    struct rpc_stream *stream = open_silent_stream(channel);
    rpc_server_stop(server);
    assert_int_equal(rpc_stream_read(stream, &message, NO_DEADLINE, &err), ERR_UNAVAILABLE);
    rpc_stream_close(stream);
    assert_int_equal(rpc_call(channel, "List", NULL, NULL, NO_DEADLINE, &err), ERR_UNAVAILABLE);

    rpc_channel_close(channel);
    rpc_shutdown();
    return 0;
}

static void calls_carry_replies_errors_back_pressure_and_cancellation(UNUSED void **state)
{
    char dir[] = "/tmp/spaceport-rpc-XXXXXX";
    assert_non_null(mkdtemp(dir));
    text_format(address, sizeof(address), "unix:%s/sock", dir);
    assert_int_equal(loop_run(converse, NULL), 0);
    assert_int_equal(fs_remove_tree(AT_FDCWD, dir, &err), 0);
}

static pthread_t straggler;
static pthread_barrier_t meeting;

static void *straggle(UNUSED void *arg)
{
    unsigned char byte;
    RAND_bytes(&byte, 1);
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    return NULL;
}

static void end_straggler(void)
{
    pthread_barrier_wait(&meeting);
    pthread_join(straggler, NULL);
}

/* LeakSanitizer judges it. It goes first, so that a handler of OpenSSL's would run before ours. */
static void a_thread_that_ends_during_exit_leaks_nothing_of_openssl(UNUSED void **state)
{
    pthread_barrier_init(&meeting, NULL, 2);
    assert_int_equal(atexit(end_straggler), 0);
    assert_int_equal(pthread_create(&straggler, NULL, straggle, NULL), 0);
    pthread_barrier_wait(&meeting);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_that_ends_during_exit_leaks_nothing_of_openssl),
        cmocka_unit_test(calls_carry_replies_errors_back_pressure_and_cancellation)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
