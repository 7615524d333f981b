/* What the gateway may ask of its root helper. */
#pragma once

#include <stdint.h>

#define GATEWAY_HELPER "spaceport-gateway-helper"

enum gateway_request {
    REQUEST_MAKE_SLOT,    /* replaces whatever has that number */
    REQUEST_DESTROY_SLOT, /* a missing or half-made one is fine */
};

/* The payload of both. Neither has a reply. */
struct slot_request {
    uint32_t number;
};
