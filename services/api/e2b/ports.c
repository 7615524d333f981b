#include "e2b/call.h"

static int relay(UNUSED struct e2b_call *call, struct error *err)
{
    return error_set(err, ERR_UNSUPPORTED, "Spaceport does not support port hosts");
}

const struct e2b_route e2b_port_route = {
    .method = "*", .path = "/*", .name = "e2b_port", .handle = relay, .access = E2B_SELF};
