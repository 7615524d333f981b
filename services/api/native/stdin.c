/* Input by plain HTTP: a request's body goes to the session's process. */
#include "core/reader.h"
#include "crypto/sha256.h"
#include "native/routes/terminals.h"
#include "native/sessions.h"
#include "settings/settings.h"

#include <inttypes.h>
#include <string.h>

struct delivery {
    struct reader *reader;
    struct input input;
    int result; /* of following the receipts, which ends only in failure */
    struct error err;
};

static void follow_receipts(void *arg)
{
    struct delivery *delivery = arg;
    struct reader_event event;
    do {
        delivery->result = reader_next(delivery->reader, &event, &delivery->err);
        if (delivery->result == 0 && event.kind == READER_REVOKED)
            delivery->result =
                error_set(&delivery->err, ERR_UNAUTHORIZED, "the session has been revoked");
    } while (delivery->result == 0);
    waitq_wake_all(&delivery->input.changed);
}

/* Waits until at most `max_bytes` are unconfirmed; with 0, until all is settled. */
static int wait_for_process(struct delivery *delivery, size_t max_bytes, struct error *err)
{
    struct input *input = &delivery->input;
    while (max_bytes ? input_unconfirmed_bytes(input) > max_bytes : !input_is_settled(input)) {
        if (delivery->result < 0) {
            *err = delivery->err;
            return delivery->result;
        }
        int r = waitq_wait(&input->changed, deadline_in(settings.api_read_timeout_s * 1000));
        if (r == ERR_CANCELED)
            return wait_error(err, r, "deliver the input");
        if (r < 0)
            return error_reason(err, ERR_CONFLICT, "stdin_full",
                                "the process has taken %" PRIu64 " bytes, and none for %" PRId64
                                " s; with the same Idempotency-Key, a repeat goes on from there",
                                input->agent_bytes, (int64_t)settings.api_read_timeout_s);
    }
    return 0;
}

static int deliver(struct call *call, struct delivery *delivery, bool closes, struct error *err)
{
    struct input *input = &delivery->input;
    uint64_t to_skip = input->agent_bytes; /* an earlier try has delivered it */
    while (!input->is_closed) {
        AUTO_BUF struct buf piece = {0};
        ssize_t length = http_read(call->exchange, &piece, err);
        if (length == ERR_TIMEOUT)
            return error_reason(err, ERR_INVALID, REASON_STATUS(408), "the body came too slowly");
        if (length == ERR_CLOSED)
            return error_set(err, ERR_INVALID, "the connection ended within the body");
        if (length < 0)
            return (int)length;
        if (reader_is_revoked(delivery->reader))
            return error_set(err, ERR_UNAUTHORIZED, "the session has been revoked");
        if (length == 0)
            break;
        size_t skipped = (size_t)MIN(to_skip, piece.length);
        to_skip -= skipped;
        input_add(input, piece.data + skipped, piece.length - skipped);
        if (wait_for_process(delivery, INPUT_WINDOW_BYTES, err) < 0)
            return error_failure(err->code);
    }
    if (closes)
        input_end(input);
    return wait_for_process(delivery, 0, err);
}

static int read_options(const struct call *call, struct input *input, bool *closes,
                        struct error *err)
{
    const char *close = url_param(http_url(call->exchange), "close") ?: "false";
    *closes = text_equal(close, "true");
    if (!*closes && !text_equal(close, "false"))
        return error_set(err, ERR_INVALID, "`close` must be true or false");
    if (!session_kind_has_process(call_session_kind(call)))
        return error_set(err, ERR_INVALID, "this kind of session has no process");

    char unique[UUID_SIZE], digest[DIGEST_SIZE];
    uuid_generate(unique);
    const char *key = http_header(call->exchange, "idempotency-key") ?: "";
    if (!*key)
        key = unique;
    sha256_hex(key, strlen(key), digest);
    text_format(input->writer, sizeof(input->writer), "http:%s", digest);
    return 0;
}

int write_stdin(struct call *call, struct error *err)
{
    struct delivery delivery = {.input.skips_output = true};
    bool closes = false;
    AUTO_READER struct reader *reader = NULL;
    if (read_options(call, &delivery.input, &closes, err) < 0 ||
        open_reader(call, call_session_kind(call), call->id, call->token, &reader, err) < 0 ||
        reader_attach(reader, 0, &delivery.input, err) < 0)
        return error_failure(err->code);
    if (closes && reader_has_terminal(reader))
        return error_set(err, ERR_INVALID, "a terminal cannot be closed: send Ctrl-D as input");
    /* A repeat may find the end that its first try made. */
    if (delivery.input.is_closed && delivery.input.agent_bytes == 0 &&
        (http_request_head(call->exchange)->content_length > 0 ||
         http_request_head(call->exchange)->chunked))
        return error_reason(err, ERR_CONFLICT, "stdin_closed",
                            "the process's stdin is closed: it lacks `stdin: true`, an event "
                            "stream started it, or it takes no more");

    delivery.reader = reader;
    struct coro *follower = coro_start(follow_receipts, &delivery);
    int r = deliver(call, &delivery, closes, err);
    coro_stop(follower);
    reader_close(&reader);
    input_free(&delivery.input);
    return r < 0
               ? r
               : call_reply(call, json_pack("{s:I, s:b}", "bytes_written",
                                            (json_int_t)MIN(delivery.input.agent_bytes, INT64_MAX),
                                            "closed", delivery.input.is_closed));
}
