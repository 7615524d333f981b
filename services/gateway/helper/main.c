/* The gateway's root helper. All that it takes from the gateway is a slot's number, and a kind of
 * socket. */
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

static int open_socket(struct privsep_message *message, struct error *err)
{
    const struct socket_request *request = message->request;
    int fd = namespace_open_socket(request->number, request->kind, err);
    if (fd < 0)
        return fd;
    message->fd = fd;
    return 0;
}

int main(void)
{
    static const struct privsep_handler handlers[] = {
        [REQUEST_MAKE_SLOT] = {sizeof(struct slot_request), 0, make_slot},
        [REQUEST_DESTROY_SLOT] = {sizeof(struct slot_request), 0, destroy_slot},
        [REQUEST_OPEN_SOCKET] = {sizeof(struct socket_request), 0, open_socket},
    };
    return privsep_serve("gateway-helper", FOR_GATEWAY, init, handlers, ARRAY_LEN(handlers));
}
