#include "native/body.h"
#include "native/routes/terminals.h"

#define LAST_MS_OF_YEAR_9999 INT64_C(253402300799999)

const char *exit_status_name(const Guest__Exit *exit)
{
    switch (exit->status) {
    case GUEST__EXIT_STATUS__EXIT_STATUS_EXITED:
        return "exited";
    case GUEST__EXIT_STATUS__EXIT_STATUS_SIGNALED:
        return "signaled";
    case GUEST__EXIT_STATUS__EXIT_STATUS_TIMED_OUT:
        return "timed_out";
    default:
        return "unknown";
    }
}

json_t *render_exit_causes(const Guest__Exit *exit)
{
    return json_pack("{s:b, s:b, s:b}", "oom_killed", exit->oom_killed, "out_of_processes",
                     exit->out_of_tasks, "disk_full", exit->disk_full);
}

static json_t *render_exit(const Guest__Exit *exit)
{
    char ended_at[RFC3339_SIZE];
    clock_format(exit->ended_unix_ms < 0 ? 0 : MIN(exit->ended_unix_ms, LAST_MS_OF_YEAR_9999),
                 ended_at);
    json_t *rendered = render_exit_causes(exit);
    json_object_update_new(rendered,
                           json_pack("{s:s, s:i, s:s, s:o?, s:s}", "state", "exited", "exit_code",
                                     exit->code, "exit_status", exit_status_name(exit), "signal",
                                     exit->signal ? json_integer(exit->signal) : NULL, "ended_at",
                                     ended_at));
    return rendered;
}

static json_t *render_process(const Guest__Process *process)
{
    json_t *command = json_array();
    for (size_t i = 0; i < process->n_argv; i++)
        json_array_append_new(command, json_text(process->argv[i]));
    json_t *rendered =
        json_pack("{s:s, s:I, s:o, s:o, s:o, s:n}", "process_id", process->process_id, "pid",
                  (json_int_t)process->pid, "command", command, "cwd", json_text(process->cwd),
                  "user", json_text(process->user), "tag");
    if (process->exit)
        json_object_update_new(rendered, render_exit(process->exit));
    return rendered;
}

int list_processes(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    AUTO_MESSAGE Guest__ProcessList *list = NULL;
    if (page_open(&page, call, "processes", process_id_is_valid, err) < 0 ||
        process_list(call->org_id, call->sandbox_id, page.range, &list, err) < 0)
        return error_failure(err->code);
    for (size_t i = 0; i < list->n_processes && !page.more; i++)
        page_add(&page, list->processes[i]->process_id, render_process(list->processes[i]));
    page.more |= list->more;
    return page_reply(&page, call);
}

int get_process(struct call *call, struct error *err)
{
    AUTO_MESSAGE Guest__ProcessList *list = NULL;
    int r = process_get(call->org_id, call->sandbox_id, call->id, &list, err);
    return r < 0 ? r : call_reply(call, render_process(list->processes[0]));
}

int signal_process(struct call *call, struct error *err)
{
    int signal;
    if (body_signal(call->body, &signal, err) < 0 ||
        process_signal(call->org_id, call->sandbox_id, call->id, signal, err) < 0)
        return error_failure(err->code);
    return call_reply(call, json_pack("{s:b}", "ok", true));
}

int kill_process(struct call *call, struct error *err)
{
    int r = process_kill(call->org_id, call->sandbox_id, call->id, err);
    return r < 0 ? r : call_reply(call, json_pack("{s:b}", "ok", true));
}
