/* What serves TCP in a build that has no proxy/CMakeLists.txt: every connection is closed. */
#include "proxy/proxy.h"

int proxy_load(UNUSED struct error *err)
{
    return 0;
}

void proxy_start(UNUSED struct rpc_channel *broker)
{
}

void proxy_stop(void)
{
}

void proxy_serve(UNUSED struct flow *flow)
{
}
