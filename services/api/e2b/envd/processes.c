/* Finding, listing and signalling processes. */
#include "e2b/envd/processes.h"

#include "base/text.h"
#include "core/process.h"
#include "e2b/envd/connect.h"
#include "e2b/envd/process_body.h"
#include "e2b/routes/process.h"

static void note_process(const Guest__Process *process, void *arg)
{
    struct found_process *found = arg;
    text_copy(found->id, sizeof(found->id), process->process_id);
    found->last_seq = MAX(process->next_seq, 1) - 1;
}

int envd_find_process(const struct e2b_call *call, const json_t *message, struct found_process *ret,
                      struct error *err)
{
    struct selector selector;
    *ret = (struct found_process){0};
    if (process_parse_selector(message, &selector, err) < 0 ||
        process_each(call->org_id, call->sandbox_id, selector.pid, selector.tag, note_process, ret,
                     err) < 0)
        return error_failure(err->code);
    if (*ret->id)
        return 0;
    if (selector.pid)
        return error_set(err, ERR_NOT_FOUND, "no command with pid %u is running", selector.pid);
    return error_set(err, ERR_NOT_FOUND, "no command with tag \"%s\" is running", selector.tag);
}

int envd_open_tail(const struct e2b_call *call, struct tap_request request, struct tail **ret,
                   struct error *err)
{
    request.org_id = call->org_id;
    request.sandbox_id = call->sandbox_id;
    request.node_address = call->target.node_address;
    return tail_open(&request, db_int(call->target.row, 0, "history"), ret, err);
}

static void add_process(const Guest__Process *process, void *list)
{
    listing_add(list, process_info_json(process));
}

int envd_list_processes(struct e2b_call *call, struct error *err)
{
    AUTO_LISTING struct listing list = {0};
    return process_each(call->org_id, call->sandbox_id, 0, "", add_process, &list, err)
               ?: connect_reply_listing(call, "processes", &list, err);
}

int envd_send_signal(struct e2b_call *call, struct error *err)
{
    int signal;
    struct found_process process;
    if (process_parse_signal(call->body, &signal, err) < 0 ||
        envd_find_process(call, call->body, &process, err) < 0 ||
        process_signal(call->org_id, call->sandbox_id, process.id, signal, err) < 0)
        return error_failure(err->code);
    return e2b_reply(call, json_object());
}
