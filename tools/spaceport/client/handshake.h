/* The server's answer to a WebSocket handshake. */
#pragma once

#include "http/ws_codec.h"

#define HANDSHAKE_MAX_BYTES KIB(64)

struct handshake {
    long status;
    size_t head_length;
    size_t body_length; /* 0 unless it is announced */
    char accept[WS_ACCEPT_SIZE];
};

/* Takes all that has arrived. Returns 1 once that holds the head and its body, and 0 before. Fails
 * with ERR_PROTOCOL. */
int handshake_parse(const struct buf *input, struct handshake *ret, struct error *err);
