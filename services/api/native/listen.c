/* A frame is acknowledged once the agent has confirmed it. A frame that is refused gets an `error`,
 * and the socket stays open. */
#include "native/listen.h"

#include "native/client_frame.h"

#define DEBTS_MAX 4096
#define PROBE_MS 1000

struct debt {
    enum frame_type type;
    int64_t seq;
    uint64_t position; /* in the input's bytes or signals */
};

static void refuse(const struct hearing *hearing, const char *code, const char *message)
{
    struct error err;
    error_fill(&err, ERR_INVALID, "", "%s", message);
    outlet_add_error(hearing->outlet, code, &err);
}

static void acknowledge(const struct hearing *hearing, const char *type, int64_t seq)
{
    outlet_add(hearing->outlet, type, SSE_NO_ID, json_pack("{s:I}", "seq", (json_int_t)seq));
}

static void refuse_input(const struct hearing *hearing)
{
    refuse(hearing, "input_not_supported",
           "the process's stdin is closed: it lacks `stdin: true`, an event stream started it, or "
           "it takes no more");
}

static bool settle(const struct hearing *hearing, const struct debt *debt)
{
    const struct input *input = hearing->input;
    bool is_met = debt->type == FRAME_INPUT    ? input->bytes_confirmed >= debt->position
                  : debt->type == FRAME_SIGNAL ? input->signals_confirmed >= debt->position
                                               : input->is_closed;
    if (is_met)
        acknowledge(hearing, debt->type == FRAME_INPUT ? "input_accepted" : "control_accepted",
                    debt->seq);
    else if (debt->type == FRAME_INPUT && input->is_closed)
        refuse_input(hearing);
    else
        return false;
    return true;
}

void hearing_settle(struct hearing *hearing)
{
    size_t kept = 0;
    for (size_t i = 0; i < hearing->debt_count; i++)
        if (!settle(hearing, &hearing->debts[i]))
            hearing->debts[kept++] = hearing->debts[i];
    hearing->debt_count = kept;
}

static void owe(struct hearing *hearing, const struct frame *frame, uint64_t position)
{
    struct debt debt = {frame->type, frame->seq, position};
    if (settle(hearing, &debt))
        return;
    hearing->debts = xreallocarray(hearing->debts, hearing->debt_count + 1, sizeof(debt));
    hearing->debts[hearing->debt_count++] = debt;
}

static void resize(const struct hearing *hearing, const struct frame *frame)
{
    if (frame->columns == 0 || frame->rows == 0)
        refuse(hearing, "invalid_resize", "`cols` and `rows` must be numbers from 1 to 65535");
    else if (!hearing->reader || !reader_has_terminal(hearing->reader))
        refuse(hearing, "resize_not_supported", "the session has no terminal");
    else
        input_resize(hearing->input, frame->columns, frame->rows);
}

static void pass_on(struct hearing *hearing, const struct frame *frame)
{
    struct input *input = hearing->input;
    if (frame->type == FRAME_SIGNAL) {
        owe(hearing, frame, input_signal(input, frame->signal));
    } else if (frame->type == FRAME_INPUT && input->ends) {
        refuse_input(hearing);
    } else if (frame->type == FRAME_INPUT) {
        owe(hearing, frame, input_add(input, frame->data.data, frame->data.length));
    } else if (reader_has_terminal(hearing->reader)) {
        refuse(hearing, "input_not_supported", "a terminal cannot be closed: send Ctrl-D as input");
    } else {
        input_end(input);
        owe(hearing, frame, 0);
    }
    reader_note_access(hearing->reader);
}

static void answer(struct hearing *hearing, const struct buf *text)
{
    struct frame frame;
    struct error err;
    if (frame_from_text(buf_text(text), text->length, &frame, &err) < 0) {
        outlet_add_error(hearing->outlet, "attach_frame_invalid", &err);
        return;
    }
    if (frame.type == FRAME_ATTACH)
        refuse(hearing, "already_attached", "this socket is attached already");
    else if (frame.type == FRAME_CLOSE)
        hearing->client_closed = true;
    else if (frame.type == FRAME_HEARTBEAT)
        acknowledge(hearing, "control_accepted", frame.seq);
    else if (frame.type == FRAME_RESIZE)
        resize(hearing, &frame);
    else if (hearing->input)
        pass_on(hearing, &frame);
    else
        refuse(hearing, "input_not_supported", "the session has no process");
    buf_free(&frame.data);
}

/* A client that is not being read shows that it has gone only if it is written to. */
static int wait_for_room(struct hearing *hearing, struct error *err)
{
    while (hearing->input &&
           (!input_has_room(hearing->input) || hearing->debt_count >= DEBTS_MAX)) {
        int r = waitq_wait(&hearing->input->changed, deadline_in(PROBE_MS));
        if (r == ERR_CANCELED || (r < 0 && websocket_probe(hearing->outlet->ws, err) < 0))
            return ERR_CLOSED;
        hearing_settle(hearing);
    }
    return 0;
}

void listen_to_client(struct hearing *hearing)
{
    struct websocket *ws = hearing->outlet->ws;
    struct error err;
    while (!hearing->client_closed && wait_for_room(hearing, &err) == 0) {
        AUTO_BUF struct buf text = {0};
        int type = websocket_read(ws, &text, NO_DEADLINE, &err);
        if (type == WS_BINARY)
            refuse(hearing, "binary_client_frames_not_supported", "frames must be JSON text");
        else if (type == WS_TEXT)
            answer(hearing, &text);
        else
            return;
    }
}

void hearing_free(struct hearing *hearing)
{
    free(take(&hearing->debts));
}
