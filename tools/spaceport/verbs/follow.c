/* The stream is opened again whenever it ends before the process has. The id of an event is noted
 * only after its bytes are written, so that each byte is written once. An attach token lasts
 * five minutes, so one that is refused is renewed. */
#include "verbs/follow.h"

#include "base/clock.h"
#include "base/text.h"
#include "client/reply.h"
#include "crypto/base64.h"
#include "verbs/follower.h"
#include "verbs/print.h"
#include "verbs/signals.h"
#include "verbs/tty.h"
#include "json/json.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

/* A stream that has not opened once by then may well have the wrong address. */
#define FIRST_NOTICE_MS 10000

int follow_signal(struct client *client, const char *sandbox_id, const char *process_id, int number,
                  struct error *err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/processes/%s:%s", sandbox_id, process_id,
                                     number ? "signal" : "kill");
    AUTO_JSON json_t *body = number ? json_pack("{s:i}", "signal", number) : json_object();
    return client_call(client, "POST", path, body, NULL, err);
}

int follower_forward_signals(struct follower *follower, struct error *err)
{
    for (int number; (number = signals_next()) != 0;) {
        if (follower->mode != FOLLOW_OWN || !follower->started || signals_insist())
            return error_set(err, ERR_CANCELED, "interrupted");
        int result = follow_signal(follower->client, follower->sandbox_id, follower->process_id,
                                   number, err);
        if (result < 0 && result != ERR_CANCELED)
            print_notice("cannot forward SIG%s: %s", sigabbrev_np(number), err->message);
    }
    return 0;
}

static int write_output(struct follower *follower, int fd, const struct buf *bytes,
                        struct error *err)
{
    for (size_t done = 0; done < bytes->length;) {
        if (follower_forward_signals(follower, err) < 0)
            return error_failure(err->code);
        ssize_t written = write(fd, bytes->data + done, bytes->length - done);
        if (written >= 0) {
            done += (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            follower->is_abandoned = true;
            if (errno != EPIPE)
                return error_errno(err, errno, "write the output");
            follower->exit_code = 128 + SIGPIPE;
            break;
        }
    }
    return 0;
}

static int on_output(struct follower *follower, int fd, const json_t *event, struct error *err)
{
    const char *text = reply_text(event, "data_base64");
    AUTO_BUF struct buf bytes = {0};
    if (!base64_decode(&bytes, text, strlen(text)))
        return error_set(err, ERR_PROTOCOL, "the server sent output that is not base64");
    tty_watch(bytes.data, bytes.length);
    return write_output(follower, fd, &bytes, err);
}

static void on_gap(struct follower *follower)
{
    tty_notice("output is missing here: the sandbox no longer holds it");
    follower->skipped = true;
}

static int on_exit_event(struct follower *follower, const json_t *event, struct error *err)
{
    const json_t *field = json_object_get(event, "exit_code");
    json_int_t code = json_is_integer(field) ? json_integer_value(field) : -1;
    if (code < 0 || code > 255)
        return error_set(err, ERR_PROTOCOL, "the server sent no valid exit code");

    if (json_is_true(json_object_get(event, "output_truncated")) && !follower->skipped)
        on_gap(follower);
    if (json_is_true(json_object_get(event, "oom_killed")))
        print_notice("the sandbox ran out of memory; see --memory");
    if (json_is_true(json_object_get(event, "out_of_processes")))
        print_notice(
            "the command had too many processes or threads; the limit grows with --memory");
    if (json_is_true(json_object_get(event, "disk_full")))
        print_notice("the sandbox's disk is full; see --disk");
    if (text_equal(reply_text(event, "status"), "timed_out"))
        print_notice("the command timed out");
    follower->exit_code = (int)code;
    return 0;
}

int follower_take_event(struct follower *follower, const json_t *event, const char *id,
                        struct error *err)
{
    const char *type = reply_text(event, "type");
    int result = 0;
    if (text_equal(type, "stdout")) {
        result = on_output(follower, STDOUT_FILENO, event, err);
    } else if (text_equal(type, "stderr")) {
        result = on_output(follower, STDERR_FILENO, event, err);
    } else if (text_equal(type, "process_started")) {
        follower->started = true;
        if (follower->mode == FOLLOW_START)
            follower->exit_code = 0;
    } else if (text_equal(type, "resync_required")) {
        on_gap(follower);
    } else if (text_equal(type, "process_exited")) {
        result = on_exit_event(follower, event, err);
    } else if (text_equal(type, "error")) {
        bool retryable = json_is_true(json_object_get(event, "retryable"));
        return error_set(err, retryable ? ERR_UNAVAILABLE : ERR_INTERNAL, "%s",
                         reply_text(event, "message"));
    }
    if (result == 0 && *id)
        text_copy(follower->last_event_id, sizeof(follower->last_event_id), id);
    return result;
}

/* Returns 0 once there is an exit code. */
static int read_events(struct follower *follower, struct client_stream *stream, struct error *err)
{
    while (follower->exit_code < 0) {
        AUTO_JSON json_t *event = NULL;
        char id[EVENT_ID_SIZE];
        int result = client_stream_next(stream, &event, id, err);
        if (result == 0)
            result = follower_take_event(follower, event, id, err);
        else if (result == ERR_CANCELED)
            result = follower_forward_signals(follower, err);
        if (result < 0)
            return result;
    }
    return 0;
}

static int renew(struct follower *follower, struct error *err)
{
    AUTO_FREE char *path =
        xasprintf("/v1/sandboxes/%s/sessions/%s:renew", follower->sandbox_id, follower->process_id);
    AUTO_JSON json_t *body = json_object();
    AUTO_JSON json_t *session = NULL;
    /* A terminal's own session has no event stream. */
    int result = text_after(follower->process_id, "term_")
                     ? ERR_NOT_FOUND
                     : client_call(follower->client, "POST", path, body, &session, err);
    if (result == ERR_NOT_FOUND) {
        /* A process that came with a fork or a snapshot has no session in this sandbox yet. */
        AUTO_FREE char *inherited = xasprintf("/v1/sandboxes/%s/processes/%s:attach",
                                              follower->sandbox_id, follower->process_id);
        result = client_call(follower->client, "POST", inherited, body, &session, err);
    }
    if (result < 0)
        return result;
    follower->attach = json_incref(json_object_get(session, "attach"));
    return 0;
}

static int connect_stream(struct follower *follower, struct error *err)
{
    const char *url = reply_text(follower->attach, "events_url");
    if (!*url)
        return error_set(err, ERR_PROTOCOL, "the server offers no stream for the process");

    struct client_stream *stream = NULL;
    int result = client_stream_open(follower->client, url, reply_text(follower->attach, "token"),
                                    follower->last_event_id, &stream, err);
    if (result < 0)
        return result;
    result = read_events(follower, stream, err);
    client_stream_close(stream);
    follower->away_since_ms = clock_ms();
    return result;
}

static void pause_client(struct follower *follower, int64_t duration_ms)
{
    struct error err;
    client_pause(follower->client, duration_ms, &err);
}

/* Reads one connection. Fails with a transient code if another is worth a try. */
static int connect_and_read(struct follower *follower, struct error *err)
{
    if (!follower->attach && renew(follower, err) < 0)
        return error_failure(err->code);
    int result = follower->connect(follower, err);
    if (result == ERR_UNAUTHORIZED) {
        json_decref(take(&follower->attach));
        return error_set(err, ERR_UNAVAILABLE, "the data plane refuses the attach token");
    }
    if (result < 0 && text_equal(err->reason, "exec_failed")) {
        print_notice("%s", err->message);
        follower->exit_code = result == ERR_NOT_FOUND ? 127 : 126;
        return 0;
    }
    return result;
}

static int read_to_end(struct follower *follower, struct error *err)
{
    bool told = false;
    for (int64_t pause_ms = 20;; pause_ms = MIN(pause_ms * 2, 1000)) {
        int result = connect_and_read(follower, err);
        if (result == 0 || follower->is_abandoned)
            return result;
        int64_t away_ms = clock_ms() - follower->away_since_ms;
        if (result == ERR_CANCELED) {
            if (!follower->started || follower->mode != FOLLOW_OWN || signals_insist())
                return result;
        } else if (result != ERR_CLOSED && !error_is_transient(result)) {
            return result;
        } else if (away_ms > STREAM_PATIENCE_MS) {
            return error_wrap(err, "gave up on the output of %s", follower->process_id);
        } else if (away_ms > FIRST_NOTICE_MS && !follower->started && !told) {
            print_notice("still waiting for the data plane: %s", err->message);
            told = true;
        }
        follower->pause(follower, pause_ms);
        if (follower->exit_code >= 0)
            return 0;
        if (follower_forward_signals(follower, err) < 0)
            return error_failure(err->code);
    }
}

/* Its pipe in the sandbox stays open, so nothing else would stop a process such as `yes`. */
static void end_process(const struct follower *follower)
{
    struct error err;
    bool hangs_up = follower->mode == FOLLOW_TERMINAL;
    if (follow_signal(follower->client, follower->sandbox_id, follower->process_id,
                      hangs_up ? SIGHUP : 0, &err) < 0 &&
        follower->started)
        print_notice("%s may still be running: %s", follower->process_id, err.message);
}

int follower_run(struct follower *follower, const json_t *attach, struct error *err)
{
    follower->attach = json_deep_copy(attach);
    follower->away_since_ms = clock_ms();
    follower->exit_code = -1;
    int result = read_to_end(follower, err);
    json_decref(take(&follower->attach));
    tty_restore();

    if ((follower->mode == FOLLOW_OWN || follower->mode == FOLLOW_TERMINAL) &&
        (result == ERR_CANCELED || follower->is_abandoned))
        end_process(follower);
    return result < 0 ? result : follower->exit_code;
}

int follow(struct client *client, const char *sandbox_id, const char *process_id,
           const json_t *attach, enum follow_mode mode, struct error *err)
{
    struct follower follower = {
        client, sandbox_id, process_id, mode, .connect = connect_stream, .pause = pause_client};
    return follower_run(&follower, attach, err);
}
