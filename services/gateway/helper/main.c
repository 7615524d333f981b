/* The gateway's root helper. All that it takes from the gateway is a slot's number. */
#include "helper/namespace.h"
#include "requests.h"

#include "base/mem.h"
#include "privsep/privsep.h"
#include "settings/settings.h"

static int init(struct error *err)
{
    return namespace_enter_dir(settings.slot_dir, err);
}

static int make_slot(struct privsep_message *message, struct error *err)
{
    const struct slot_request *request = message->request;
    return namespace_make(request->number, (uid_t)settings.vm_uid_base, err);
}

static int destroy_slot(struct privsep_message *message, struct error *err)
{
    const struct slot_request *request = message->request;
    return namespace_destroy(request->number, err);
}

int main(void)
{
    static const struct privsep_handler handlers[] = {
        [REQUEST_MAKE_SLOT] = {sizeof(struct slot_request), 0, make_slot},
        [REQUEST_DESTROY_SLOT] = {sizeof(struct slot_request), 0, destroy_slot},
    };
    return privsep_serve("gateway-helper", FOR_GATEWAY, init, handlers, ARRAY_LEN(handlers));
}
