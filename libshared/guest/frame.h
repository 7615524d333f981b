/* Frames of the guest protocol (protos/guest.proto), on a non-blocking stream socket. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/message.h"

#include <sys/types.h>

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

/* For other transports. Neither yields. */

/* Appends the message as a frame. Fails as frame_write() does. */
int frame_pack(const void *message, struct buf *out, struct error *err);
/* Takes a frame from the start of some bytes. Returns its size, or 0 if it is not yet whole. */
ssize_t frame_parse(const void *data, size_t length, const ProtobufCMessageDescriptor *type,
                    void *ret, struct error *err);
