/* What the gateway may ask of its root helper. */
#pragma once

#include <stdint.h>

#define GATEWAY_HELPER "spaceport-gateway-helper"

enum gateway_request {
    REQUEST_MAKE_SLOT,    /* replaces whatever has that number */
    REQUEST_DESTROY_SLOT, /* a missing or half-made one is fine */
    REQUEST_OPEN_SOCKET,  /* replies with the descriptor */
};

/* To make or destroy a slot. */
struct slot_request {
    uint32_t number;
};

/* All are non-blocking, and can send only to the guest's eth0. */
enum slot_socket {
    SLOT_SOCKET_TCP, /* listens for every destination; getsockname() tells which */
    SLOT_SOCKET_UDP, /* receives for every destination, with IP_ORIGDSTADDR */
    SLOT_SOCKET_RAW, /* sends whole IP packets, so that replies can come from any address */
    SLOT_SOCKET_KINDS,
};

struct socket_request {
    uint32_t number;
    uint32_t kind;
};
