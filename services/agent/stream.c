/* Events that are ready together go out in one write, since under emulation a packet costs far more
 * than its bytes. */
#include "stream.h"

#include "terminals/writer.h"

#include "base/buf.h"
#include "guest/frame.h"
#include "guest/link.h"
#include "loop/io.h"

/* Most commands are over sooner, and are spared a coroutine to watch their connection. */
#define WATCH_DELAY_MS 250
#define IDLE_BUFFER_MAX_BYTES KIB(4)

struct stream {
    int fd;
    struct process *process;
    struct output_reader reader;
    struct buf frames;
    struct coro *sender, *watcher;
    struct writer *writer; /* or NULL; it watches the connection itself */
};

static void add_event(struct stream *stream, Guest__ProcessEvent *event)
{
    Guest__Reply reply = GUEST__REPLY__INIT;
    reply.result_case = GUEST__REPLY__RESULT_EVENT;
    reply.event = event;
    struct error ignored; /* no event is too large */
    frame_pack(&reply, &stream->frames, &ignored);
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

static int wait_for_news(struct stream *stream, int64_t deadline, struct error *err)
{
    if (stream->frames.capacity > IDLE_BUFFER_MAX_BYTES)
        buf_free(&stream->frames);
    if (!stream->writer && !stream->watcher)
        deadline = deadline_in(WATCH_DELAY_MS);
    int waited = waitq_wait(&stream->process->news, deadline);
    if (waited == ERR_CANCELED)
        return wait_error(err, waited, "wait for output");
    if (waited == ERR_TIMEOUT && !stream->writer && stream->fd >= 0)
        stream->watcher = coro_start(watch_connection, stream);
    return 0;
}

static void add_opening(struct stream *stream, const struct process *process)
{
    if (stream->writer)
        writer_add_receipt(stream->writer, &stream->frames, true);
    Guest__Started started = GUEST__STARTED__INIT;
    started.pid = (uint32_t)process->child.pid;
    if (process->console->settings.takes_input)
        started.console = &process->console->settings;
    ADD_EVENT(stream, STARTED, started, &started);
}

static int flush(struct stream *stream, struct error *err)
{
    int result = stream->fd < 0 ? 0
                                : io_write_all(stream->fd, stream->frames.data,
                                               stream->frames.length, NO_DEADLINE, err);
    buf_clear(&stream->frames);
    return result;
}

static int send_events(struct stream *stream, struct error *err)
{
    struct process *process = stream->process;
    add_opening(stream, process);
    for (bool ended = false; !ended;) {
        /* A receipt goes before the output that its input has caused. */
        bool has_output = stream->reader.next_seq != output_log_end(&process->log);
        int64_t deadline = stream->writer
                               ? writer_add_receipt(stream->writer, &stream->frames, has_output)
                               : NO_DEADLINE;
        ended = add_news(stream);
        process_note_progress(process);
        int result =
            stream->frames.length > 0 ? flush(stream, err) : wait_for_news(stream, deadline, err);
        if (result < 0)
            return result;
    }
    return 0;
}

int stream_process_to(int fd, struct process *process, uint64_t after_seq, struct writer *writer,
                      struct error *err)
{
    struct stream stream = {.fd = fd, .process = process, .sender = coro_self(), .writer = writer};
    output_log_join(&process->log, &stream.reader, after_seq);
    int result = send_events(&stream, err);
    if (writer)
        writer_stop(writer);
    process_leave(process, &stream.reader);
    coro_stop(stream.watcher);
    buf_free(&stream.frames);
    return result;
}

int stream_process(int fd, struct process *process, uint64_t after_seq, struct error *err)
{
    return stream_process_to(fd, process, after_seq, NULL, err);
}

int stream_receipts(int fd, const struct process *process, struct writer *writer,
                    struct waitq *news, struct error *err)
{
    struct stream stream = {.fd = fd, .writer = writer};
    add_opening(&stream, process);
    int result = 0;
    while (result == 0) {
        writer_add_receipt(writer, &stream.frames, true);
        if (stream.frames.length > 0)
            result = flush(&stream, err);
        else if (waitq_wait(news, NO_DEADLINE) < 0)
            result = wait_error(err, ERR_CANCELED, "wait for input");
    }
    writer_stop(writer);
    buf_free(&stream.frames);
    return result;
}
