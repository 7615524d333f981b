/* Frames of the guest protocol (protos/guest.proto), on a non-blocking stream socket. */
#pragma once

#include "base/error.h"
#include "base/message.h"

/* Sends a message. Fails with ERR_TOO_LARGE above GUEST_FRAME_MAX_BYTES. Yields. */
int frame_write(int fd, const void *message, int64_t deadline, struct error *err);

/* Receives a message of the given type into *ret, a pointer to that type, which the caller owns.
 * Fails with ERR_CLOSED when the peer has closed, and with ERR_PROTOCOL for a frame that is too
 * long or malformed. Yields. */
int frame_read(int fd, const ProtobufCMessageDescriptor *type, void *ret, int64_t deadline,
               struct error *err);
/* The same, with a lower limit than GUEST_FRAME_MAX_BYTES. */
int frame_read_within(int fd, size_t max_bytes, const ProtobufCMessageDescriptor *type, void *ret,
                      int64_t deadline, struct error *err);
