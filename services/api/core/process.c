#include "core/process.h"

#include "base/text.h"
#include "core/guest.h"

#include <signal.h>

#define PAGE_PROCESSES 128
#define PAGES_MAX 32

bool process_id_is_valid(const char *id)
{
    return text_is_made_of(id, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-", 128);
}

static int call_list(const char *org_id, const char *sandbox_id, Guest__ListProcesses *list,
                     Guest__ProcessList **ret, struct error *err)
{
    Node__ListProcessesRequest request = NODE__LIST_PROCESSES_REQUEST__INIT;
    request.sandbox_id = (char *)sandbox_id;
    request.list = list;
    AUTO_MESSAGE Guest__ProcessList *reply = NULL;
    int r = guest_call(org_id, sandbox_id, "ListProcesses", &request, &reply, err);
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

int process_each(const char *org_id, const char *sandbox_id, uint32_t pid, const char *tag,
                 void (*visit)(const Guest__Process *process, void *arg), void *arg,
                 struct error *err)
{
    AUTO_FREE char *after_id = xstrdup("");
    for (int pages = 0; pages < PAGES_MAX; pages++) {
        Guest__ListProcesses list = GUEST__LIST_PROCESSES__INIT;
        list.after_id = after_id;
        list.limit = PAGE_PROCESSES;
        list.pid = pid;
        list.tag = (char *)tag;
        AUTO_MESSAGE Guest__ProcessList *page = NULL;
        int r = call_list(org_id, sandbox_id, &list, &page, err);
        if (r != 0)
            return r;
        /* An old agent lists them all. */
        for (size_t i = 0; i < page->n_processes; i++)
            if ((!pid || pid == page->processes[i]->pid) &&
                (!*tag || text_equal(tag, page->processes[i]->tag)))
                visit(page->processes[i], arg);
        if (!page->more)
            return 0;
        free(after_id);
        after_id = xstrdup(page->processes[page->n_processes - 1]->process_id);
    }
    return error_set(err, ERR_PRECONDITION, "the sandbox's commands are too long to list");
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
    return guest_call(org_id, sandbox_id, "Signal", &request, NULL, err);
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
