/* simulated-nodes: many nodes in one process. Its standard input is a JSON array of them (node.h),
 * and it takes vm-manager's settings. */
#include "cluster.pb-c.h"
#include "node.h"
#include "service/service.h"

#include <stdio.h>

static json_t *specs;

static int prepare(struct error *err)
{
    json_error_t why;
    specs = json_loadf(stdin, 0, &why);
    return specs ? 0 : error_set(err, ERR_INVALID, "standard input: %s", why.text);
}

static int run(struct error *err)
{
    struct rpc_channel *scheduler =
        rpc_channel_open(settings.scheduler_address, &cluster__cluster__descriptor);
    int result = 0;
    for (size_t i = 0; i < json_array_size(specs) && result == 0; i++)
        result = node_start(json_array_get(specs, i), scheduler, err);
    if (result == 0)
        service_wait();
    nodes_stop();
    rpc_channel_close(scheduler);
    json_decref(take(&specs));
    return result;
}

int main(int argc, char **argv)
{
    static const struct service service = {
        .name = "vm-manager",
        .summary = "Simulates the nodes that its standard input describes.",
        .settings = FOR_VM_MANAGER,
        .prepare = prepare,
        .run = run,
    };
    return service_main(&service, argc, argv);
}
