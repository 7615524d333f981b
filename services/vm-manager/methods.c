#include "methods.h"

#include "agent.h"
#include "base.h"
#include "capacity.h"
#include "channel.h"
#include "node.h"
#include "pool.h"
#include "sandbox.h"
#include "settle.h"
#include "status.h"
#include "volumes.h"

#define HEARTBEAT_MS 5000
/* Keeps reports, and the database writes that follow them, out of the way of a create. */
#define REPORT_DELAY_MS 100

static int watch(struct rpc_exchange *exchange, UNUSED const void *request, struct error *err)
{
    for (;;) {
        uint64_t reported = node.revision;
        AUTO_MESSAGE Node__Status *status = status_describe();
        int result = rpc_send(exchange, status, err);
        if (result < 0)
            return result;
        if (node.revision == reported)
            waitq_wait(&node.changed, deadline_in(HEARTBEAT_MS));
        coro_sleep(REPORT_DELAY_MS);
    }
}

static int list(struct rpc_exchange *exchange, UNUSED const void *request, UNUSED struct error *err)
{
    AUTO_MESSAGE Node__SandboxList *reply = status_list();
    return rpc_reply(exchange, reply);
}

static int set_pools(UNUSED struct rpc_exchange *exchange, const void *request, struct error *err)
{
    return pool_set_targets(request, err);
}

static int prepare_base(UNUSED struct rpc_exchange *exchange, const void *message,
                        struct error *err)
{
    const Node__BaseRequest *request = message;
    struct shape shape;
    if (shape_from_message(request->shape, &shape, err) < 0 ||
        capacity_commit(shape.memory_mib, err) < 0)
        return error_failure(err->code);
    int result = base_prepare(&shape, request->release, err);
    capacity_release(shape.memory_mib);
    return result;
}

static int reply_with_sandbox(struct rpc_exchange *exchange, const struct sandbox *sandbox)
{
    Node__Sandbox reply = status_of_sandbox(sandbox);
    return rpc_reply(exchange, &reply);
}

static int create(struct rpc_exchange *exchange, const void *request, struct error *err)
{
    const struct sandbox *sandbox = NULL;
    return sandbox_create(request, &sandbox, err) ?: reply_with_sandbox(exchange, sandbox);
}

static int claim(struct rpc_exchange *exchange, const void *request, struct error *err)
{
    const struct sandbox *sandbox = NULL;
    return sandbox_claim(request, &sandbox, err) ?: reply_with_sandbox(exchange, sandbox);
}

static int inspect(struct rpc_exchange *exchange, const void *request, struct error *err)
{
    const struct sandbox *sandbox = NULL;
    return sandbox_inspect(request, &sandbox, err) ?: reply_with_sandbox(exchange, sandbox);
}

static int pause_sandbox(UNUSED struct rpc_exchange *exchange, const void *request,
                         struct error *err)
{
    return sandbox_pause(request, err);
}

static int resume(UNUSED struct rpc_exchange *exchange, const void *request, struct error *err)
{
    return sandbox_resume(request, err);
}

static int set_network(UNUSED struct rpc_exchange *exchange, const void *request, struct error *err)
{
    return sandbox_set_network(request, err);
}

static int discard(UNUSED struct rpc_exchange *exchange, const void *request, struct error *err)
{
    return sandbox_discard(request, err);
}

static int delete_sandbox(UNUSED struct rpc_exchange *exchange, const void *request,
                          struct error *err)
{
    return sandbox_delete(request, err);
}

static int reply_captured(struct rpc_exchange *exchange, uint64_t size_bytes,
                          struct volumes volumes, struct error *err)
{
    uint64_t volume_bytes[DRIVE_COUNT];
    Node__Captured reply = NODE__CAPTURED__INIT;
    reply.size_bytes = size_bytes;
    reply.volume_bytes = volume_bytes;
    reply.n_volume_bytes = volumes.count;
    return volumes_measure(volumes, volume_bytes, err) ?: rpc_reply(exchange, &reply);
}

static int save_volumes(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Node__SaveVolumesRequest *request = message;
    return sandbox_save_volumes(request, err)
               ?: reply_captured(exchange, 0, VOLUMES_OF(request), err);
}

static int capture(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Node__CaptureRequest *request = message;
    uint64_t size_bytes = 0;
    return sandbox_capture(request, &size_bytes, err)
               ?: reply_captured(exchange, size_bytes, VOLUMES_OF(request), err);
}

static int suspend(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Node__CaptureRequest *request = message;
    uint64_t size_bytes = 0;
    return sandbox_suspend(request, &size_bytes, err)
               ?: reply_captured(exchange, size_bytes, VOLUMES_OF(request), err);
}

static int stop(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Node__StopRequest *request = message;
    uint64_t size_bytes = 0;
    return sandbox_stop(request, &size_bytes, err)
               ?: reply_captured(exchange, size_bytes, VOLUMES_OF(request), err);
}

static int find_vm(const char *sandbox_id, const void *call, struct vm **ret, struct error *err)
{
    return call ? settle_for_use(sandbox_id, err) ?: sandbox_find_vm(sandbox_id, ret, err)
                : error_set(err, ERR_INVALID, "the call to the agent is missing");
}

/* If the agent fell silent because the sandbox has ended, that is the thing to say. */
static int agent_result(const char *sandbox_id, int result, struct error *err)
{
    struct vm *vm;
    return result == ERR_UNAVAILABLE ? sandbox_find_vm(sandbox_id, &vm, err) ?: result : result;
}

static int forward_event(const Guest__ProcessEvent *event, void *exchange, struct error *err)
{
    return rpc_send(exchange, event, err);
}

static int attach(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Node__AttachRequest *request = message;
    struct vm *vm = NULL;
    int result = find_vm(request->sandbox_id, request->attach, &vm, err)
                     ?: agent_attach(vm, request->attach, forward_event, exchange, err);
    return agent_result(request->sandbox_id, result, err);
}

static int signal_process(UNUSED struct rpc_exchange *exchange, const void *message,
                          struct error *err)
{
    const Node__SignalRequest *request = message;
    struct vm *vm = NULL;
    int result = find_vm(request->sandbox_id, request->signal, &vm, err)
                     ?: agent_signal(vm, request->signal, err);
    return agent_result(request->sandbox_id, result, err);
}

static int list_processes(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Node__ListProcessesRequest *request = message;
    struct vm *vm = NULL;
    AUTO_MESSAGE Guest__Reply *reply = NULL;
    int result = find_vm(request->sandbox_id, request->list, &vm, err)
                     ?: agent_list_processes(vm, request->list, &reply, err);
    return result != 0 ? agent_result(request->sandbox_id, result, err)
                       : rpc_reply(exchange, reply->processes);
}

static int open_channel(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Node__ChannelInput *first = message;
    struct vm *vm = NULL;
    int result = find_vm(first->sandbox_id, first->request, &vm, err)
                     ?: channel_serve(exchange, vm, first->request, err);
    return agent_result(first->sandbox_id, result, err);
}

static int read_stats(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Node__StatsRequest *request = message;
    struct vm *vm = NULL;
    int result = sandbox_find_vm(request->sandbox_id, &vm, err);
    if (result != 0)
        return result;
    struct vm_identity identity = vm->identity;
    AUTO_MESSAGE Guest__Reply *reply = NULL;
    result = agent_read_usage(vm, &reply, err);
    if (result != 0)
        return agent_result(request->sandbox_id, result, err);

    AUTO_MESSAGE Gateway__Traffic *traffic = network_read_traffic(identity.id);
    Node__Stats stats = NODE__STATS__INIT;
    stats.usage = reply->usage;
    stats.traffic = traffic;
    return rpc_reply(exchange, &stats);
}

const struct rpc_method vm_manager_methods[] = {
    {"Watch", watch, true},
    {"List", list, false},
    {"SetPools", set_pools, false},
    {"PrepareBase", prepare_base, true},
    {"Create", create, false},
    {"Claim", claim, false},
    {"Inspect", inspect, false},
    {"Pause", pause_sandbox, false},
    {"Resume", resume, false},
    {"Capture", capture, false},
    {"Suspend", suspend, false},
    {"Stop", stop, false},
    {"SaveVolumes", save_volumes, false},
    {"Discard", discard, false},
    {"Delete", delete_sandbox, false},
    {"SetNetwork", set_network, false},
    {"Attach", attach, true},
    {"Signal", signal_process, false},
    {"ListProcesses", list_processes, false},
    {"ReadStats", read_stats, false},
    {"Channel", open_channel, true},
    {0},
};
