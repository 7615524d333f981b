#include "task.h"

#include "guest/failure.h"
#include "guest/frame.h"
#include "guest/link.h"
#include "guest/step.h"
#include "guest/terminal.h"
#include "node.pb-c.h"
#include "nodes.h"
#include "scheduler.h"

#include <string.h>
#include <sys/stat.h>

#define PIECE_BYTES KIB(64)

extern const char step_program[], step_program_end[];

struct task {
    struct build *build;
    struct link *link;
    struct rpc_stream *stream; /* a channel to the agent */
    struct buf received;
    size_t taken_bytes; /* of that */
    uint64_t sent_bytes, confirmed_bytes;
    bool input_closed, has_exited;
};

static int lost(int code, struct error *err)
{
    if (code == ERR_TIMEOUT || code == ERR_CANCELED)
        return wait_error(err, code, "talk to the step's sandbox");
    return error_set(err, ERR_UNAVAILABLE, "the connection to the step's sandbox was lost");
}

static int call_agent(struct build *build, const struct workshop *workshop, Guest__Request *request,
                      struct task **ret, struct error *err)
{
    struct link *link = NULL;
    if (link_open(workshop->node_id[0] ? workshop->node_id : NULL, &link, err) < 0)
        return error_failure(err->code);
    Node__ChannelInput first = NODE__CHANNEL_INPUT__INIT;
    first.sandbox_id = (char *)workshop->id;
    first.request = request;
    struct task *task = xcalloc(1, sizeof(*task));
    task->build = build;
    task->link = link;
    task->stream = rpc_stream_open_both(link->vm_manager, "Channel", &first);
    *ret = task;
    return 0;
}

void task_stop(struct task **task)
{
    if (!*task)
        return;
    rpc_stream_close((*task)->stream);
    link_release(&(*task)->link);
    buf_free(&(*task)->received);
    free(take(task));
}

/* Once the call is over, what is sent is dropped: receive() then tells why. */
static int send_bytes(struct task *task, const char *data, size_t length, struct error *err)
{
    for (size_t done = 0; done < length && !task->input_closed; done += 2 * PIECE_BYTES) {
        Node__ChannelInput input = NODE__CHANNEL_INPUT__INIT;
        input.data =
            (ProtobufCBinaryData){MIN(length - done, 2 * PIECE_BYTES), (uint8_t *)data + done};
        int result = rpc_stream_write(task->stream, &input, NO_DEADLINE, err);
        if (result == ERR_CANCELED)
            return result;
        task->input_closed = result < 0;
    }
    return 0;
}

static int send_frame(struct task *task, const void *message, struct error *err)
{
    AUTO_BUF struct buf frame = {0};
    return frame_pack(message, &frame, err) ?: send_bytes(task, frame.data, frame.length, err);
}

static int receive(struct task *task, Guest__Reply **ret, int64_t deadline, struct error *err)
{
    for (;;) {
        ssize_t size = frame_parse(buf_text(&task->received) + task->taken_bytes,
                                   task->received.length - task->taken_bytes,
                                   &guest__reply__descriptor, ret, err);
        if (size < 0)
            return error_wrap(err, "the sandbox's agent sent nonsense");
        if (size > 0) {
            task->taken_bytes += (size_t)size;
            return (*ret)->result_case == GUEST__REPLY__RESULT_ERROR
                       ? error_failure(guest_failure((*ret)->error, err))
                       : 0;
        }
        if (task->taken_bytes > 0)
            buf_consume(&task->received, task->taken_bytes);
        task->taken_bytes = 0;
        AUTO_MESSAGE Node__ChannelOutput *output = NULL;
        int result = rpc_stream_read(task->stream, &output, deadline, err);
        if (result <= 0 || (output->end && output->data.len == 0))
            return error_failure(lost(result, err));
        if (output->data.len > 0)
            buf_append(&task->received, output->data.data, output->data.len);
    }
}

static int send_file(struct task *task, const char *path, const char *data, size_t length,
                     struct error *err)
{
    Guest__FileEntry entry = GUEST__FILE_ENTRY__INIT;
    entry.path = (char *)path;
    entry.mode = S_IFREG | 0700;
    entry.size_bytes = length;
    Guest__FileStep start = GUEST__FILE_STEP__INIT, bytes = start, commit = start;
    start.step_case = GUEST__FILE_STEP__STEP_ENTRY;
    start.entry = &entry;
    bytes.step_case = GUEST__FILE_STEP__STEP_DATA_BYTES;
    bytes.data_bytes = (uint32_t)length;
    commit.step_case = GUEST__FILE_STEP__STEP_COMMIT;
    commit.commit = true;
    return send_frame(task, &start, err)
               ?: send_frame(task, &bytes, err)
               ?: send_bytes(task, data, length, err) ?: send_frame(task, &commit, err);
}

static int install(struct build *build, const struct workshop *workshop, const json_t *action,
                   struct error *err)
{
    Guest__FileWrite write = GUEST__FILE_WRITE__INIT;
    write.parents = true;
    Guest__FileCall call = GUEST__FILE_CALL__INIT;
    call.user = (char *)"root";
    call.verb_case = GUEST__FILE_CALL__VERB_WRITE;
    call.write = &write;
    Guest__Request request = GUEST__REQUEST__INIT;
    request.call_case = GUEST__REQUEST__CALL_FILE;
    request.file = &call;
    Guest__FileStep end = GUEST__FILE_STEP__INIT;
    end.step_case = GUEST__FILE_STEP__STEP_END;
    end.end = true;

    AUTO(task_stop) struct task *task = NULL;
    if (call_agent(build, workshop, &request, &task, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *text = json_format(action);
    AUTO_MESSAGE Guest__Reply *done = NULL;
    size_t program_bytes = (uintptr_t)step_program_end - (uintptr_t)step_program;
    return send_file(task, STEP_PROGRAM, step_program, program_bytes, err)
               ?: send_file(task, STEP_ACTION, text, strlen(text), err)
               ?: send_frame(task, &end, err) ?: receive(task, &done, NO_DEADLINE, err);
}

static int launch(struct build *build, const struct workshop *workshop, const json_t *action,
                  bool takes_input, struct task **ret, struct error *err)
{
    if (install(build, workshop, action, err) < 0)
        return error_failure(err->code);
    Guest__Console console = GUEST__CONSOLE__INIT;
    console.takes_input = takes_input;
    Guest__Command command = GUEST__COMMAND__INIT;
    command.n_argv = 1;
    command.argv = (char *[]){(char *)STEP_PROGRAM};
    command.user = (char *)"root";
    command.cwd = (char *)"/";
    command.console = &console;
    Guest__Attach attach = GUEST__ATTACH__INIT;
    attach.process_id = (char *)"step";
    attach.command = &command;

    AUTO_FREE uint8_t *packed = xmalloc(guest__attach__get_packed_size(&attach));
    Guest__TerminalCall call = GUEST__TERMINAL_CALL__INIT;
    call.attach = (ProtobufCBinaryData){guest__attach__pack(&attach, packed), packed};
    call.writer = (char *)"build";
    Guest__Request request = GUEST__REQUEST__INIT;
    request.call_case = GUEST__REQUEST__CALL_TERMINAL;
    request.terminal = &call;
    return call_agent(build, workshop, &request, ret, err);
}

int task_start(struct build *build, const struct workshop *workshop, const json_t *action,
               struct task **ret, struct error *err)
{
    return launch(build, workshop, action, false, ret, err);
}

static int judge_exit(struct task *task, const Guest__Exit *exit, struct error *err)
{
    task->has_exited = true;
    AUTO_BUF struct buf last_line = {0};
    build_end_output(task->build, &last_line);
    if (exit->status == GUEST__EXIT_STATUS__EXIT_STATUS_EXITED && exit->code == 0)
        return 0;
    const char *cause = exit->oom_killed  ? ", out of memory: give the build more"
                        : exit->disk_full ? ", with a full disk: give the build a larger one"
                                          : "";
    return error_reason(err, ERR_PRECONDITION, "step_failed", "exit code %d%s%s%s", exit->code,
                        cause, last_line.length > 0 ? ": " : "", buf_text(&last_line));
}

/* Handles one reply. Standard output goes into `out`, unless that is NULL. */
static int advance(struct task *task, struct buf *out, struct error *err)
{
    struct build *build = task->build;
    if (clock_ms() >= build_flush_due(build) && build_flush(build, NULL, err) < 0)
        return error_failure(err->code);
    AUTO_MESSAGE Guest__Reply *reply = NULL;
    int result = receive(task, &reply, build_flush_due(build), err);
    if (result < 0)
        return result == ERR_TIMEOUT && !reply ? 0 : result;
    if (reply->result_case == GUEST__REPLY__RESULT_TERMINAL) {
        task->confirmed_bytes = MIN(reply->terminal->input_bytes, task->sent_bytes);
        task->input_closed |= reply->terminal->input_closed;
    }
    if (reply->result_case != GUEST__REPLY__RESULT_EVENT)
        return 0;

    const Guest__ProcessEvent *event = reply->event;
    if (event->kind_case == GUEST__PROCESS_EVENT__KIND_EXITED)
        return judge_exit(task, event->exited, err);
    if (event->kind_case == GUEST__PROCESS_EVENT__KIND_GAP && out)
        return error_set(err, ERR_PROTOCOL, "a part of the other stage's files was lost");
    if (event->kind_case != GUEST__PROCESS_EVENT__KIND_OUTPUT || event->output->data.len == 0)
        return 0;
    ProtobufCBinaryData data = event->output->data;
    if (data.len > GUEST_OUTPUT_MAX_BYTES)
        return error_set(err, ERR_PROTOCOL, "the sandbox's agent sent too long a record");
    if (out && !event->output->is_stderr)
        buf_append(out, data.data, data.len);
    else
        build_add_output(build, event->output->is_stderr, data.data, data.len);
    return 0;
}

int task_read(void *task, struct buf *out, struct error *err)
{
    struct task *source = task;
    size_t before = out->length;
    while (out->length == before && !source->has_exited)
        if (advance(source, out, err) < 0)
            return error_failure(err->code);
    return (int)(out->length - before);
}

/* Sends a piece once the agent's window has room for it, unless the process has stopped reading. */
static int send_input(struct task *task, const char *data, size_t length, struct error *err)
{
    while (!task->input_closed && !task->has_exited &&
           task->sent_bytes - task->confirmed_bytes + length > INPUT_WINDOW_BYTES)
        if (advance(task, NULL, err) < 0)
            return error_failure(err->code);
    task->input_closed |= task->has_exited;
    Guest__Input input = GUEST__INPUT__INIT;
    input.data = (ProtobufCBinaryData){length, (uint8_t *)data};
    input.ends = length == 0;
    task->sent_bytes += length;
    return send_frame(task, &input, err);
}

static int feed(struct task *task, task_input *input, void *arg, struct error *err)
{
    AUTO_BUF struct buf bytes = {0};
    while (!task->input_closed) {
        buf_clear(&bytes);
        int result = input(arg, &bytes, err);
        if (result <= 0)
            return result ?: send_input(task, NULL, 0, err);
        for (size_t done = 0; done < bytes.length; done += PIECE_BYTES)
            if (send_input(task, bytes.data + done, MIN(bytes.length - done, PIECE_BYTES), err) < 0)
                return error_failure(err->code);
    }
    return 0;
}

int task_run(struct build *build, const struct workshop *workshop, const json_t *action,
             task_input *input, void *arg, struct error *err)
{
    AUTO(task_stop) struct task *task = NULL;
    if (launch(build, workshop, action, input != NULL, &task, err) < 0 ||
        (input && feed(task, input, arg, err) < 0))
        return error_failure(err->code);
    while (!task->has_exited)
        if (advance(task, NULL, err) < 0)
            return error_failure(err->code);
    return 0;
}
