#include "agent_reply.h"

#include "base/mem.h"
#include "base/text.h"
#include "guest/link.h"

#include <string.h>

#define PROCESSES_MAX 1024
#define PROCESS_ID_MAX_BYTES 128

static int nonsense(struct error *err, const char *what)
{
    return error_set(err, ERR_PROTOCOL, "the sandbox's agent sent %s", what);
}

/* A guest must not be able to pose as a failure of the platform, such as "stale". */
static int reported_error(const Guest__Error *error, struct error *err)
{
    static const int permitted[] = {ERR_INVALID, ERR_FORBIDDEN, ERR_NOT_FOUND,   ERR_PRECONDITION,
                                    ERR_LIMIT,   ERR_TOO_LARGE, ERR_UNSUPPORTED, ERR_CAPACITY};
    int code = ERR_PROTOCOL;
    for (size_t i = 0; i < ARRAY_LEN(permitted); i++)
        if (text_equal(error->code, error_name(permitted[i])))
            code = permitted[i];
    bool is_token = text_is_made_of(error->reason, TEXT_LOWER "_", sizeof(err->reason) - 1);
    error_fill(err, code, is_token ? error->reason : "", "%s", error->message);
    text_sanitize(err->message);
    return code;
}

static int check_event(const Guest__ProcessEvent *event, struct error *err)
{
    if (event->kind_case == GUEST__PROCESS_EVENT__KIND__NOT_SET)
        return nonsense(err, "an event of no known kind");
    if (event->kind_case == GUEST__PROCESS_EVENT__KIND_OUTPUT &&
        event->output->data.len > GUEST_OUTPUT_MAX_BYTES)
        return nonsense(err, "an oversized output record");
    return 0;
}

static int check_processes(const Guest__ProcessList *list, struct error *err)
{
    if (list->n_processes > PROCESSES_MAX)
        return nonsense(err, "too many processes");
    for (size_t i = 0; i < list->n_processes; i++)
        if (strlen(list->processes[i]->process_id) > PROCESS_ID_MAX_BYTES)
            return nonsense(err, "an overlong process id");
    return 0;
}

int agent_reply_check(const Guest__Reply *reply, Guest__Reply__ResultCase expected,
                      struct error *err)
{
    if (reply->result_case == GUEST__REPLY__RESULT_ERROR)
        return reported_error(reply->error, err);
    if (reply->result_case != expected)
        return nonsense(err, "a reply of the wrong kind");
    if (expected == GUEST__REPLY__RESULT_EVENT)
        return check_event(reply->event, err);
    return expected == GUEST__REPLY__RESULT_PROCESSES ? check_processes(reply->processes, err) : 0;
}
