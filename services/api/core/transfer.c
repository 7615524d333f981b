#include "core/transfer.h"

#include "base/text.h"
#include "core/idle.h"
#include "guest/frame.h"
#include "loop/loop.h"
#include "metrics/metrics.h"
#include "settings/settings.h"

#include <inttypes.h>
#include <string.h>

#define REFUSAL_WAIT_MS 1000
#define NANOSECONDS_MAX 999999999

METRIC_COUNTER(moved, "space_api_file_bytes_total", "Bytes of files, into and out of sandboxes.",
               "direction");
METRIC_GAUGE(under_way, "space_api_file_calls", "File calls and transfers that are under way.");

struct transfer {
    struct channel *channel;
    struct idle_hold hold;
    Guest__Reply *reply; /* the latest */
    uint64_t left_bytes; /* of its entry */
    struct buf piece;

    /* An upload's answer can come at any time, so a coroutine waits for it. */
    struct coro *listener;
    struct waitq answered;
    bool has_answer;
    int result;
    struct error failure;
};

static int64_t stall_deadline(void)
{
    return deadline_in(settings.api_transfer_stall_s * 1000);
}

static int explain(int code, struct error *err)
{
    if (code == ERR_TIMEOUT)
        return error_reason(err, ERR_UNAVAILABLE, "stalled",
                            "the sandbox's filesystem has not answered for %" PRId64 " s",
                            settings.api_transfer_stall_s);
    if (code == ERR_CONFLICT && text_equal(err->reason, "key_conflict"))
        text_copy(err->reason, sizeof(err->reason), REASON_KEY_CONFLICT);
    if (code == ERR_CLOSED)
        return error_set(err, ERR_UNAVAILABLE, "the sandbox broke off the transfer");
    return error_failure(code);
}

static int nonsense(struct error *err)
{
    return error_set(err, ERR_PROTOCOL, "the sandbox's agent sent a malformed answer about files");
}

bool transfer_entry_is_sound(const Guest__FileEntry *entry)
{
    return entry->modified && entry->modified->nanoseconds <= NANOSECONDS_MAX && *entry->path &&
           strlen(entry->path) <= FILE_PATH_MAX && strlen(entry->symlink_target) <= FILE_PATH_MAX &&
           strlen(entry->hardlink_target) <= FILE_PATH_MAX && entry->size_bytes <= INT64_MAX &&
           entry->offset <= entry->size_bytes &&
           entry->data_bytes <= entry->size_bytes - entry->offset;
}

/* Returns 1 for an entry, and 0 for the end. */
static int receive(struct transfer *transfer, int64_t deadline, struct error *err)
{
    message_free(take(&transfer->reply));
    int r = channel_receive(transfer->channel, &transfer->reply, deadline, err);
    if (r < 0)
        return explain(r, err);
    if (transfer->reply->result_case != GUEST__REPLY__RESULT_FILE)
        return nonsense(err);
    const Guest__FileReply *file = transfer->reply->file;
    if (file->kind_case == GUEST__FILE_REPLY__KIND_DONE)
        return 0;
    if (file->kind_case != GUEST__FILE_REPLY__KIND_ENTRY || !transfer_entry_is_sound(file->entry))
        return nonsense(err);
    transfer->left_bytes = file->entry->data_bytes;
    return 1;
}

static int receive_end(struct transfer *transfer, int64_t deadline, struct error *err)
{
    int r = receive(transfer, deadline, err);
    return r > 0 ? nonsense(err) : r;
}

static void listen_for_answer(void *arg)
{
    struct transfer *transfer = arg;
    transfer->result = receive_end(transfer, NO_DEADLINE, &transfer->failure);
    transfer->has_answer = true;
    waitq_wake_all(&transfer->answered);
}

int transfer_open(const char *org_id, const char *sandbox_id, const Guest__FileCall *call,
                  struct transfer **ret, struct error *err)
{
    Guest__Request request = GUEST__REQUEST__INIT;
    request.call_case = GUEST__REQUEST__CALL_FILE;
    request.file = (Guest__FileCall *)call;
    struct channel *channel;
    int r = channel_open(org_id, sandbox_id, &request, &channel, err);
    if (r < 0)
        return r;

    struct transfer *transfer = *ret = xcalloc(1, sizeof(*transfer));
    transfer->channel = channel;
    idle_hold_take(&transfer->hold, sandbox_id);
    metric_add(&under_way, 1);
    if (call->verb_case == GUEST__FILE_CALL__VERB_WRITE ||
        call->verb_case == GUEST__FILE_CALL__VERB_UNPACK)
        transfer->listener = coro_start(listen_for_answer, transfer);
    return 0;
}

void transfer_close(struct transfer **pointer)
{
    AUTO_FREE struct transfer *transfer = take(pointer);
    if (!transfer)
        return;
    coro_stop(transfer->listener);
    channel_close(transfer->channel);
    idle_hold_release(&transfer->hold);
    metric_add(&under_way, -1);
    message_free(transfer->reply);
    buf_free(&transfer->piece);
}

int transfer_next(struct transfer *transfer, const Guest__FileEntry **ret, struct error *err)
{
    int r = transfer->left_bytes > 0 ? nonsense(err) : receive(transfer, stall_deadline(), err);
    if (r > 0)
        *ret = transfer->reply->file->entry;
    return r;
}

int transfer_first(struct transfer *transfer, const Guest__FileEntry **ret, struct error *err)
{
    int r = transfer_next(transfer, ret, err);
    return r == 0 ? nonsense(err) : MIN(r, 0);
}

ssize_t transfer_read(struct transfer *transfer, const char **ret, struct error *err)
{
    size_t size = MIN(transfer->left_bytes, TRANSFER_PIECE_BYTES);
    if (size == 0)
        return 0;
    char *room = buf_reserve(&transfer->piece, size);
    ssize_t got = channel_read(transfer->channel, room, size, stall_deadline(), err);
    if (got <= 0)
        return explain((int)got ?: ERR_CLOSED, err);
    transfer->left_bytes -= (uint64_t)got;
    metric_add(&moved, (double)got, "out");
    *ret = room;
    return got;
}

static int await_answer(struct transfer *transfer, int64_t deadline, struct error *err)
{
    while (!transfer->has_answer) {
        int r = waitq_wait(&transfer->answered, deadline);
        if (r < 0)
            return explain(wait_error(err, r, "wait for the sandbox"), err);
    }
    if (transfer->result < 0)
        *err = transfer->failure;
    return transfer->result;
}

/* After an early answer, as to a replay, nothing more need be sent. */
int transfer_flush(struct transfer *transfer, struct error *err)
{
    struct buf *piece = &transfer->piece;
    int r = 0;
    if (!transfer->has_answer)
        r = channel_write(transfer->channel, piece->data, piece->length, stall_deadline(), err);
    buf_clear(piece);
    if (r < 0 && !transfer->has_answer)
        waitq_wait(&transfer->answered, deadline_in(REFUSAL_WAIT_MS));
    if (transfer->has_answer)
        return await_answer(transfer, NO_DEADLINE, err);
    return r < 0 ? explain(r, err) : 0;
}

static int flush_if_due(struct transfer *transfer, struct error *err)
{
    bool is_due = transfer->has_answer || transfer->piece.length >= TRANSFER_PIECE_BYTES / 2;
    return is_due ? transfer_flush(transfer, err) : 0;
}

int transfer_add(struct transfer *transfer, const Guest__FileEntry *entry, struct error *err)
{
    Guest__FileStep step = GUEST__FILE_STEP__INIT;
    step.step_case = GUEST__FILE_STEP__STEP_ENTRY;
    step.entry = (Guest__FileEntry *)entry;
    return frame_pack(&step, &transfer->piece, err) ?: flush_if_due(transfer, err);
}

int transfer_write(struct transfer *transfer, const void *data, size_t length, struct error *err)
{
    Guest__FileStep step = GUEST__FILE_STEP__INIT;
    step.step_case = GUEST__FILE_STEP__STEP_DATA_BYTES;
    for (size_t done = 0; done < length; done += step.data_bytes) {
        /* With its frame, and what was gathered before it, it fills at most one piece. */
        step.data_bytes = MIN(length - done, TRANSFER_PIECE_BYTES - transfer->piece.length - 16);
        if (frame_pack(&step, &transfer->piece, err) < 0)
            return error_failure(err->code);
        buf_append(&transfer->piece, (const char *)data + done, step.data_bytes);
        metric_add(&moved, step.data_bytes, "in");
        if (flush_if_due(transfer, err) < 0)
            return error_failure(err->code);
    }
    return 0;
}

int transfer_commit(struct transfer *transfer, struct error *err)
{
    Guest__FileStep step = GUEST__FILE_STEP__INIT;
    step.step_case = GUEST__FILE_STEP__STEP_COMMIT;
    step.commit = true;
    return frame_pack(&step, &transfer->piece, err) ?: flush_if_due(transfer, err);
}

static int end_upload(struct transfer *transfer, struct error *err)
{
    Guest__FileStep step = GUEST__FILE_STEP__INIT;
    step.step_case = GUEST__FILE_STEP__STEP_END;
    step.end = true;
    return frame_pack(&step, &transfer->piece, err)
               ?: transfer_flush(transfer, err) ?: await_answer(transfer, stall_deadline(), err);
}

int transfer_finish(struct transfer *transfer, Guest__FileDone *ret, struct error *err)
{
    int r = transfer->listener ? end_upload(transfer, err)
                               : receive_end(transfer, stall_deadline(), err);
    if (r < 0 || !ret)
        return r;
    guest__file_done__init(ret);
    ret->entries = MIN(transfer->reply->file->done->entries, (uint64_t)INT64_MAX);
    ret->bytes = MIN(transfer->reply->file->done->bytes, (uint64_t)INT64_MAX);
    ret->home = transfer->reply->file->done->home;
    return strlen(ret->home) > FILE_PATH_MAX ? nonsense(err) : 0;
}
