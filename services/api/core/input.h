/* What a client has sent to a process, kept until the agent confirms it.
 *
 *     confirmed | sent, within the window | waiting |
 *
 * The agent counts what each writer has delivered. After a lost connection its counts say where to
 * go on, so nothing is lost or doubled. This is a plain data structure: nothing here yields. */
#pragma once

#include "base/buf.h"
#include "guest.pb-c.h"
#include "guest/terminal.h"
#include "loop/loop.h"

#define INPUT_SIGNALS_MAX 32

/* Zero it, then set the first three fields. */
struct input {
    char writer[WRITER_NAME_MAX_BYTES + 1];
    bool is_exclusive, skips_output;

    /* Callers may read these. Positions count from the first byte or signal that was added. */
    uint64_t bytes_confirmed, signals_confirmed;
    uint64_t agent_bytes; /* the writer's total, earlier connections included */
    bool is_closed;       /* the process takes no more: what was unconfirmed has been dropped */
    bool ends;
    struct waitq changed;

    /* The rest is private. */
    uint64_t turn, agent_signals;
    struct buf data; /* unconfirmed from `head` on */
    size_t head, bytes_sent;
    struct {
        int number;
        uint64_t position; /* of the data that follows it */
    } signals[INPUT_SIGNALS_MAX];
    size_t signal_count, signals_sent;
    bool end_sent, size_sent;
    uint32_t columns, rows;
};

void input_free(struct input *input);

size_t input_unconfirmed_bytes(const struct input *input);
/* Whether a client that has not waited for receipts should be read on. All inputs share a budget,
 * beyond which each still has room for two windows. */
bool input_has_room(const struct input *input);
bool input_is_settled(const struct input *input);

/* Both return the position that confirms them. A signal needs input_has_room(). */
uint64_t input_add(struct input *input, const void *data, size_t length);
uint64_t input_signal(struct input *input, int number);
void input_end(struct input *input);
void input_resize(struct input *input, uint32_t columns, uint32_t rows);

/* Takes a connection's first receipt. After a rollback its counts confirm nothing. */
void input_resume(struct input *input, const Guest__TerminalReply *receipt, bool is_rewound);
/* Takes a later one. False if it confirms what was never sent. */
bool input_confirm(struct input *input, const Guest__TerminalReply *receipt);
/* Gives the next message to send, valid until the next change, or returns false. */
bool input_next(struct input *input, Guest__Input *ret);
