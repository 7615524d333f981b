#include "agent.h"

#include "agent_reply.h"
#include "guest/frame.h"
#include "guest/link.h"
#include "settings/settings.h"

#define AUTO_LINK AUTO(vm_link_close)

#define CALL_TIMEOUT_MS 30000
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

static int send_request(struct vm *vm, struct vm_link *link, Guest__Request *request,
                        int64_t deadline, struct error *err)
{
    request->version = GUEST_PROTOCOL_VERSION;
    request->epoch = vm->identity.epoch;
    if (vm_link_open(vm, link, deadline, err) < 0 ||
        frame_write(link->fd, request, deadline, err) < 0)
        return unreachable(err);
    return 0;
}

static int read_reply(const struct vm_link *link, Guest__Reply__ResultCase expected,
                      Guest__Reply **ret, int64_t deadline, struct error *err)
{
    AUTO_MESSAGE Guest__Reply *reply = NULL;
    if (frame_read_within(link->fd, agent_reply_max_bytes(expected), &guest__reply__descriptor,
                          &reply, deadline, err) < 0)
        return unreachable(err);
    int result = agent_reply_check(reply, expected, err);
    if (result == 0 && ret)
        *ret = take(&reply);
    return result;
}

/* For calls that are answered with Done. */
static int call(struct vm *vm, Guest__Request *request, int64_t timeout_ms, struct error *err)
{
    AUTO_LINK struct vm_link link = {0};
    int64_t deadline = deadline_in(timeout_ms);
    return send_request(vm, &link, request, deadline, err)
               ?: read_reply(&link, GUEST__REPLY__RESULT_DONE, NULL, deadline, err);
}

int agent_wait(struct vm *vm, int64_t deadline, struct error *err)
{
    Guest__Ping ping = GUEST__PING__INIT;
    /* Each knock is a little more patient, for a host so busy that one round trip takes long. */
    for (int64_t patience_ms = KNOCK_MS;; patience_ms += patience_ms / 16) {
        AUTO_LINK struct vm_link link = {0};
        int result = send_request(vm, &link, REQUEST(PING, ping, &ping),
                                  MIN(deadline, deadline_in(patience_ms)), err)
                         ?: read_reply(&link, GUEST__REPLY__RESULT_DONE, NULL, deadline, err);
        if (result != ERR_UNAVAILABLE || vm->ended || clock_ms() >= deadline)
            return result;
        if (coro_sleep(10) < 0)
            return wait_error(err, ERR_CANCELED, "wait for the agent");
    }
}

int agent_activate(struct vm *vm, const char *hostname, struct error *err)
{
    uint8_t entropy[64];
    random_bytes(entropy, sizeof(entropy));
    Guest__Activate activate = GUEST__ACTIVATE__INIT;
    activate.unix_time_ns = clock_unix_ns();
    activate.entropy = (ProtobufCBinaryData){sizeof(entropy), entropy};
    activate.hostname = (char *)hostname;
    return call(vm, REQUEST(ACTIVATE, activate, &activate), CALL_TIMEOUT_MS, err);
}

int agent_freeze(struct vm *vm, struct error *err)
{
    Guest__Freeze freeze = GUEST__FREEZE__INIT;
    return call(vm, REQUEST(FREEZE, freeze, &freeze), CALL_TIMEOUT_MS, err);
}

int agent_warm(struct vm *vm, bool thorough, struct error *err)
{
    Guest__Warm warm = GUEST__WARM__INIT;
    warm.thorough = thorough;
    return call(vm, REQUEST(WARM, warm, &warm), settings.boot_timeout_s * 1000, err);
}

int agent_signal(struct vm *vm, Guest__Signal *signal, struct error *err)
{
    return call(vm, REQUEST(SIGNAL, signal, signal), CALL_TIMEOUT_MS, err);
}

int agent_list_processes(struct vm *vm, Guest__ListProcesses *list, Guest__Reply **ret,
                         struct error *err)
{
    AUTO_LINK struct vm_link link = {0};
    int64_t deadline = deadline_in(CALL_TIMEOUT_MS);
    return send_request(vm, &link, REQUEST(LIST_PROCESSES, list_processes, list), deadline, err)
               ?: read_reply(&link, GUEST__REPLY__RESULT_PROCESSES, ret, deadline, err);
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
