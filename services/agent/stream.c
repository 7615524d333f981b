/* Events that are ready together go out in one write, since under emulation a packet costs far more
 * than its bytes. */
#include "stream.h"

#include "base/buf.h"
#include "guest/link.h"
#include "loop/io.h"

#include <arpa/inet.h>
#include <string.h>

/* Most commands are over sooner, and are spared a coroutine to watch their connection. */
#define WATCH_DELAY_MS 250

struct stream {
    int fd;
    struct process *process;
    struct output_reader reader;
    struct buf frames;
    struct coro *sender, *watcher;
};

static void add_event(struct stream *stream, Guest__ProcessEvent *event)
{
    Guest__Reply reply = GUEST__REPLY__INIT;
    reply.result_case = GUEST__REPLY__RESULT_EVENT;
    reply.event = event;
    size_t length = guest__reply__get_packed_size(&reply);
    uint32_t header = htonl((uint32_t)length);
    buf_append(&stream->frames, &header, sizeof(header));
    guest__reply__pack(&reply, (uint8_t *)buf_reserve(&stream->frames, length));
    buf_commit(&stream->frames, length);
}

#define ADD_EVENT(stream, KIND, field, message)                 \
    do {                                                        \
        Guest__ProcessEvent event = GUEST__PROCESS_EVENT__INIT; \
        event.kind_case = GUEST__PROCESS_EVENT__KIND_##KIND;    \
        event.field = (message);                                \
        add_event(stream, &event);                              \
    } while (0)

/* Adds a batch of what the reader has yet to get. Returns true if that ends the stream. */
static bool add_news(struct stream *stream)
{
    struct process *process = stream->process;
    if (output_log_skip_gap(&process->log, &stream->reader)) {
        Guest__Gap gap = GUEST__GAP__INIT;
        gap.next_seq = stream->reader.next_seq;
        ADD_EVENT(stream, GAP, gap, &gap);
    }

    while (stream->frames.length < GUEST_OUTPUT_MAX_BYTES) {
        const struct output_record *record = output_log_read(&process->log, &stream->reader);
        if (!record) {
            if (process->state != PROCESS_FINISHED)
                return false;
            ADD_EVENT(stream, EXITED, exited, &process->exit);
            return true;
        }
        Guest__Output output = GUEST__OUTPUT__INIT;
        output.seq = record->seq;
        output.is_stderr = record->is_stderr;
        output.data = (ProtobufCBinaryData){record->length, (uint8_t *)record->data};
        ADD_EVENT(stream, OUTPUT, output, &output);
    }
    return false;
}

static void watch_connection(void *arg)
{
    struct stream *stream = arg;
    /* The host sends nothing after its request, so anything to read is the end. */
    if (coro_wait_fd(stream->fd, WAIT_READ, NO_DEADLINE) == 0)
        coro_cancel(stream->sender);
}

static int wait_for_news(struct stream *stream, struct error *err)
{
    int64_t deadline = stream->watcher ? NO_DEADLINE : deadline_in(WATCH_DELAY_MS);
    int waited = waitq_wait(&stream->process->news, deadline);
    if (waited == ERR_CANCELED)
        return wait_error(err, waited, "wait for output");
    if (waited == ERR_TIMEOUT && stream->fd >= 0)
        stream->watcher = coro_start(watch_connection, stream);
    return 0;
}

static int send_events(struct stream *stream, struct error *err)
{
    Guest__Started started = GUEST__STARTED__INIT;
    started.pid = (uint32_t)stream->process->child.pid;
    ADD_EVENT(stream, STARTED, started, &started);

    for (;;) {
        bool ended = add_news(stream);
        process_note_progress(stream->process);
        if (stream->frames.length == 0) {
            if (wait_for_news(stream, err) < 0)
                return err->code;
            continue;
        }
        if (stream->fd >= 0 && io_write_all(stream->fd, stream->frames.data, stream->frames.length,
                                            NO_DEADLINE, err) < 0)
            return err->code;
        if (ended)
            return 0;
        buf_clear(&stream->frames);
    }
}

int stream_process(int fd, struct process *process, uint64_t after_seq, struct error *err)
{
    struct stream stream = {.fd = fd, .process = process, .sender = coro_self()};
    output_log_join(&process->log, &stream.reader, after_seq);
    int result = send_events(&stream, err);
    process_leave(process, &stream.reader);
    coro_stop(stream.watcher);
    buf_free(&stream.frames);
    return result;
}
