/* The handler's coroutine carries the agent's bytes out, and a second one the client's in. Each
 * waits for its receiver before it takes more, so a channel holds one piece in each direction, and
 * an idle one holds none. */
#include "channel.h"

#include "agent.h"
#include "loop/io.h"
#include "metrics/metrics.h"
#include "node.pb-c.h"
#include "settings/settings.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PIECE_BYTES KIB(128)
#define LOOK_AGAIN_MS 500

METRIC_GAUGE(open_channels, "space_channels", "Open channels between the api and agents.");
METRIC_COUNTER(channel_bytes, "space_channel_bytes_total",
               "Bytes that channels have carried, into or out of guests.", "direction");
METRIC_COUNTER(refusals, "space_channels_refused_total",
               "Channels refused because their sandbox had too many.");

struct relay {
    struct rpc_exchange *exchange;
    struct vm_link link;
    bool input_ended;
    bool broken; /* a write has failed, and has used up the socket's error */
    struct waitq changed;
};

static bool is_for_clients(const Guest__Request *request)
{
    switch (request->call_case) {
    case GUEST__REQUEST__CALL_ATTACH:
    case GUEST__REQUEST__CALL_SIGNAL:
    case GUEST__REQUEST__CALL_LIST_PROCESSES:
    case GUEST__REQUEST__CALL_FILE:
    case GUEST__REQUEST__CALL_WATCH:
    case GUEST__REQUEST__CALL_PORT:
    case GUEST__REQUEST__CALL_TERMINAL:
        return true;
    default:
        return false;
    }
}

/* What comes after a failed write is dropped, so that a client that writes before it reads gets as
 * far as the agent's last words. */
static void carry_input(void *arg)
{
    struct relay *relay = arg;
    while (!relay->input_ended) {
        struct error err;
        AUTO_MESSAGE Node__ChannelInput *input = NULL;
        if (rpc_receive(relay->exchange, &input, &err) < 0)
            return;
        metric_add(&channel_bytes, (double)input->data.len, "in");
        if (!relay->broken &&
            io_write_all(relay->link.fd, input->data.data, input->data.len, NO_DEADLINE, &err) < 0)
            relay->broken = true;
        if (input->end && !relay->broken)
            shutdown(relay->link.fd, SHUT_WR);
        relay->input_ended = input->end;
        waitq_wake_all(&relay->changed);
    }
}

/* Returns whether the agent ended its side in good order. */
static bool carry_output(struct relay *relay)
{
    /* All channels share it: rpc_send() takes its copy before it yields. */
    static uint8_t piece[PIECE_BYTES];
    for (;;) {
        struct error err;
        ssize_t got = io_read(relay->link.fd, piece, sizeof(piece), NO_DEADLINE, &err);
        if (got < 0 || (got == 0 && (relay->link.cut || relay->broken)))
            return false;
        metric_add(&channel_bytes, (double)got, "out");
        Node__ChannelOutput output = NODE__CHANNEL_OUTPUT__INIT;
        output.data = (ProtobufCBinaryData){got, piece};
        output.end = got == 0;
        if (rpc_send(relay->exchange, &output, &err) < 0)
            return false;
        if (output.end)
            return true;
    }
}

static bool has_more_to_deliver(const struct relay *relay)
{
    if (relay->broken || relay->link.cut)
        return false;
    if (!relay->input_ended)
        return true;
    int unsent = 0;
    struct pollfd look = {.fd = relay->link.fd};
    return ioctl(look.fd, SIOCOUTQ, &unsent) == 0 && unsent > 0 && poll(&look, 1, 0) >= 0 &&
           !(look.revents & POLLERR);
}

/* Closing the link resets it, which drops what the agent has yet to get. The kernel has no event
 * for an empty send queue. */
static void finish_input(struct relay *relay)
{
    for (int64_t pause_ms = 1; has_more_to_deliver(relay);) {
        int64_t wait_ms = relay->input_ended ? pause_ms : LOOK_AGAIN_MS;
        if (waitq_wait(&relay->changed, deadline_in(wait_ms)) == ERR_CANCELED)
            return;
        if (relay->input_ended)
            pause_ms = MIN(2 * pause_ms, LOOK_AGAIN_MS);
    }
}

static int run(struct relay *relay, struct vm *vm, const Guest__Request *request, struct error *err)
{
    Node__ChannelOutput opened = NODE__CHANNEL_OUTPUT__INIT;
    int result =
        agent_connect(vm, &relay->link, request, err) ?: rpc_send(relay->exchange, &opened, err);
    if (result != 0)
        return result;

    struct coro *input = coro_start(carry_input, relay);
    if (carry_output(relay))
        finish_input(relay);
    coro_stop(input);
    return 0;
}

int channel_serve(struct rpc_exchange *exchange, struct vm *vm, const Guest__Request *request,
                  struct error *err)
{
    if (!is_for_clients(request))
        return error_set(err, ERR_FORBIDDEN, "a channel cannot make this call to the agent");
    if (vm_count_channels(vm) >= (size_t)settings.sandbox_max_channels) {
        metric_add(&refusals, 1);
        return error_reason(err, ERR_LIMIT, "too_many_channels",
                            "the sandbox has %d transfers, watches, inputs and port connections "
                            "open, which is the limit",
                            (int)settings.sandbox_max_channels);
    }

    struct relay relay = {.exchange = exchange, .link.is_channel = true};
    relay.link.is_bulk = request->call_case == GUEST__REQUEST__CALL_FILE ||
                         request->call_case == GUEST__REQUEST__CALL_PORT;
    metric_add(&open_channels, 1);
    int result = run(&relay, vm, request, err);
    metric_add(&open_channels, -1);
    vm_link_close(&relay.link);
    return result;
}
