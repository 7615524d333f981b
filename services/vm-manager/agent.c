#include "agent.h"

#include "agent_reply.h"
#include "guest/frame.h"
#include "guest/link.h"
#include "settings/settings.h"
#include "trust.h"

#define AUTO_LINK AUTO(vm_link_close)

#define CALL_TIMEOUT_MS 30000
#define FLUSH_TIMEOUT_MS 30000
#define PATIENCE_MS 10000
#define ENTROPY_BYTES 64
/* A guest that is booting drops the SYN, and TCP would wait a second to send it again. */
#define KNOCK_MS 250

#define REQUEST(NAME, field, message)                                                \
    (&(Guest__Request){.base = PROTOBUF_C_MESSAGE_INIT(&guest__request__descriptor), \
                       .call_case = GUEST__REQUEST__CALL_##NAME,                     \
                       .field = (message)})

static int unreachable(struct error *err)
{
    if (err->code == ERR_CANCELED || err->code == ERR_PROTOCOL || err->code == ERR_TOO_LARGE)
        return error_failure(err->code);
    return error_set(err, ERR_UNAVAILABLE, "the sandbox's agent does not answer: %s", err->message);
}

static size_t spares_after(const struct vm *vm, const Guest__Request *request)
{
    switch (request->call_case) {
    /* The next call comes at once, or the VM is about to be saved. */
    case GUEST__REQUEST__CALL_FREEZE:
    case GUEST__REQUEST__CALL_FLUSH:
    case GUEST__REQUEST__CALL_SYNC_VOLUMES:
        return 0;
    /* A warm VM has one for its create, and one for its first command. */
    case GUEST__REQUEST__CALL_WARM:
        return request->warm->thorough ? 0 : VM_SPARES_MAX;
    /* Before the agent's first answer the next call comes at once. After it, the VM is warm. */
    case GUEST__REQUEST__CALL_PING:
        return vm->agent_keeps_spares ? VM_SPARES_MAX : 0;
    default:
        return 1;
    }
}

static int send_request(struct vm *vm, struct vm_link *link, Guest__Request *request,
                        int64_t deadline, struct error *err)
{
    request->version = GUEST_PROTOCOL_VERSION;
    request->epoch = vm->identity.epoch;
    link->spares_after = spares_after(vm, request);
    if (vm_link_open(vm, link, deadline, err) < 0)
        return unreachable(err);
    if (request->call_case == GUEST__REQUEST__CALL_ACTIVATE ||
        request->call_case == GUEST__REQUEST__CALL_TERMINAL ||
        (request->call_case == GUEST__REQUEST__CALL_ATTACH && request->attach->command))
        request->authorities = (char *)trust_authorities();
    /* Read last, since the guest's clock will lag by all the time that passes from here. */
    if (request->call_case == GUEST__REQUEST__CALL_ACTIVATE)
        request->activate->unix_time_ns = clock_unix_ns();
    return frame_write(link->fd, request, deadline, err) < 0 ? unreachable(err) : 0;
}

static int read_reply(const struct vm_link *link, Guest__Reply__ResultCase expected,
                      Guest__Reply **ret, int64_t deadline, struct error *err)
{
    AUTO_MESSAGE Guest__Reply *reply = NULL;
    if (frame_read_within(link->fd, agent_reply_max_bytes(expected), &guest__reply__descriptor,
                          &reply, deadline, err) < 0)
        return unreachable(err);
    int result = agent_reply_check(reply, expected, err);
    if (result == 0 && expected == GUEST__REPLY__RESULT_DONE)
        link->vm->agent_keeps_spares = reply->done->keeps_spares;
    if (result == 0 && ret)
        *ret = take(&reply);
    return result;
}

static int ask(struct vm *vm, Guest__Request *request, Guest__Reply__ResultCase expected,
               Guest__Reply **ret, int64_t timeout_ms, struct error *err)
{
    AUTO_LINK struct vm_link link = {0};
    int64_t deadline = deadline_in(timeout_ms);
    return send_request(vm, &link, request, deadline, err)
               ?: read_reply(&link, expected, ret, deadline, err);
}

/* For calls that are answered with Done. */
static int call(struct vm *vm, Guest__Request *request, int64_t timeout_ms, struct error *err)
{
    return ask(vm, request, GUEST__REPLY__RESULT_DONE, NULL, timeout_ms, err);
}

/* The result borrows both. */
static Guest__Activate activation(const char *hostname, uint8_t entropy[ENTROPY_BYTES])
{
    random_bytes(entropy, ENTROPY_BYTES);
    Guest__Activate activate = GUEST__ACTIVATE__INIT;
    activate.entropy = (ProtobufCBinaryData){ENTROPY_BYTES, entropy};
    activate.hostname = (char *)hostname;
    return activate;
}

static int knock(struct vm *vm, Guest__Request *request, int64_t deadline, struct error *err)
{
    /* Each knock is a little more patient, for a host so busy that one round trip takes long. */
    for (int64_t patience_ms = KNOCK_MS;; patience_ms += patience_ms / 16) {
        AUTO_LINK struct vm_link link = {0};
        int result = send_request(vm, &link, request, MIN(deadline, deadline_in(patience_ms)), err)
                         ?: read_reply(&link, GUEST__REPLY__RESULT_DONE, NULL, deadline, err);
        if (result != ERR_UNAVAILABLE || vm->ended || clock_ms() >= deadline)
            return result;
        if (coro_sleep(10) < 0)
            return wait_error(err, ERR_CANCELED, "wait for the agent");
    }
}

int agent_wait(struct vm *vm, const char *hostname, int64_t deadline, struct error *err)
{
    if (!hostname) {
        Guest__Ping ping = GUEST__PING__INIT;
        return knock(vm, REQUEST(PING, ping, &ping), deadline, err);
    }
    uint8_t entropy[ENTROPY_BYTES];
    Guest__Activate activate = activation(hostname, entropy);
    return knock(vm, REQUEST(ACTIVATE, activate, &activate), deadline, err);
}

/* For calls that a change of the sandbox can do without, and so must not wait long for. */
static int64_t short_timeout_ms(void)
{
    return MAX(PATIENCE_MS, settings.boot_timeout_s * 1000 / 12);
}

static int activate(struct vm *vm, const char *hostname, Guest__VolumeMounts *volumes,
                    int64_t timeout_ms, struct error *err)
{
    uint8_t entropy[ENTROPY_BYTES];
    Guest__Activate activate = activation(hostname, entropy);
    activate.volumes = volumes;
    AUTO_MESSAGE Guest__Reply *reply = NULL;
    int result = ask(vm, REQUEST(ACTIVATE, activate, &activate), GUEST__REPLY__RESULT_DONE, &reply,
                     timeout_ms, err);
    if (result == 0 && volumes && !reply->done->is_mounting)
        return error_reason(err, ERR_PRECONDITION, "agent_outdated",
                            "the agent in SPACE_IMAGE_DIR is from before volumes");
    return result;
}

int agent_activate(struct vm *vm, const char *hostname, struct error *err)
{
    return activate(vm, hostname, NULL, CALL_TIMEOUT_MS, err);
}

int agent_activate_mounting(struct vm *vm, const char *hostname, Guest__VolumeMounts *volumes,
                            struct error *err)
{
    return activate(vm, hostname, volumes, CALL_TIMEOUT_MS, err);
}

int agent_thaw(struct vm *vm, const char *hostname, struct error *err)
{
    return activate(vm, hostname, NULL, short_timeout_ms(), err);
}

int agent_freeze(struct vm *vm, struct error *err)
{
    Guest__Freeze freeze = GUEST__FREEZE__INIT;
    return call(vm, REQUEST(FREEZE, freeze, &freeze), short_timeout_ms(), err);
}

int agent_flush(struct vm *vm, struct error *err)
{
    int64_t deadline = deadline_in(FLUSH_TIMEOUT_MS);
    Guest__Flush flush = GUEST__FLUSH__INIT;
    int result = call(vm, REQUEST(FLUSH, flush, &flush), FLUSH_TIMEOUT_MS, err);
    if (result != ERR_UNSUPPORTED)
        return result;
    /* An agent from before Flush syncs its disk after a thorough warm-up, unless it is frozen. */
    Guest__Warm warm = GUEST__WARM__INIT;
    warm.thorough = true;
    return activate(vm, "", NULL, deadline - clock_ms(), err)
               ?: call(vm, REQUEST(WARM, warm, &warm), deadline - clock_ms(), err);
}

int agent_set_defaults(struct vm *vm, Guest__Defaults *defaults, struct error *err)
{
    return call(vm, REQUEST(DEFAULTS, defaults, defaults), CALL_TIMEOUT_MS, err);
}

int agent_sync_volumes(struct vm *vm, bool is_last, struct error *err)
{
    Guest__SyncVolumes sync = GUEST__SYNC_VOLUMES__INIT;
    sync.is_last = is_last;
    return call(vm, REQUEST(SYNC_VOLUMES, sync_volumes, &sync), 3 * short_timeout_ms(), err);
}

int agent_warm(struct vm *vm, bool thorough, struct error *err)
{
    Guest__Warm warm = GUEST__WARM__INIT;
    warm.thorough = thorough;
    return call(vm, REQUEST(WARM, warm, &warm), settings.boot_timeout_s * 1000, err);
}

int agent_check_warm(struct vm *vm, struct error *err)
{
    Guest__Ping ping = GUEST__PING__INIT;
    return call(vm, REQUEST(PING, ping, &ping), short_timeout_ms(), err);
}

int agent_signal(struct vm *vm, Guest__Signal *signal, struct error *err)
{
    return call(vm, REQUEST(SIGNAL, signal, signal), CALL_TIMEOUT_MS, err);
}

int agent_list_processes(struct vm *vm, Guest__ListProcesses *list, Guest__Reply **ret,
                         struct error *err)
{
    return ask(vm, REQUEST(LIST_PROCESSES, list_processes, list), GUEST__REPLY__RESULT_PROCESSES,
               ret, CALL_TIMEOUT_MS, err);
}

int agent_read_usage(struct vm *vm, Guest__Reply **ret, struct error *err)
{
    Guest__ReadUsage read = GUEST__READ_USAGE__INIT;
    return ask(vm, REQUEST(READ_USAGE, read_usage, &read), GUEST__REPLY__RESULT_USAGE, ret,
               short_timeout_ms(), err);
}

int agent_connect(struct vm *vm, struct vm_link *link, const Guest__Request *request,
                  struct error *err)
{
    Guest__Request own = *request;
    own.authorities = "";
    return send_request(vm, link, &own, deadline_in(CALL_TIMEOUT_MS), err);
}

int agent_attach(struct vm *vm, Guest__Attach *attach,
                 int (*deliver)(const Guest__ProcessEvent *event, void *arg, struct error *err),
                 void *arg, struct error *err)
{
    AUTO_LINK struct vm_link link = {0};
    int64_t deadline = deadline_in(CALL_TIMEOUT_MS);
    int result = send_request(vm, &link, REQUEST(ATTACH, attach, attach), deadline, err);
    for (bool exited = false; result == 0 && !exited; deadline = NO_DEADLINE) {
        AUTO_MESSAGE Guest__Reply *reply = NULL;
        result = read_reply(&link, GUEST__REPLY__RESULT_EVENT, &reply, deadline, err);
        if (result != 0)
            break;
        exited = reply->event->kind_case == GUEST__PROCESS_EVENT__KIND_EXITED;
        result = deliver(reply->event, arg, err);
    }
    return result;
}
