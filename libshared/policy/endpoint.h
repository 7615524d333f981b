/* Addresses as this machine's sockets see them. */
#pragma once

#include "policy/host.h"

#include <netinet/in.h>

struct endpoint {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    socklen_t length;
};

struct endpoint endpoint_of(const struct ip *ip, uint16_t port);

/* Whatever a policy says, such an address is never dialled. Sends nothing, and any thread may call
 * it. */
bool ip_is_the_nodes_own(const struct ip *ip);
