/* Output alone goes by the node's Attach, which every agent knows. Input needs a channel. */
#include "core/tap.h"

#include "base/text.h"
#include "core/channel.h"
#include "core/node.h"
#include "metrics/metrics.h"
#include "node.pb-c.h"

#define START_TIMEOUT_MS 60000

METRIC_COUNTER(output_bytes, "space_api_output_bytes_total", "Command output read from nodes.");
METRIC_COUNTER(input_bytes, "space_api_input_bytes_total", "Input that processes have taken.");

struct tap {
    struct rpc_stream *stream;
    struct channel *channel;
    struct input *input;
    bool is_rewound;
    struct coro *feeder; /* from the first receipt on */
    void *message;       /* what the latest event points into */
};

/* A Command, and the memory for its parts. Its strings are the request's. */
struct packing {
    Guest__Command command;
    Guest__Console console;
    Guest__Variable *variables;
    json_t *env;
};

static void packing_free(struct packing *packing)
{
    free(packing->command.argv);
    free(packing->command.env);
    free(packing->variables);
    json_decref(packing->env);
}

static uint64_t get_number(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

static void pack_env(const struct tap_request *request, struct packing *packing)
{
    Guest__Command *command = &packing->command;
    packing->env = json_object();
    json_object_update(packing->env, request->sandbox_env);
    json_object_update(packing->env, json_object_get(request->command, "env"));
    packing->variables = xcalloc(json_object_size(packing->env) + 1, sizeof(Guest__Variable));
    command->env = xcalloc(json_object_size(packing->env) + 1, sizeof(Guest__Variable *));
    const char *name;
    json_t *value;
    json_object_foreach(packing->env, name, value) {
        Guest__Variable *variable = &packing->variables[command->n_env];
        guest__variable__init(variable);
        variable->name = (char *)name;
        variable->value = (char *)json_string_value(value);
        command->env[command->n_env++] = variable;
    }
}

static Guest__Command *pack_command(const struct tap_request *request, struct packing *packing)
{
    const json_t *stored = request->command, *argv = json_object_get(stored, "argv");
    Guest__Command *command = &packing->command;
    guest__command__init(command);
    command->argv = xcalloc(json_array_size(argv) + 1, sizeof(*command->argv));
    for (; command->n_argv < json_array_size(argv); command->n_argv++)
        command->argv[command->n_argv] =
            (char *)json_string_value(json_array_get(argv, command->n_argv));
    command->cwd = (char *)(json_get_text(stored, "cwd") ?: "");
    command->user = (char *)(json_get_text(stored, "user") ?: "");
    command->timeout_ms = get_number(stored, "timeout_ms");
    command->tag = (char *)(json_get_text(stored, "tag") ?: "");
    command->note = (char *)(json_get_text(stored, "note") ?: "");
    command->cwd_from_home = json_is_true(json_object_get(stored, "cwd_from_home"));
    pack_env(request, packing);

    guest__console__init(&packing->console);
    packing->console.takes_input = json_is_true(json_object_get(stored, "stdin"));
    packing->console.columns = (uint32_t)get_number(stored, "cols");
    packing->console.rows = (uint32_t)get_number(stored, "rows");
    command->console = request->input || request->has_own_console ? &packing->console : NULL;
    return command;
}

static int open_channel(const struct tap_request *request, const Guest__Attach *attach,
                        struct channel **ret, struct error *err)
{
    AUTO_FREE uint8_t *packed = xmalloc(guest__attach__get_packed_size(attach));
    Guest__TerminalCall call = GUEST__TERMINAL_CALL__INIT;
    call.attach = (ProtobufCBinaryData){guest__attach__pack(attach, packed), packed};
    call.writer = request->input->writer;
    call.turn = request->input->turn;
    call.is_exclusive = request->input->is_exclusive;
    call.skips_output = request->input->skips_output;
    Guest__Request wrapped = GUEST__REQUEST__INIT;
    wrapped.call_case = GUEST__REQUEST__CALL_TERMINAL;
    wrapped.terminal = &call;
    return channel_reopen(request->org_id, request->sandbox_id, &wrapped, ret, err);
}

int tap_open(const struct tap_request *request, struct tap **ret, struct error *err)
{
    AUTO(packing_free) struct packing packing = {0};
    Guest__Attach attach = GUEST__ATTACH__INIT;
    attach.process_id = (char *)request->process_id;
    attach.command = request->command ? pack_command(request, &packing) : NULL;
    attach.after_seq = request->after_seq;

    struct tap tap = {.input = request->input, .is_rewound = request->is_rewound};
    if (!request->input) {
        Node__AttachRequest call = NODE__ATTACH_REQUEST__INIT;
        call.sandbox_id = (char *)request->sandbox_id;
        call.attach = &attach;
        tap.stream = rpc_stream_open(node_channel(request->node_address), "Attach", &call);
    } else if (open_channel(request, &attach, &tap.channel, err) < 0) {
        return error_failure(err->code);
    }
    *ret = xmalloc(sizeof(tap));
    **ret = tap;
    return 0;
}

void tap_close(struct tap *tap)
{
    if (!tap)
        return;
    coro_stop(tap->feeder);
    channel_close(tap->channel);
    rpc_stream_close(tap->stream);
    message_free(tap->message);
    free(tap);
}

/* A failure is left for the reader to find. */
static void feed(void *arg)
{
    struct tap *tap = arg;
    struct error err;
    Guest__Input message;
    for (int r = 0; r == 0;)
        r = input_next(tap->input, &message)
                ? channel_send(tap->channel, &message, NO_DEADLINE, &err)
                : waitq_wait(&tap->input->changed, NO_DEADLINE);
}

static int take_receipt(struct tap *tap, const Guest__TerminalReply *receipt, struct error *err)
{
    uint64_t before = tap->input->bytes_confirmed;
    if (!tap->feeder) {
        input_resume(tap->input, receipt, tap->is_rewound);
        tap->feeder = coro_start(feed, tap);
    } else if (!input_confirm(tap->input, receipt)) {
        return error_set(err, ERR_PROTOCOL, "the sandbox confirmed input that it was never sent");
    }
    metric_add(&input_bytes, (double)(tap->input->bytes_confirmed - before));
    return 1;
}

static int read_channel(struct tap *tap, const Guest__ProcessEvent **ret, int64_t deadline,
                        struct error *err)
{
    Guest__Reply *reply = NULL;
    int r = channel_receive(tap->channel, &reply, deadline, err);
    if (r < 0)
        return r;
    tap->message = reply;
    if (reply->result_case == GUEST__REPLY__RESULT_TERMINAL)
        return take_receipt(tap, reply->terminal, err);
    if (reply->result_case != GUEST__REPLY__RESULT_EVENT || !tap->feeder)
        return error_set(err, ERR_PROTOCOL, "the sandbox sent something other than an event");
    *ret = reply->event;
    return 1;
}

int tap_read(struct tap *tap, const Guest__ProcessEvent **ret, int64_t deadline, struct error *err)
{
    message_free(take(&tap->message));
    *ret = NULL;
    int r = tap->channel ? read_channel(tap, ret, deadline, err)
                         : rpc_stream_read(tap->stream, &tap->message, deadline, err);
    if (tap->stream)
        *ret = tap->message;
    if (r > 0 && *ret && (*ret)->kind_case == GUEST__PROCESS_EVENT__KIND_OUTPUT)
        metric_add(&output_bytes, (double)(*ret)->output->data.len);
    /* An earlier timeout is the node's, and has ended the stream. */
    if (r == ERR_TIMEOUT && clock_ms() >= deadline)
        return 0;
    return r == 0 ? error_set(err, ERR_CLOSED, "the stream ended before the process") : r;
}

int tap_await_start(struct tap *tap, const Guest__Started **ret, struct error *err)
{
    int64_t deadline = deadline_in(START_TIMEOUT_MS);
    const Guest__ProcessEvent *event = NULL;
    int r = tap_read(tap, &event, deadline, err);
    if (r > 0 && !event)
        r = tap_read(tap, &event, deadline, err);
    if (r <= 0)
        return r < 0 ? r : error_set(err, ERR_TIMEOUT, "the process did not start in time");
    if (!event || event->kind_case != GUEST__PROCESS_EVENT__KIND_STARTED)
        return error_set(err, ERR_PROTOCOL, "it sent output for a process that it had not started");
    *ret = event->started;
    return 0;
}

bool tap_is_worth_retrying(const struct error *err)
{
    return !coro_is_canceled() && (node_is_away(err->code) || node_is_ahead(err) ||
                                   text_after(err->reason, REASON_STATE_PREFIX));
}
