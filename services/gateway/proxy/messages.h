/* Masking for streams of messages. A mask holds back bytes that could be the start of a secret, and
 * a client that waits for a whole message would wait for ever. These know where messages end. They
 * do no I/O, and zeroed is ready for use. */
#pragma once

#include "proxy/mask.h"

#define GRPC_PREFIX_BYTES 5
#define WEBSOCKET_HEADER_MAX 10
#define WEBSOCKET_CONTROL_MAX 125

struct grpc_messages {
    size_t prefix_length;
    uint32_t left;
};

/* As mask_feed(). */
void grpc_messages_feed(struct grpc_messages *messages, struct mask *mask, const char *data,
                        size_t length, struct buf *out);

/* A server's side of a WebSocket that has no extensions. */
struct websocket_frames {
    uint8_t header[WEBSOCKET_HEADER_MAX];
    size_t header_length;
    uint64_t left;  /* of the frame's payload */
    uint8_t opcode; /* for the next fragment that is written */
    bool in_message;
    char control[WEBSOCKET_CONTROL_MAX];
    size_t control_length;
};

/* Appends the frames with their payloads masked, across fragments too. A message that came in
 * fragments may leave in others. Fails with ERR_PROTOCOL. */
int websocket_frames_feed(struct websocket_frames *frames, struct mask *mask, const char *data,
                          size_t length, struct buf *out, struct error *err);
