/* The store's small files: a line with a version number, then a payload. */
#pragma once

#include "base/buf.h"
#include "base/message.h"

/* Checks a version number in decimal, with any white space around it. Fails with ERR_UNSUPPORTED
 * if it is above `known`, and with ERR_INTERNAL if it is no version. */
int record_check_version(const char *text, size_t length, unsigned known, struct error *err);

/* Records that hold a protobuf message. `ret` is the address of a pointer to the message's type,
 * and the caller owns the message. Writing is durable. */
int record_write(int dir_fd, const char *path, const void *message, struct error *err);
/* Makes a new record on btrfs, which is durable only from the next commit. */
int record_add(int dir_fd, const char *path, const void *message, struct error *err);
int record_read(int dir_fd, const char *path, const ProtobufCMessageDescriptor *type, void *ret,
                struct error *err);
int record_parse(const char *data, size_t length, const ProtobufCMessageDescriptor *type, void *ret,
                 struct error *err);
