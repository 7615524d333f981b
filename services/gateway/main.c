/* The gateway: serves protos/gateway.proto. */
#include "pins.h"
#include "slots.h"

#include "gateway.pb-c.h"
#include "rpc/rpc.h"
#include "service/service.h"

static int notes_fd = -1;
static struct slots *slots;

static int acquire_slot(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Gateway__SlotRequest *request = message;
    int number = slots_acquire(slots, request->vm_id, err);
    if (number < 0)
        return number;

    Gateway__Slot reply = GATEWAY__SLOT__INIT;
    reply.vm_id = request->vm_id;
    reply.number = (uint32_t)number;
    return rpc_reply(exchange, &reply);
}

static int release_slot(UNUSED struct rpc_exchange *exchange, const void *message,
                        struct error *err)
{
    const Gateway__SlotRequest *request = message;
    return slots_release(slots, request->vm_id, err);
}

static void add_to_list(const char *vm_id, uint32_t number, void *arg)
{
    Gateway__SlotList *list = arg;
    Gateway__Slot *slot = xmalloc(sizeof(*slot));
    gateway__slot__init(slot);
    slot->vm_id = xstrdup(vm_id);
    slot->number = number;
    list->slots[list->n_slots++] = slot;
}

static int list_slots(struct rpc_exchange *exchange, UNUSED const void *message,
                      UNUSED struct error *err)
{
    AUTO_MESSAGE Gateway__SlotList *list = xmalloc(sizeof(*list));
    gateway__slot_list__init(list);
    list->slots = xcalloc(slots_held_count(slots) + 1, sizeof(Gateway__Slot *));
    slots_each_held(slots, add_to_list, list);
    return rpc_reply(exchange, list);
}

static const struct rpc_method methods[] = {
    {.name = "AcquireSlot", .handle = acquire_slot},
    {.name = "ReleaseSlot", .handle = release_slot},
    {.name = "ListSlots", .handle = list_slots},
    {0},
};

static int prepare(struct error *err)
{
    notes_fd = service_own_dir(settings.gateway_state_dir, 0750, err);
    if (notes_fd < 0)
        return error_wrap(err, "SPACE_GATEWAY_STATE_DIR");
    return pins_start(err);
}

static int serve(struct error *err)
{
    if (slots_start(notes_fd, (size_t)settings.spare_slots, &slots, err) < 0)
        return err->code;

    struct rpc_server *server = NULL;
    int result = rpc_server_start(settings.gateway_address, &gateway__gateway__descriptor, methods,
                                  &server, err);
    if (result == 0)
        service_wait();
    rpc_server_stop(server);
    slots_stop(take(&slots));
    return result;
}

static int run(struct error *err)
{
    int result = serve(err);
    pins_stop();
    close_fd(&notes_fd);
    return result;
}

int main(int argc, char **argv)
{
    static const struct service gateway = {
        .name = "gateway",
        .summary = "Keeps the network slots of one node.",
        .settings = FOR_GATEWAY,
        .prepare = prepare,
        .run = run,
    };
    return service_main(&gateway, argc, argv);
}
