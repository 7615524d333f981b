#include "core/channel.h"

#include "base/text.h"
#include "core/guest.h"
#include "core/node.h"
#include "guest/failure.h"
#include "guest/frame.h"

#include <string.h>

/* Longer than the node waits for the agent. */
#define OPEN_TIMEOUT_MS 35000
#define FINISH_TIMEOUT_MS 60000
#define PIECE_BYTES KIB(128)

struct channel {
    struct rpc_stream *stream;
    bool input_ended, output_ended;

    /* Received, and not yet taken, from `offset` on. Freed when there is none. */
    uint8_t *data;
    size_t offset, length;
};

struct opening {
    Node__ChannelInput first;
    struct rpc_stream *stream;
};

static int try_open(struct rpc_channel *node, void *arg, struct error *err)
{
    struct opening *opening = arg;
    opening->stream = rpc_stream_open_both(node, "Channel", &opening->first);
    AUTO_MESSAGE Node__ChannelOutput *opened = NULL;
    int r = rpc_stream_read(opening->stream, &opened, deadline_in(OPEN_TIMEOUT_MS), err);
    if (r > 0)
        return 0;
    rpc_stream_close(take(&opening->stream));
    return r < 0 ? r : error_set(err, ERR_CLOSED, "the node closed the channel");
}

static int open_by(typeof(guest_reach) *reach, const char *org_id, const char *sandbox_id,
                   const Guest__Request *request, struct channel **ret, struct error *err)
{
    struct opening opening = {.first = NODE__CHANNEL_INPUT__INIT};
    opening.first.sandbox_id = (char *)sandbox_id;
    opening.first.request = (Guest__Request *)request;
    int r = reach(org_id, sandbox_id, try_open, &opening, err);
    if (r < 0)
        return r;
    *ret = xcalloc(1, sizeof(**ret));
    (*ret)->stream = opening.stream;
    return 0;
}

int channel_open(const char *org_id, const char *sandbox_id, const Guest__Request *request,
                 struct channel **ret, struct error *err)
{
    return open_by(guest_reach, org_id, sandbox_id, request, ret, err);
}

int channel_reopen(const char *org_id, const char *sandbox_id, const Guest__Request *request,
                   struct channel **ret, struct error *err)
{
    return open_by(guest_reach_now, org_id, sandbox_id, request, ret, err);
}

void channel_close(struct channel *channel)
{
    if (!channel)
        return;
    if (channel->input_ended && channel->output_ended) {
        struct error ignored;
        AUTO_MESSAGE Node__ChannelOutput *none = NULL;
        rpc_stream_read(channel->stream, &none, deadline_in(FINISH_TIMEOUT_MS), &ignored);
    }
    rpc_stream_close(channel->stream);
    free(channel->data);
    free(channel);
}

static int stream_failed(int code, struct error *err)
{
    if (code == ERR_TIMEOUT || code == ERR_CANCELED)
        return code;
    return error_reason(err, ERR_UNAVAILABLE, REASON_NODE_AWAY,
                        "the connection to the sandbox was lost: it was paused, suspended or "
                        "ended, or its node or its agent went away");
}

/* Adds the next piece to the data, or learns of the end. */
static int receive_piece(struct channel *channel, int64_t deadline, struct error *err)
{
    AUTO_MESSAGE Node__ChannelOutput *output = NULL;
    int r = rpc_stream_read(channel->stream, &output, deadline, err);
    if (r <= 0)
        return stream_failed(r, err);
    channel->output_ended = output->end;
    if (output->data.len == 0)
        return 0;

    if (!channel->data) {
        channel->data = take(&output->data.data);
        channel->length = output->data.len;
        return 0;
    }
    if (channel->offset > 0) {
        channel->length -= channel->offset;
        memmove(channel->data, channel->data + channel->offset, channel->length);
        channel->offset = 0;
    }
    channel->data = xreallocarray(channel->data, channel->length + output->data.len, 1);
    memcpy(channel->data + channel->length, output->data.data, output->data.len);
    channel->length += output->data.len;
    return 0;
}

static void consume(struct channel *channel, size_t length)
{
    channel->offset += length;
    if (channel->offset < channel->length)
        return;
    free(take(&channel->data));
    channel->offset = channel->length = 0;
}

ssize_t channel_wait(struct channel *channel, int64_t deadline, struct error *err)
{
    while (!channel->data && !channel->output_ended) {
        int r = receive_piece(channel, deadline, err);
        if (r < 0)
            return r;
    }
    return (ssize_t)(channel->length - channel->offset);
}

ssize_t channel_read(struct channel *channel, void *data, size_t size, int64_t deadline,
                     struct error *err)
{
    ssize_t ready = channel_wait(channel, deadline, err);
    if (ready <= 0)
        return ready;
    size_t length = MIN(size, (size_t)ready);
    memcpy(data, channel->data + channel->offset, length);
    consume(channel, length);
    return (ssize_t)length;
}

static int agent_failed(const Guest__Error *error, struct error *err)
{
    int code = guest_failure(error, err);
    if (code == ERR_UNSUPPORTED && !*err->reason)
        return node_agent_outdated(err);
    return code;
}

/* Returns 1 with a reply, or 0 if more bytes are needed. */
static int take_reply(struct channel *channel, Guest__Reply **ret, struct error *err)
{
    if (!channel->data)
        return 0;
    AUTO_MESSAGE Guest__Reply *reply = NULL;
    ssize_t size = frame_parse(channel->data + channel->offset, channel->length - channel->offset,
                               &guest__reply__descriptor, &reply, err);
    if (size <= 0)
        return size == 0 ? 0 : error_wrap(err, "the sandbox's agent sent nonsense");
    consume(channel, size);
    if (reply->result_case == GUEST__REPLY__RESULT_ERROR)
        return error_failure(agent_failed(reply->error, err));
    if (ret)
        *ret = take(&reply);
    return 1;
}

int channel_receive(struct channel *channel, Guest__Reply **ret, int64_t deadline,
                    struct error *err)
{
    for (;;) {
        int r = take_reply(channel, ret, err);
        if (r != 0)
            return MIN(r, 0);
        if (channel->output_ended && channel->data)
            return error_set(err, ERR_PROTOCOL, "the sandbox's agent broke off within a frame");
        if (channel->output_ended)
            return error_set(err, ERR_CLOSED, "the sandbox's agent has ended the call");
        r = receive_piece(channel, deadline, err);
        if (r < 0)
            return r;
    }
}

static int send_input(struct channel *channel, const Node__ChannelInput *input, int64_t deadline,
                      struct error *err)
{
    int r = rpc_stream_write(channel->stream, input, deadline, err);
    return r < 0 ? stream_failed(r, err) : 0;
}

int channel_write(struct channel *channel, const void *data, size_t length, int64_t deadline,
                  struct error *err)
{
    if (channel->input_ended)
        return error_set(err, ERR_CLOSED, "the input has been ended");
    int r = 0;
    for (size_t done = 0; done < length && r == 0; done += PIECE_BYTES) {
        Node__ChannelInput input = NODE__CHANNEL_INPUT__INIT;
        input.data = (ProtobufCBinaryData){MIN(length - done, PIECE_BYTES), (uint8_t *)data + done};
        r = send_input(channel, &input, deadline, err);
    }
    return r;
}

int channel_send(struct channel *channel, const void *message, int64_t deadline, struct error *err)
{
    AUTO_BUF struct buf frame = {0};
    return frame_pack(message, &frame, err)
               ?: channel_write(channel, frame.data, frame.length, deadline, err);
}

int channel_end(struct channel *channel, struct error *err)
{
    if (channel->input_ended)
        return 0;
    Node__ChannelInput input = NODE__CHANNEL_INPUT__INIT;
    input.end = true;
    int r = send_input(channel, &input, NO_DEADLINE, err);
    channel->input_ended = r == 0;
    return r;
}

int channel_call(const char *org_id, const char *sandbox_id, const Guest__Request *request,
                 Guest__Reply **ret, int64_t deadline, struct error *err)
{
    AUTO_CHANNEL struct channel *channel = NULL;
    int r = channel_open(org_id, sandbox_id, request, &channel, err);
    if (r < 0)
        return r;
    r = channel_receive(channel, ret, deadline, err);
    if (r == ERR_CLOSED)
        return error_set(err, ERR_PROTOCOL, "the sandbox's agent hung up without an answer");
    return r;
}
