#include "core/process.h"

#include "base/text.h"
#include "core/node.h"
#include "node.pb-c.h"

#include <signal.h>

#define CALL_TIMEOUT_MS 30000

bool process_id_is_valid(const char *id)
{
    return text_is_made_of(id, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-", 128);
}

static int call_agent(const char *org_id, const char *sandbox_id, const char *method,
                      const void *request, void *ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query("SELECT b.state, n.address "
                       "FROM sandboxes b LEFT JOIN nodes n ON n.id = b.node_id "
                       "WHERE b.org_id = $1 AND b.id = $2 AND b.state <> 'deleted'",
                       DB_ARGS(org_id, sandbox_id), &rows, err);
    if (r <= 0)
        return r < 0 ? r : error_set(err, ERR_NOT_FOUND, "no such sandbox");
    const char *state = db_text(rows, 0, "state"), *address = db_text(rows, 0, "address");
    if (!text_equal(state, "running"))
        return error_failure(core_not_running(err, state));
    if (!address)
        return error_reason(err, ERR_UNAVAILABLE, REASON_NODE_AWAY,
                            "the sandbox's node is unknown");
    r = rpc_call(node_channel(address), method, request, ret, deadline_in(CALL_TIMEOUT_MS), err);
    return r < 0 ? error_failure(node_error(err)) : 0;
}

static int call_list(const char *org_id, const char *sandbox_id, Guest__ListProcesses *list,
                     Guest__ProcessList **ret, struct error *err)
{
    Node__ListProcessesRequest request = NODE__LIST_PROCESSES_REQUEST__INIT;
    request.sandbox_id = (char *)sandbox_id;
    request.list = list;
    AUTO_MESSAGE Guest__ProcessList *reply = NULL;
    int r = call_agent(org_id, sandbox_id, "ListProcesses", &request, &reply, err);
    if (r < 0)
        return r;

    bool is_sound = reply->n_processes <= list->limit && (reply->n_processes > 0 || !reply->more);
    for (size_t i = 0; is_sound && i < reply->n_processes; i++)
        is_sound = process_id_is_valid(reply->processes[i]->process_id);
    if (!is_sound || (*list->process_id && reply->n_processes != 1))
        return error_set(err, ERR_PROTOCOL, "the sandbox sent a malformed list of processes");
    *ret = take(&reply);
    return 0;
}

int process_list(const char *org_id, const char *sandbox_id, struct range range,
                 Guest__ProcessList **ret, struct error *err)
{
    Guest__ListProcesses list = GUEST__LIST_PROCESSES__INIT;
    list.after_id = (char *)(range.after ?: "");
    list.limit = (uint32_t)range.limit;
    return call_list(org_id, sandbox_id, &list, ret, err);
}

int process_get(const char *org_id, const char *sandbox_id, const char *id,
                Guest__ProcessList **ret, struct error *err)
{
    Guest__ListProcesses list = GUEST__LIST_PROCESSES__INIT;
    list.process_id = (char *)id;
    list.limit = 1;
    return call_list(org_id, sandbox_id, &list, ret, err);
}

static int call_signal(const char *org_id, const char *sandbox_id, const char *id, int number,
                       bool kill_tree, struct error *err)
{
    Guest__Signal message = GUEST__SIGNAL__INIT;
    message.process_id = (char *)id;
    message.signal = number;
    message.kill_tree = kill_tree;
    Node__SignalRequest request = NODE__SIGNAL_REQUEST__INIT;
    request.sandbox_id = (char *)sandbox_id;
    request.signal = &message;
    return call_agent(org_id, sandbox_id, "Signal", &request, NULL, err);
}

int process_signal(const char *org_id, const char *sandbox_id, const char *id, int signal,
                   struct error *err)
{
    return call_signal(org_id, sandbox_id, id, signal, false, err);
}

int process_kill(const char *org_id, const char *sandbox_id, const char *id, struct error *err)
{
    return call_signal(org_id, sandbox_id, id, SIGKILL, true, err);
}
