/* Input is written as it arrives. Only when the process has no room does a drainer start, which
 * waits on a copy of the descriptor, so that the console can close its own at any time. */
#include "terminals/writer.h"

#include "base/text.h"
#include "guest/frame.h"

#include <fcntl.h>
#include <sys/socket.h>

#define TURN_WAIT_MS 1000
#define LINGER_MS 30000
/* A keystroke's receipt waits this long to share a packet with its echo. */
#define RECEIPT_DELAY_MS 10
#define KEYSTROKE_MAX_BYTES 256

struct writer {
    int fd;
    struct console *console;
    struct tally *tally; /* NULL once it has stopped */
    struct waitq *news;
    struct coro *sender, *receiver, *drainer;
    struct buf waiting;
    struct waitq has_waiting;
    bool ends;
    int64_t receipt_due; /* NO_DEADLINE if there is nothing to tell */
    bool is_disconnected;
    struct waitq disconnected;
};

static void owe_receipt(struct writer *writer, int64_t delay_ms)
{
    int64_t due = deadline_in(delay_ms);
    if (due >= writer->receipt_due)
        return;
    writer->receipt_due = due;
    waitq_wake_all(writer->news);
}

void writer_note_closed(struct writer *writer)
{
    if (writer->drainer)
        coro_cancel(writer->drainer);
    owe_receipt(writer, 0);
}

static size_t deliver(struct writer *writer, const void *data, size_t length)
{
    size_t written = console_write(writer->console, data, length);
    writer->tally->input_bytes += written;
    bool may_echo = console_is_terminal(writer->console) && written <= KEYSTROKE_MAX_BYTES;
    if (written > 0)
        owe_receipt(writer, may_echo ? RECEIPT_DELAY_MS : 0);
    return written;
}

static void close_if_ended(struct writer *writer)
{
    if (writer->ends && writer->waiting.length == 0)
        console_close(writer->console);
}

static void drain(void *arg)
{
    struct writer *writer = arg;
    AUTO_CLOSE int fd = fcntl(writer->console->child.input_fd, F_DUPFD_CLOEXEC, 0);
    while (!coro_is_canceled()) {
        if (writer->waiting.length == 0) {
            buf_free(&writer->waiting);
            waitq_wait(&writer->has_waiting, NO_DEADLINE);
            continue;
        }
        if (fd >= 0)
            coro_wait_fd(fd, WAIT_WRITE, NO_DEADLINE);
        else
            coro_sleep(RECEIPT_DELAY_MS);
        if (coro_is_canceled())
            return;
        buf_consume(&writer->waiting,
                    deliver(writer, writer->waiting.data, writer->waiting.length));
        close_if_ended(writer);
    }
}

/* False if the host has overrun its window. */
static bool take_input(struct writer *writer, const Guest__Input *input)
{
    struct console *console = writer->console;
    size_t length = input->data.len;
    if (writer->waiting.length + length > INPUT_WINDOW_BYTES)
        return false;
    console_resize(console, input->columns, input->rows);
    size_t written = writer->waiting.length == 0 ? deliver(writer, input->data.data, length) : 0;
    if (written < length && !console_is_closed(console)) {
        buf_append(&writer->waiting, input->data.data + written, length - written);
        waitq_wake_all(&writer->has_waiting);
        if (!writer->drainer)
            writer->drainer = coro_start(drain, writer);
    }
    writer->ends |= input->ends && !console_is_terminal(console);
    close_if_ended(writer);
    if (input->signal >= 1 && input->signal <= SIGNAL_NUMBER_MAX) {
        console_signal(console, input->signal);
        writer->tally->signals++;
        owe_receipt(writer, 0);
    }
    return true;
}

static void receive(void *arg)
{
    struct writer *writer = arg;
    for (;;) {
        AUTO_MESSAGE Guest__Input *input = NULL;
        struct error err;
        if (frame_read(writer->fd, &guest__input__descriptor, &input, NO_DEADLINE, &err) < 0 ||
            (writer->tally && !take_input(writer, input)))
            break;
    }
    writer->is_disconnected = true;
    waitq_wake_all(&writer->disconnected);
    if (writer->tally) {
        writer_stop(writer);
        coro_cancel(writer->sender);
    }
}

static bool has_rival(const struct console *console, const Guest__TerminalCall *call)
{
    const struct tally *tally;
    TAILQ_FOREACH(tally, &console->tallies, link) {
        if (call->is_exclusive && tally->is_exclusive && tally->writer &&
            !text_equal(tally->name, call->writer))
            return true;
    }
    return false;
}

int writer_await_turn(struct console *console, const Guest__TerminalCall *call, struct error *err)
{
    int64_t deadline = deadline_in(TURN_WAIT_MS);
    int waited = 0;
    while (waited == 0 && has_rival(console, call))
        waited = waitq_wait(&console->writer_left, deadline);
    return waited == ERR_CANCELED ? wait_error(err, waited, "wait for the other writer") : 0;
}

int writer_start(int fd, struct console *console, const Guest__TerminalCall *call,
                 struct waitq *news, struct writer **ret, struct error *err)
{
    if (has_rival(console, call))
        return error_reason(err, ERR_CONFLICT, REASON_ALREADY_ATTACHED,
                            "another client is attached to the process");
    struct tally *tally = console_tally(console, call->writer);
    if (!tally)
        return error_set(err, ERR_LIMIT, "the process has %d writers", CONSOLE_TALLIES_MAX);
    if (call->turn > 0 && call->turn < tally->turn)
        return error_reason(err, ERR_CONFLICT, REASON_ALREADY_ATTACHED,
                            "a later connection has taken the place of this one");
    if (tally->writer) {
        coro_cancel(tally->writer->sender);
        writer_stop(tally->writer);
    }

    struct writer *writer = xcalloc(1, sizeof(*writer));
    writer->fd = fd;
    writer->console = console_hold(console);
    writer->tally = tally;
    writer->news = news;
    writer->sender = coro_self();
    writer->receiver = coro_start(receive, writer);
    tally->turn = call->turn ?: tally->turn + 1;
    tally->is_exclusive = call->is_exclusive;
    tally->writer = writer;
    *ret = writer;
    return 0;
}

int64_t writer_add_receipt(struct writer *writer, struct buf *frames, bool has_company)
{
    if (!writer->tally || writer->receipt_due == NO_DEADLINE)
        return NO_DEADLINE;
    if (!has_company && clock_ms() < writer->receipt_due)
        return writer->receipt_due;

    Guest__TerminalReply receipt = GUEST__TERMINAL_REPLY__INIT;
    receipt.turn = writer->tally->turn;
    receipt.input_bytes = writer->tally->input_bytes;
    receipt.signals = writer->tally->signals;
    receipt.input_closed = console_is_closed(writer->console);
    Guest__Reply reply = GUEST__REPLY__INIT;
    reply.result_case = GUEST__REPLY__RESULT_TERMINAL;
    reply.terminal = &receipt;
    struct error err;
    frame_pack(&reply, frames, &err);
    return writer->receipt_due = NO_DEADLINE;
}

void writer_stop(struct writer *writer)
{
    if (!writer->tally)
        return;
    take(&writer->tally)->writer = NULL;
    if (writer->drainer)
        coro_cancel(writer->drainer);
    waitq_wake_all(&writer->console->writer_left);
}

void writer_free(struct writer *writer, bool lingers)
{
    if (lingers && !writer->is_disconnected && shutdown(writer->fd, SHUT_WR) == 0)
        waitq_wait(&writer->disconnected, deadline_in(LINGER_MS));
    coro_stop(writer->receiver);
    coro_stop(writer->drainer);
    console_release(writer->console);
    buf_free(&writer->waiting);
    free(writer);
}
