/* The packets between a service and its helper. Both ends are one build on one host. */
#pragma once

#include "privsep/privsep.h"

#include <sys/socket.h>

/* What a helper is started with. */
#define HELPER_SOCKET_FD 3
#define HELPER_LOCK_FD 4

struct wire_request {
    uint64_t type;
    _Alignas(8) uint8_t payload[PRIVSEP_PAYLOAD_MAX_BYTES];
};

/* A helper sends one unasked, to say whether it has started. */
struct wire_reply {
    struct error error; /* its code is 0 on success */
    _Alignas(8) uint8_t payload[PRIVSEP_PAYLOAD_MAX_BYTES];
};

union wire_descriptor {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};
