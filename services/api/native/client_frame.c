#include "native/client_frame.h"

#include "crypto/base64.h"
#include "guest/terminal.h"
#include "native/handlers.h"

#define ITEMS_MAX 64

static const struct {
    const char *name;
    bool has_seq;
} types[] = {
    [FRAME_ATTACH] = {"attach", false},      [FRAME_INPUT] = {"input", true},
    [FRAME_SIGNAL] = {"signal", true},       [FRAME_CLOSE_STDIN] = {"close_stdin", true},
    [FRAME_HEARTBEAT] = {"heartbeat", true}, [FRAME_RESIZE] = {"resize", false},
    [FRAME_CLOSE] = {"close", false},
};

/* 0 unless it is a number from 1 to `max`. */
static uint32_t get_positive(const json_t *object, const char *key, uint32_t max)
{
    json_int_t value = json_integer_value(json_object_get(object, key));
    return value >= 1 && value <= max ? (uint32_t)value : 0;
}

static int parse_fields(const json_t *object, struct frame *frame, struct error *err)
{
    const char *token = text_after(json_get_text(object, "token") ?: "", ATTACH_TOKEN_PREFIX);
    if (token && digest_is_valid(token))
        text_copy(frame->token, sizeof(frame->token), token);
    frame->columns = get_positive(object, "cols", TERMINAL_SIDE_MAX);
    frame->rows = get_positive(object, "rows", TERMINAL_SIDE_MAX);
    frame->signal = (int)get_positive(object, "signal", SIGNAL_NUMBER_MAX);
    if (frame->type == FRAME_SIGNAL && !frame->signal)
        return error_set(err, ERR_INVALID, "`signal` must be a number from 1 to %d",
                         SIGNAL_NUMBER_MAX);

    const json_t *data = json_object_get(object, "data_base64");
    if (frame->type == FRAME_INPUT &&
        (!json_is_string(data) ||
         !base64_decode(&frame->data, json_string_value(data), json_string_length(data))))
        return error_set(err, ERR_INVALID, "`data_base64` must be standard base64, padded");
    return 0;
}

int frame_from_text(const char *text, size_t length, struct frame *ret, struct error *err)
{
    AUTO_JSON json_t *object = NULL;
    if (json_parse_at_most(text, length, ITEMS_MAX, &object, err) < 0)
        return error_set(err, ERR_INVALID, "a frame must be a JSON object: %s", err->message);
    const char *name = json_get_text(object, "type") ?: "";
    size_t type = 0;
    while (type < ARRAY_LEN(types) && !text_equal(types[type].name, name))
        type++;
    if (type == ARRAY_LEN(types))
        return error_set(err, ERR_INVALID,
                         "a frame's `type` must be attach, input, signal, close_stdin, heartbeat, "
                         "resize or close");

    const json_t *seq = json_object_get(object, "seq");
    if (types[type].has_seq && (!json_is_integer(seq) || json_integer_value(seq) < 0))
        return error_set(err, ERR_INVALID, "`%s` needs a `seq`: a number from 0 to 2^63-1", name);
    struct frame frame = {.type = type, .seq = json_integer_value(seq)};
    if (parse_fields(object, &frame, err) < 0) {
        buf_free(&frame.data);
        return ERR_INVALID;
    }
    *ret = frame;
    return 0;
}
