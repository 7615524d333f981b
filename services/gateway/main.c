/* The gateway: serves protos/gateway.proto. */
#include "bindings.h"
#include "pins.h"
#include "proxy/journal.h"
#include "proxy/proxy.h"
#include "slots.h"
#include "upstream.h"

#include "broker.pb-c.h"
#include "gateway.pb-c.h"
#include "rpc/rpc.h"
#include "service/service.h"

static int notes_fd = -1;
static struct slots *slots;
static struct platform *platform;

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
    return bindings_release(request->vm_id, err);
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

static int bind_slot(UNUSED struct rpc_exchange *exchange, const void *message, struct error *err)
{
    return bindings_bind(message, err);
}

static int read_names(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Gateway__SlotRequest *request = message;
    const struct binding *binding = NULL;
    int result = bindings_find(request->vm_id, &binding, err);
    if (!binding)
        return result;

    Gateway__Names reply = GATEWAY__NAMES__INIT;
    reply.n_names = names_count(binding->names);
    AUTO_FREE Gateway__Name *names = xcalloc(reply.n_names + 1, sizeof(*names));
    AUTO_FREE Gateway__Name **pointers = xcalloc(reply.n_names + 1, sizeof(Gateway__Name *));
    for (size_t i = 0; i < reply.n_names; i++) {
        gateway__name__init(&names[i]);
        names[i].name = (char *)names_at(binding->names, i, &names[i].address);
        pointers[i] = &names[i];
    }
    reply.names = pointers;
    return rpc_reply(exchange, &reply);
}

static int read_traffic(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Gateway__SlotRequest *request = message;
    const struct binding *binding = NULL;
    int result = bindings_find(request->vm_id, &binding, err);
    return binding ? rpc_reply(exchange, &binding->traffic) : result;
}

static const struct rpc_method methods[] = {
    {.name = "AcquireSlot", .handle = acquire_slot},
    {.name = "ReleaseSlot", .handle = release_slot},
    {.name = "ListSlots", .handle = list_slots},
    {.name = "Bind", .handle = bind_slot},
    {.name = "ReadNames", .handle = read_names},
    {.name = "ReadTraffic", .handle = read_traffic},
    {0},
};

static int prepare(struct error *err)
{
    if (upstream_check(err) < 0 || resolver_load(err) < 0 || platform_load(&platform, err) < 0 ||
        proxy_load(err) < 0)
        return err->code;
    notes_fd = service_own_dir(settings.gateway_state_dir, 0750, err);
    if (notes_fd < 0)
        return error_wrap(err, "SPACE_GATEWAY_STATE_DIR");
    return pins_start(err);
}

static int serve(struct error *err)
{
    if (slots_start(notes_fd, (size_t)settings.spare_slots, &slots, err) < 0)
        return err->code;

    struct rpc_channel *broker =
        rpc_channel_open(*settings.broker_gateway_address ? settings.broker_gateway_address
                                                          : settings.broker_address,
                         &broker__broker__descriptor);
    events_start(broker);
    journal_start(broker, notes_fd);
    proxy_start(broker);
    bindings_start(slots, notes_fd, platform);

    struct rpc_server *server = NULL;
    int result = rpc_server_start(settings.gateway_address, &gateway__gateway__descriptor, methods,
                                  &server, err);
    if (result == 0)
        service_wait();
    rpc_server_stop(server);
    bindings_stop();
    proxy_stop();
    journal_stop();
    events_stop();
    rpc_channel_close(broker);
    slots_stop(take(&slots));
    return result;
}

static int run(struct error *err)
{
    int result = serve(err);
    pins_stop();
    close_fd(&notes_fd);
    platform_free(take(&platform));
    resolver_unload();
    return result;
}

int main(int argc, char **argv)
{
    static const struct service gateway = {
        .name = "gateway",
        .summary = "Keeps the network slots of one node, and enforces what each may reach.",
        .settings = FOR_GATEWAY,
        .prepare = prepare,
        .run = run,
    };
    return service_main(&gateway, argc, argv);
}
