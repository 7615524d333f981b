#include "base/fs.h"
#include "base/text.h"
#include "node.pb-c.h"
#include "rpc/rpc.h"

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

static const struct rpc_method methods[] = {
    {"Create", create, false}, {"Attach", flood, true}, {"Watch", stay_silent, true}, {0}};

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_carry_replies_errors_back_pressure_and_cancellation)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
