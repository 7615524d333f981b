#include "network.h"

#include "node.h"

/* For what the caller can do without. */
#define READ_TIMEOUT_MS 3000
#define RETRY_MS 100

static int ask_about_slot(const char *method, const char *vm_id, void *ret, int64_t deadline,
                          struct error *err)
{
    Gateway__SlotRequest request = GATEWAY__SLOT_REQUEST__INIT;
    request.vm_id = (char *)vm_id;
    return rpc_call(node.gateway, method, &request, ret, deadline, err);
}

int network_acquire_slot(const char *vm_id, uint32_t *ret_number, struct error *err)
{
    AUTO_MESSAGE Gateway__Slot *slot = NULL;
    int result = ask_about_slot("AcquireSlot", vm_id, &slot, deadline_in(PEER_TIMEOUT_MS), err);
    if (result == 0)
        *ret_number = slot->number;
    return result;
}

int network_bind(const char *vm_id, const struct binding *binding, struct error *err)
{
    AUTO_MESSAGE Gateway__Names *names = NULL;
    if (binding->names.len > 0 &&
        !(names = gateway__names__unpack(NULL, binding->names.len, binding->names.data)))
        return error_reason(err, ERR_PRECONDITION, "snapshot_damaged",
                            "the snapshot's list of host names is malformed");
    Common__Network closed = COMMON__NETWORK__INIT;
    Gateway__BindRequest request = GATEWAY__BIND_REQUEST__INIT;
    request.vm_id = (char *)vm_id;
    request.sandbox_id = (char *)binding->sandbox_id;
    request.network = (Common__Network *)binding->network ?: &closed;
    request.names = names;

    bool shielded = coro_shield(true);
    int result = rpc_call(node.gateway, "Bind", &request, NULL, deadline_in(PEER_TIMEOUT_MS), err);
    coro_shield(shielded);
    return result < 0 ? error_wrap(err, "set the sandbox's network") : 0;
}

int network_read_names(const char *vm_id, struct buf *out, struct error *err)
{
    AUTO_MESSAGE Gateway__Names *names = NULL;
    int64_t deadline = deadline_in(READ_TIMEOUT_MS);
    int result;
    do
        result = ask_about_slot("ReadNames", vm_id, &names, deadline, err);
    while (result == ERR_UNAVAILABLE && clock_ms() < deadline && coro_sleep(RETRY_MS) == 0);
    if (result != 0)
        return result;
    size_t length = gateway__names__get_packed_size(names);
    buf_commit(out, gateway__names__pack(names, (uint8_t *)buf_reserve(out, length)));
    return 0;
}

Gateway__Traffic *network_read_traffic(const char *vm_id)
{
    struct error ignored;
    Gateway__Traffic *traffic = NULL;
    ask_about_slot("ReadTraffic", vm_id, &traffic, deadline_in(READ_TIMEOUT_MS), &ignored);
    return traffic;
}
