#include "agent_reply.h"

#include "base/mem.h"
#include "guest/failure.h"
#include "guest/link.h"

#include <string.h>

#define PROCESSES_MAX 1024
#define ARGUMENTS_MAX 4096
#define PROCESS_ID_MAX_BYTES 128

/* A later agent may know a few fields more. Each one takes far more memory than its two bytes. */
#define UNKNOWN_FIELDS_MAX 16

size_t agent_reply_max_bytes(Guest__Reply__ResultCase expected)
{
    return expected == GUEST__REPLY__RESULT_PROCESSES ? GUEST_FRAME_MAX_BYTES
                                                      : GUEST_OUTPUT_MAX_BYTES + KIB(1);
}

/* Accepts NULL. */
static bool is_padded(const void *message)
{
    return message && ((const ProtobufCMessage *)message)->n_unknown_fields > UNKNOWN_FIELDS_MAX;
}

static int nonsense(struct error *err, const char *what)
{
    return error_set(err, ERR_PROTOCOL, "the sandbox's agent sent %s", what);
}

static int check_event(const Guest__ProcessEvent *event, struct error *err)
{
    if (event->kind_case == GUEST__PROCESS_EVENT__KIND__NOT_SET)
        return nonsense(err, "an event of no known kind");
    /* Whatever its kind, the event's one message is at the same place. */
    if (is_padded(event) || is_padded(event->started) ||
        (event->kind_case == GUEST__PROCESS_EVENT__KIND_STARTED &&
         is_padded(event->started->console)))
        return nonsense(err, "an event padded with unknown fields");
    if (event->kind_case == GUEST__PROCESS_EVENT__KIND_OUTPUT &&
        event->output->data.len > GUEST_OUTPUT_MAX_BYTES)
        return nonsense(err, "an oversized output record");
    return 0;
}

static int check_processes(const Guest__ProcessList *list, struct error *err)
{
    if (list->n_processes > PROCESSES_MAX)
        return nonsense(err, "too many processes");
    bool padded = is_padded(list);
    for (size_t i = 0; i < list->n_processes; i++) {
        const Guest__Process *process = list->processes[i];
        if (strlen(process->process_id) > PROCESS_ID_MAX_BYTES || process->n_argv > ARGUMENTS_MAX)
            return nonsense(err, "an overlong process id or command");
        padded |= is_padded(process) || is_padded(process->exit) || is_padded(process->console);
    }
    return padded ? nonsense(err, "a list padded with unknown fields") : 0;
}

int agent_reply_check(const Guest__Reply *reply, Guest__Reply__ResultCase expected,
                      struct error *err)
{
    if (reply->result_case == GUEST__REPLY__RESULT_ERROR) {
        /* From a node, a conflict says that the sandbox does not run. */
        if (guest_failure(reply->error, err) == ERR_CONFLICT)
            err->code = ERR_PROTOCOL;
        return error_failure(err->code);
    }
    if (reply->result_case != expected)
        return nonsense(err, "a reply of the wrong kind");
    if (is_padded(reply) || (expected == GUEST__REPLY__RESULT_USAGE && is_padded(reply->usage)))
        return nonsense(err, "a reply padded with unknown fields");
    if (expected == GUEST__REPLY__RESULT_EVENT)
        return check_event(reply->event, err);
    return expected == GUEST__REPLY__RESULT_PROCESSES ? check_processes(reply->processes, err) : 0;
}
