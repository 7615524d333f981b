#include "base.h"
#include "gateway.pb-c.h"
#include "lease.h"
#include "methods.h"
#include "node.h"
#include "pool.h"
#include "runtime.h"
#include "sandbox.h"
#include "service/service.h"
#include "store.pb-c.h"
#include "sweep.h"
#include "trust.h"

/* So that a slow request, such as removing a jail, does not hold up every command. */
#define HELPER_LANES 3

static int prepare(struct error *err)
{
    node.state_fd = service_own_dir(settings.vm_state_dir, 0700, err);
    if (node.state_fd < 0)
        return error_wrap(err, "SPACE_VM_STATE_DIR");
    host_inspect(&node.host);
    uuid_generate(node.boot_id);
    AUTO_FREE char *lock_path = xasprintf("%s/vm-manager.lock", settings.pool_dir);
    return privsep_start("spaceport-vm-manager-helper", HELPER_LANES, lock_path, &node.helper, err);
}

static int serve(struct error *err)
{
    sweep_start();
    struct rpc_server *server = NULL;
    int result = rpc_server_start(settings.vm_manager_address, &node__vm_manager__descriptor,
                                  vm_manager_methods, &server, err);
    /* Sandboxes that were adopted are served meanwhile. */
    if (result == 0) {
        lease_start();
        result = runtime_choose(err);
    }
    if (result == 0)
        service_wait();
    lease_stop();
    rpc_server_stop(server);
    pool_stop();
    sweep_stop();
    return result;
}

static int run(struct error *err)
{
    node.store = rpc_channel_open(settings.store_address, &store__store__descriptor);
    node.gateway = rpc_channel_open(settings.gateway_address, &gateway__gateway__descriptor);
    trust_start();
    int result = node_load_id(err) ?: lease_load(err) ?: sandboxes_load(err) ?: serve(err);
    sandboxes_unload();
    base_shutdown();
    trust_stop();
    lease_close();
    rpc_channel_close(node.store);
    rpc_channel_close(node.gateway);
    privsep_stop(node.helper);
    return result;
}

int main(int argc, char **argv)
{
    static const struct service service = {
        .name = "vm-manager",
        .summary =
            "Runs the VMs of one node: base snapshots, warm pools, and the link to each guest.",
        .settings = FOR_VM_MANAGER,
        .prepare = prepare,
        .run = run,
    };
    return service_main(&service, argc, argv);
}
