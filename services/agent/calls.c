#include "calls.h"

#include "boot.h"
#include "cgroup.h"
#include "defaults.h"
#include "identity.h"
#include "stream.h"
#include "trust.h"
#include "usage.h"
#include "volumes.h"
#include "warm.h"

#include "base/log.h"
#include "base/text.h"
#include "files/files.h"
#include "guest/frame.h"
#include "guest/link.h"
#include "ports/ports.h"
#include "terminals/terminals.h"
#include "watches/watches.h"

#include <limits.h>
#include <string.h>

#define REPLY_TIMEOUT_MS 30000
#define ENTROPY_MAX_BYTES 4096
#define SIGNAL_MAX 64
/* A list leaves room for the reply around it, and for the tag and length of each entry. */
#define LIST_MAX_BYTES (GUEST_FRAME_MAX_BYTES - KIB(4))

static int send_reply(int fd, const Guest__Reply *reply, struct error *err)
{
    return frame_write(fd, reply, deadline_in(REPLY_TIMEOUT_MS), err);
}

static int send_done_as(int fd, Guest__Done done, struct error *err)
{
    done.version = GUEST_PROTOCOL_VERSION;
    done.keeps_spares = true;
    Guest__Reply reply = GUEST__REPLY__INIT;
    reply.result_case = GUEST__REPLY__RESULT_DONE;
    reply.done = &done;
    return send_reply(fd, &reply, err);
}

static int send_done(int fd, struct error *err)
{
    return send_done_as(fd, (Guest__Done)GUEST__DONE__INIT, err);
}

void call_refuse(int fd, struct error *failure)
{
    text_sanitize(failure->message);
    Guest__Error error = GUEST__ERROR__INIT;
    error.code = (char *)error_name(failure->code);
    error.message = failure->message;
    error.reason = failure->reason;
    Guest__Reply reply = GUEST__REPLY__INIT;
    reply.result_case = GUEST__REPLY__RESULT_ERROR;
    reply.error = &error;
    struct error ignored;
    send_reply(fd, &reply, &ignored);
}

static int activate(int fd, const Guest__Activate *call, const char *authorities, struct error *err)
{
    if (call->unix_time_ns <= 0)
        return error_set(err, ERR_INVALID, "the time is missing");
    if (call->entropy.len == 0 || call->entropy.len > ENTROPY_MAX_BYTES)
        return error_set(err, ERR_INVALID, "the entropy must have 1 to %d bytes",
                         ENTROPY_MAX_BYTES);
    if (*call->hostname &&
        !text_is_made_of(call->hostname, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-._", HOST_NAME_MAX))
        return error_set(err, ERR_INVALID, "malformed hostname");

    /* Only a frozen workload needs its name before the reply. Otherwise the host finishes its
     * create meanwhile, and its next call waits, since nothing yields from the reply until then. */
    const char *early_name = cgroup_is_frozen_solid() ? call->hostname : "";
    if (identity_set_clock(call->unix_time_ns, err) < 0 ||
        identity_reseed(call->entropy.data, call->entropy.len, err) < 0 ||
        (*early_name && identity_set_name(early_name, err) < 0))
        return err->code;
    trust_update(authorities);
    if (coro_is_canceled())
        return wait_error(err, ERR_CANCELED, "install the CAs");
    volumes_activate(call->volumes);
    if (cgroup_thaw(err) < 0)
        return err->code;
    Guest__Done done = GUEST__DONE__INIT;
    done.is_mounting = call->volumes != NULL;
    int result = send_done_as(fd, done, err);
    struct error problem;
    if (*call->hostname && identity_set_name(call->hostname, &problem) < 0)
        log_warn("cannot name the guest", LOG_ERROR(&problem));
    return result;
}

static int set_defaults(int fd, const Guest__Defaults *call, struct error *err)
{
    if (defaults_set(call, err) < 0)
        return err->code;
    boot_make_workdir(call->workdir);
    return send_done(fd, err);
}

static int attach(int fd, const Guest__Attach *call, struct error *err)
{
    struct process *process;
    int result = process_attach(call, &process, err);
    if (result < 0)
        return result;
    /* If this fails there is nobody to tell, and a frame may be half sent. */
    stream_process(fd, process, call->after_seq, err);
    return 0;
}

static int send_signal(int fd, const Guest__Signal *call, struct error *err)
{
    if (!call->kill_tree && (call->signal < 1 || call->signal > SIGNAL_MAX))
        return error_set(err, ERR_INVALID, "a signal is a number from 1 to %d", SIGNAL_MAX);

    struct process *process;
    if (process_find(call->process_id, &process, err) < 0)
        return err->code;
    if (call->kill_tree)
        process_kill_tree(process);
    else
        process_signal(process, call->signal);
    return send_done(fd, err);
}

/* The result borrows from the record. */
static Guest__Process describe(const struct process *process)
{
    Guest__Process entry = GUEST__PROCESS__INIT;
    entry.process_id = process->id;
    entry.pid = (uint32_t)process->child.pid;
    entry.argv = process->argv;
    entry.n_argv = process->argc;
    entry.cwd = process->cwd;
    entry.user = process->user;
    entry.tag = process->tag;
    entry.note = process->note;
    entry.next_seq = output_log_end(&process->log);
    entry.console = &process->console->settings;
    if (process->state == PROCESS_FINISHED)
        entry.exit = (Guest__Exit *)&process->exit;
    return entry;
}

static int list_processes(int fd, const Guest__ListProcesses *call, struct error *err)
{
    AUTO_FREE Guest__Process *entries = xcalloc(PROCESS_COUNT_MAX, sizeof(*entries));
    Guest__Process *pointers[PROCESS_COUNT_MAX];
    Guest__ProcessList list = GUEST__PROCESS_LIST__INIT;
    list.processes = pointers;

    if (*call->process_id) {
        struct process *process;
        if (process_find(call->process_id, &process, err) < 0)
            return err->code;
        entries[list.n_processes++] = describe(process);
    } else {
        size_t limit = call->limit ? MIN(call->limit, PROCESS_COUNT_MAX) : PROCESS_COUNT_MAX;
        size_t size_bytes = 0;
        const struct process *process = process_next_running(call->after_id);
        for (; process && list.n_processes < limit; process = process_next_running(process->id)) {
            Guest__Process entry = describe(process);
            if ((call->pid && call->pid != entry.pid) ||
                (*call->tag && !text_equal(call->tag, entry.tag)))
                continue;
            size_bytes += guest__process__get_packed_size(&entry);
            if (size_bytes > LIST_MAX_BYTES && list.n_processes > 0)
                break;
            entries[list.n_processes++] = entry;
        }
        list.more = process != NULL;
    }
    for (size_t i = 0; i < list.n_processes; i++)
        pointers[i] = &entries[i];

    /* The reply is packed before anything yields. */
    Guest__Reply reply = GUEST__REPLY__INIT;
    reply.result_case = GUEST__REPLY__RESULT_PROCESSES;
    reply.processes = &list;
    return send_reply(fd, &reply, err);
}

static int flush(int fd, struct error *err)
{
    /* What can be written is worth having, even if a process runs on. */
    if (cgroup_freeze(err) == ERR_CANCELED)
        return err->code;
    boot_sync_all();
    return send_done(fd, err);
}

static int read_usage(int fd, struct error *err)
{
    Guest__Usage usage = GUEST__USAGE__INIT;
    if (usage_read(&usage, err) < 0)
        return err->code;
    Guest__Reply reply = GUEST__REPLY__INIT;
    reply.result_case = GUEST__REPLY__RESULT_USAGE;
    reply.usage = &usage;
    return send_reply(fd, &reply, err);
}

/* Nothing of the user's may see, or write to, the directory that a volume is about to cover. */
static int wait_for_volumes(const Guest__Request *request, struct error *err)
{
    switch (request->call_case) {
    case GUEST__REQUEST__CALL_ATTACH:
    case GUEST__REQUEST__CALL_FILE:
    case GUEST__REQUEST__CALL_WATCH:
    case GUEST__REQUEST__CALL_PORT:
    case GUEST__REQUEST__CALL_TERMINAL:
        return volumes_wait(err);
    /* A guest is not saved halfway through a mount, but it is saved after one that failed. */
    case GUEST__REQUEST__CALL_FREEZE:
    case GUEST__REQUEST__CALL_FLUSH:
    case GUEST__REQUEST__CALL_SYNC_VOLUMES:
        return volumes_wait(err) == ERR_CANCELED ? ERR_CANCELED : 0;
    default:
        return 0;
    }
}

static int dispatch(int fd, const Guest__Request *request, struct error *err)
{
    switch (request->call_case) {
    case GUEST__REQUEST__CALL_PING:
        return send_done(fd, err);
    case GUEST__REQUEST__CALL_ACTIVATE:
        return activate(fd, request->activate, request->authorities, err);
    case GUEST__REQUEST__CALL_DEFAULTS:
        return set_defaults(fd, request->defaults, err);
    case GUEST__REQUEST__CALL_FREEZE:
        return cgroup_freeze(err) < 0 ? err->code : send_done(fd, err);
    case GUEST__REQUEST__CALL_ATTACH:
        trust_update(request->authorities);
        return attach(fd, request->attach, err);
    case GUEST__REQUEST__CALL_SIGNAL:
        return send_signal(fd, request->signal, err);
    case GUEST__REQUEST__CALL_LIST_PROCESSES:
        return list_processes(fd, request->list_processes, err);
    case GUEST__REQUEST__CALL_WARM:
        warm_up(request->warm->thorough);
        return send_done(fd, err);
    case GUEST__REQUEST__CALL_FLUSH:
        return flush(fd, err);
    case GUEST__REQUEST__CALL_READ_USAGE:
        return read_usage(fd, err);
    case GUEST__REQUEST__CALL_FILE:
        return files_answer(fd, request->file, err);
    case GUEST__REQUEST__CALL_WATCH:
        return watches_answer(fd, request->watch, err);
    case GUEST__REQUEST__CALL_SYNC_VOLUMES:
        return volumes_sync(request->sync_volumes->is_last, err) ?: send_done(fd, err);
    case GUEST__REQUEST__CALL_PORT:
        return ports_answer(fd, request->port, err);
    case GUEST__REQUEST__CALL_TERMINAL:
        trust_update(request->authorities);
        return terminals_answer(fd, request->terminal, err);
    default:
        return error_set(err, ERR_UNSUPPORTED, "the sandbox's agent does not know this call");
    }
}

void call_answer(int fd, const Guest__Request *request)
{
    struct error err;
    if ((wait_for_volumes(request, &err) ?: dispatch(fd, request, &err)) < 0 &&
        err.code != ERR_CANCELED)
        call_refuse(fd, &err);
}
