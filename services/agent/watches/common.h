/* What watches and change tracking share. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* A call's path as a root for tree.h, without "." or repeated slashes. The caller frees *ret. */
int watches_resolve(const char *user, ProtobufCBinaryData path, char **ret, struct error *err);

/* Yields. */
int watches_send(int fd, Guest__WatchReply *message, int64_t deadline, struct error *err);
