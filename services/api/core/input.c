#include "core/input.h"

#include <assert.h>
#include <string.h>

#define PIECE_BYTES KIB(64)
/* So that a signal is heard behind input that nothing reads. */
#define QUEUE_MAX_BYTES MIB(8)
#define ALL_QUEUES_MAX_BYTES MIB(256)

static size_t all_queued_bytes;

size_t input_unconfirmed_bytes(const struct input *input)
{
    return input->data.length - input->head;
}

static void drop(struct input *input, size_t length)
{
    all_queued_bytes -= length;
    input->head += length;
    input->bytes_sent -= MIN(length, input->bytes_sent);
    if (input->head == input->data.length)
        buf_free(&input->data);
    else if (input->head > input->data.length / 2)
        buf_consume(&input->data, input->head);
    else
        return;
    input->head = 0;
}

void input_free(struct input *input)
{
    drop(input, input_unconfirmed_bytes(input));
}

bool input_has_room(const struct input *input)
{
    size_t max_bytes =
        all_queued_bytes < ALL_QUEUES_MAX_BYTES ? QUEUE_MAX_BYTES : 2 * INPUT_WINDOW_BYTES;
    return input_unconfirmed_bytes(input) <= max_bytes && input->signal_count < INPUT_SIGNALS_MAX;
}

bool input_is_settled(const struct input *input)
{
    return input_unconfirmed_bytes(input) == 0 && input->signal_count == 0 &&
           (!input->ends || input->is_closed);
}

uint64_t input_add(struct input *input, const void *data, size_t length)
{
    uint64_t position = input->bytes_confirmed + input_unconfirmed_bytes(input) + length;
    if (length > 0 && !input->is_closed) {
        buf_append(&input->data, data, length);
        all_queued_bytes += length;
        waitq_wake_all(&input->changed);
    }
    return position;
}

uint64_t input_signal(struct input *input, int number)
{
    assert(input->signal_count < INPUT_SIGNALS_MAX);
    input->signals[input->signal_count].number = number;
    input->signals[input->signal_count++].position = input_add(input, NULL, 0);
    waitq_wake_all(&input->changed);
    return input->signals_confirmed + input->signal_count;
}

void input_end(struct input *input)
{
    input->ends = true;
    waitq_wake_all(&input->changed);
}

void input_resize(struct input *input, uint32_t columns, uint32_t rows)
{
    input->columns = columns;
    input->rows = rows;
    input->size_sent = false;
    waitq_wake_all(&input->changed);
}

bool input_confirm(struct input *input, const Guest__TerminalReply *receipt)
{
    /* A count that has fallen wraps round, and is too large as well. */
    uint64_t bytes = receipt->input_bytes - input->agent_bytes;
    uint64_t signals = receipt->signals - input->agent_signals;
    if (bytes > input->bytes_sent || signals > input->signals_sent)
        return false;

    input->agent_bytes += bytes;
    input->bytes_confirmed += bytes;
    input->is_closed = receipt->input_closed;
    drop(input, input->is_closed ? input_unconfirmed_bytes(input) : bytes);

    input->agent_signals += signals;
    input->signals_confirmed += signals;
    input->signals_sent -= signals;
    input->signal_count -= signals;
    memmove(input->signals, input->signals + signals,
            input->signal_count * sizeof(*input->signals));
    waitq_wake_all(&input->changed);
    return true;
}

void input_resume(struct input *input, const Guest__TerminalReply *receipt, bool is_rewound)
{
    if (is_rewound || !input_confirm(input, receipt)) {
        input->agent_bytes = receipt->input_bytes;
        input->agent_signals = receipt->signals;
        input_confirm(input, receipt);
    }
    input->turn = receipt->turn;
    input->bytes_sent = input->signals_sent = 0;
    input->end_sent = input->size_sent = false;
}

bool input_next(struct input *input, Guest__Input *ret)
{
    Guest__Input message = GUEST__INPUT__INIT;
    if (!input->size_sent) {
        message.columns = input->columns;
        message.rows = input->rows;
        input->size_sent = true;
    }

    /* A signal keeps its place in the data, unless the window would hold it up. */
    size_t reach = MIN(input_unconfirmed_bytes(input), INPUT_WINDOW_BYTES);
    bool has_signal = input->signals_sent < input->signal_count;
    if (has_signal) {
        uint64_t position = input->signals[input->signals_sent].position;
        reach = MIN(reach, position - MIN(position, input->bytes_confirmed));
    }
    if (reach > input->bytes_sent) {
        message.data.data = (uint8_t *)input->data.data + input->head + input->bytes_sent;
        message.data.len = MIN(reach - input->bytes_sent, PIECE_BYTES);
        input->bytes_sent += message.data.len;
    }
    if (has_signal && input->bytes_sent >= reach)
        message.signal = input->signals[input->signals_sent++].number;
    else if (input->ends && !input->end_sent && input->bytes_sent == input_unconfirmed_bytes(input))
        message.ends = input->end_sent = true;

    *ret = message;
    return message.columns > 0 || message.data.len > 0 || message.signal > 0 || message.ends;
}
