#include "native/listen.h"

#include "native/frame.h"

static void refuse(struct outlet *outlet, const char *code, const char *message)
{
    struct error err;
    error_fill(&err, ERR_INVALID, "", "%s", message);
    outlet_add_error(outlet, code, &err);
}

static void answer(struct outlet *outlet, const struct buf *text)
{
    struct frame frame;
    struct error err;
    if (frame_parse(buf_text(text), text->length, &frame, &err) < 0) {
        outlet_add_error(outlet, "attach_frame_invalid", &err);
        return;
    }
    if (frame.type == FRAME_ATTACH)
        refuse(outlet, "already_attached", "this socket is attached already");
    else if (frame.type == FRAME_CLOSE)
        outlet_add_closed(outlet, "client_closed");
    else if (frame.type == FRAME_HEARTBEAT)
        outlet_add(outlet, "control_accepted", SSE_NO_ID,
                   json_pack("{s:I}", "seq", (json_int_t)frame.seq));
    else
        refuse(outlet, frame.type == FRAME_RESIZE ? "resize_not_supported" : "input_not_supported",
               "this session has no process");
    buf_free(&frame.data);
}

void listen_to_client(struct outlet *outlet, UNUSED struct input *input)
{
    AUTO_BUF struct buf text = {0};
    struct error err;
    int type;
    while (!outlet->is_closed &&
           (type = websocket_read(outlet->ws, &text, NO_DEADLINE, &err)) > 0) {
        if (type == WS_BINARY)
            refuse(outlet, "binary_client_frames_not_supported", "frames must be JSON text");
        else
            answer(outlet, &text);
        if (outlet_flush(outlet, &err) < 0)
            return;
    }
}
