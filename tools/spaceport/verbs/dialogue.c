/* Input is kept until it is acknowledged. Each frame's `seq` is the count of bytes up to its end,
 * and a new connection is told how many have arrived, so none is lost or doubled. */
#include "verbs/dialogue.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "client/reply.h"
#include "client/socket.h"
#include "crypto/base64.h"
#include "verbs/escape.h"
#include "verbs/follower.h"
#include "verbs/print.h"
#include "verbs/resolve.h"
#include "verbs/signals.h"
#include "verbs/tty.h"
#include "json/json.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define PIECE_BYTES KIB(64)
#define WINDOW_BYTES KIB(512)
/* An escape must be seen behind a paste that nothing reads. */
#define TERMINAL_WINDOW_BYTES MIB(4)
#define EVENTS_PER_TURN 16
#define SILENCE_MAX_MS 90000
/* Of the sandbox's absence, before a key gets an explanation. */
#define AWAY_NOTICE_MS 3000

struct dialogue {
    struct follower follower; /* first: its callbacks cast */
    struct dialogue_options options;
    char writer[UUID_SIZE];
    struct client_socket *socket;
    bool is_attached; /* on this socket */
    bool has_terminal, is_raw;
    struct escape escape;

    struct buf unconfirmed;
    uint64_t confirmed_bytes;
    size_t sent_bytes; /* of `unconfirmed`, on this socket */
    bool input_ended, end_sent;
    int64_t explain_at_ms;
};

/* Takes `frame`. */
static void send_frame(struct dialogue *dialogue, json_t *frame)
{
    AUTO_FREE char *text = json_format(frame);
    json_decref(frame);
    client_socket_add(dialogue->socket, WS_TEXT, text, strlen(text));
}

static void send_size(struct dialogue *dialogue)
{
    int columns, rows;
    if (dialogue->is_attached && dialogue->has_terminal && tty_size(&columns, &rows))
        send_frame(dialogue,
                   json_pack("{s:s, s:i, s:i}", "type", "resize", "cols", columns, "rows", rows));
}

static void send_input(struct dialogue *dialogue)
{
    while (dialogue->is_attached && dialogue->sent_bytes < dialogue->unconfirmed.length) {
        size_t length = MIN(dialogue->unconfirmed.length - dialogue->sent_bytes, PIECE_BYTES);
        AUTO_BUF struct buf text = {0};
        buf_printf(&text, "{\"type\":\"input\",\"seq\":%" PRIu64 ",\"data_base64\":\"",
                   dialogue->confirmed_bytes + dialogue->sent_bytes + length);
        base64_encode(&text, dialogue->unconfirmed.data + dialogue->sent_bytes, length);
        buf_puts(&text, "\"}");
        client_socket_add(dialogue->socket, WS_TEXT, text.data, text.length);
        dialogue->sent_bytes += length;
    }
    if (dialogue->is_attached && dialogue->input_ended && !dialogue->end_sent &&
        !dialogue->has_terminal && dialogue->follower.mode == FOLLOW_OWN)
        send_frame(dialogue, json_pack("{s:s, s:i}", "type", "close_stdin", "seq", 0));
    dialogue->end_sent = dialogue->is_attached && dialogue->input_ended;
}

/* A count that does not fit follows a rollback: what is kept then goes on from there. */
static void confirm(struct dialogue *dialogue, uint64_t total)
{
    uint64_t length = total - dialogue->confirmed_bytes;
    dialogue->confirmed_bytes = total;
    if (length == 0 || length > dialogue->unconfirmed.length)
        return;
    buf_consume(&dialogue->unconfirmed, length);
    dialogue->sent_bytes -= MIN(length, dialogue->sent_bytes);
}

static void leave(struct dialogue *dialogue, enum escape_request request)
{
    struct follower *follower = &dialogue->follower;
    tty_restore();
    if (request == ESCAPE_DETACH || follower->mode == FOLLOW_WATCH) {
        print_notice("left running; return with `spaceport attach %s %s`",
                     resolve_short_id(follower->sandbox_id),
                     resolve_short_id(follower->process_id));
        follower->mode = FOLLOW_WATCH;
        follower->exit_code = 0;
    } else {
        follower->is_abandoned = true;
        follower->exit_code = 128 + SIGHUP;
    }
}

static void take_keys(struct dialogue *dialogue, const char *keys, size_t length)
{
    enum escape_request request =
        escape_filter(&dialogue->escape, keys, length, &dialogue->unconfirmed);
    if (request != ESCAPE_NONE) {
        leave(dialogue, request);
    } else if (clock_ms() >= dialogue->explain_at_ms) {
        dialogue->explain_at_ms = NO_DEADLINE;
        tty_notice("the sandbox is asleep or out of reach, and what you type is kept for it; "
                   "Enter ~ . disconnects");
    }
}

static int read_input(struct dialogue *dialogue, struct error *err)
{
    char bytes[PIECE_BYTES];
    ssize_t length = read(STDIN_FILENO, bytes, sizeof(bytes));
    if (length < 0 && (errno == EINTR || errno == EAGAIN))
        return 0;
    if (length <= 0 && dialogue->is_raw) {
        leave(dialogue, ESCAPE_DISCONNECT);
    } else if (length < 0) {
        dialogue->follower.is_abandoned = true;
        return error_errno(err, errno, "read the input");
    } else if (dialogue->is_raw) {
        take_keys(dialogue, bytes, (size_t)length);
    } else if (length > 0) {
        buf_append(&dialogue->unconfirmed, bytes, (size_t)length);
    } else {
        dialogue->input_ended = true;
        /* The first ends a last line that has no newline. */
        if (dialogue->has_terminal && dialogue->follower.mode == FOLLOW_OWN)
            buf_puts(&dialogue->unconfirmed, "\4\4");
    }
    return 0;
}

/* Waits once for the socket, if there is one, and for all that is ours. */
static int wait_and_read(struct dialogue *dialogue, int timeout_ms, struct error *err)
{
    size_t window = dialogue->is_raw ? TERMINAL_WINDOW_BYTES : WINDOW_BYTES;
    bool wants_input = dialogue->follower.started && dialogue->options.sends_input &&
                       !dialogue->input_ended && dialogue->unconfirmed.length < window;
    struct pollfd fds[] = {
        {wants_input ? STDIN_FILENO : -1, POLLIN, 0},
        {signals_fd(), POLLIN, 0},
        {tty_resize_fd(), POLLIN, 0},
        dialogue->socket ? client_socket_poll(dialogue->socket, true) : (struct pollfd){.fd = -1},
    };
    if (poll(fds, ARRAY_LEN(fds), timeout_ms) <= 0)
        return 0;
    if (fds[2].revents && tty_take_resize())
        send_size(dialogue);
    if (fds[1].revents)
        return dialogue->socket ? follower_forward_signals(&dialogue->follower, err) : ERR_CANCELED;
    return fds[0].revents ? read_input(dialogue, err) : 0;
}

static void on_started(struct dialogue *dialogue, const json_t *event)
{
    struct follower *follower = &dialogue->follower;
    dialogue->is_attached = true;
    dialogue->explain_at_ms = NO_DEADLINE;
    dialogue->has_terminal = json_is_true(json_object_get(event, "terminal"));
    confirm(dialogue, reply_count(event, "input_bytes"));
    if (!follower->started && dialogue->has_terminal && follower->mode != FOLLOW_START) {
        dialogue->is_raw = tty_begin(dialogue->options.sends_input);
        if (dialogue->is_raw && follower->mode == FOLLOW_OWN)
            follower->mode = FOLLOW_TERMINAL;
    }
    send_size(dialogue);
}

static bool says_asleep(const json_t *error)
{
    const json_t *details = json_object_get(error, "details");
    for (size_t i = 0; i < json_array_size(details); i++) {
        const json_t *detail = json_array_get(details, i);
        if (text_equal(reply_text(detail, "key"), "wake"))
            return strstr(reply_text(detail, "value"), ":wake") != NULL;
    }
    return false;
}

static int on_error(struct dialogue *dialogue, const json_t *event, const struct buf *text,
                    struct error *err)
{
    const char *code = reply_text(event, "code");
    if (text_equal(code, "input_not_supported")) {
        dialogue->options.sends_input = dialogue->is_raw;
        buf_clear(&dialogue->unconfirmed);
        dialogue->sent_bytes = 0;
        return 0;
    }
    bool may_pass = reply_error((long)reply_count(event, "status"), text, err);
    /* The socket that was lost would have waited for the wake. */
    if (dialogue->follower.started && says_asleep(event)) {
        dialogue->follower.away_since_ms = clock_ms();
        may_pass = true;
    }
    if (may_pass && !text_equal(code, "session_already_attached"))
        err->code = ERR_UNAVAILABLE;
    else if (error_is_transient(err->code))
        err->code = ERR_INTERNAL;
    return error_failure(err->code);
}

static int on_message(struct dialogue *dialogue, const struct buf *text, struct error *err)
{
    AUTO_JSON json_t *event = NULL;
    if (json_parse(buf_text(text), text->length, &event, err) < 0)
        return error_set(err, ERR_PROTOCOL, "the server sent an event that is not JSON");
    const char *type = reply_text(event, "type");
    if (text_equal(type, "error"))
        return on_error(dialogue, event, text, err);
    if (text_equal(type, "closed") && text_equal(reply_text(event, "reason"), "revoked"))
        return error_set(err, ERR_FORBIDDEN, "the session has been revoked");

    if (text_equal(type, "input_accepted"))
        confirm(dialogue, reply_count(event, "seq"));
    else if (text_equal(type, "process_started"))
        on_started(dialogue, event);
    else if (text_equal(type, "backend_reconnecting"))
        dialogue->explain_at_ms = deadline_in(AWAY_NOTICE_MS);
    else if (text_equal(type, "backend_reconnected"))
        dialogue->explain_at_ms = NO_DEADLINE;
    else if (text_equal(type, "process_exited"))
        tty_restore();

    char id[EVENT_ID_SIZE] = "";
    if (reply_count(event, "event_id") > 0)
        text_format(id, sizeof(id), "%" PRIu64, reply_count(event, "event_id"));
    return follower_take_event(&dialogue->follower, event, id, err);
}

static int converse(struct dialogue *dialogue, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    while (dialogue->follower.exit_code < 0) {
        int result = 1;
        for (int i = 0; i < EVENTS_PER_TURN && result > 0; i++) {
            result = client_socket_read(dialogue->socket, &text, err);
            if (result < 0 || (result > 0 && on_message(dialogue, &text, err) < 0))
                return error_failure(err->code);
            if (dialogue->follower.exit_code >= 0)
                return 0;
        }
        if (result == 0 && client_socket_silence_ms(dialogue->socket) > SILENCE_MAX_MS)
            return error_set(err, ERR_TIMEOUT, "the server has fallen silent");
        /* If this fails, what the server said last is still to be read. */
        send_input(dialogue);
        client_socket_send(dialogue->socket, err);
        if (wait_and_read(dialogue, result > 0 ? 0 : 1000, err) < 0)
            return error_failure(err->code);
    }
    return 0;
}

static int connect_socket(struct follower *follower, struct error *err)
{
    struct dialogue *dialogue = (struct dialogue *)follower;
    AUTO_FREE char *url =
        xasprintf("%s?writer=%s&last_event_id=%s", reply_text(follower->attach, "url"),
                  dialogue->writer, *follower->last_event_id ? follower->last_event_id : "0");
    if (client_socket_open(follower->client, url, reply_text(follower->attach, "token"),
                           &dialogue->socket, err) < 0)
        return error_failure(err->code);
    int result = converse(dialogue, err);
    client_socket_close(take(&dialogue->socket));
    if (dialogue->is_attached) {
        follower->away_since_ms = clock_ms();
        dialogue->explain_at_ms = deadline_in(AWAY_NOTICE_MS);
    }
    dialogue->is_attached = dialogue->end_sent = false;
    dialogue->sent_bytes = 0;
    return result;
}

/* A raw terminal has no Ctrl-C, so its escapes must be heard. */
static void pause_dialogue(struct follower *follower, int64_t duration_ms)
{
    struct dialogue *dialogue = (struct dialogue *)follower;
    struct error err;
    if (!dialogue->is_raw) {
        client_pause(follower->client, duration_ms, &err);
        return;
    }
    int64_t deadline = deadline_in(duration_ms);
    for (int64_t left_ms = duration_ms; left_ms > 0 && follower->exit_code < 0;
         left_ms = deadline - clock_ms())
        if (wait_and_read(dialogue, (int)left_ms, &err) < 0)
            return;
}

int dialogue_run(struct client *client, const char *sandbox_id, const char *process_id,
                 const json_t *attach, enum follow_mode mode, struct dialogue_options options,
                 struct error *err)
{
    struct dialogue dialogue = {
        .follower = {client, sandbox_id, process_id, mode, .connect = connect_socket,
                     .pause = pause_dialogue},
        .options = options,
        .escape.may_detach = options.may_detach,
        .explain_at_ms = NO_DEADLINE,
    };
    uuid_generate(dialogue.writer);
    int result = follower_run(&dialogue.follower, attach, err);
    buf_free(&dialogue.unconfirmed);
    return result;
}
