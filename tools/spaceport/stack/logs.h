/* DIR/logs. Units append to their own files, so they log on while the supervisor is away, and
 * never wait for it. The supervisor moves a full log's contents to NAME.log.1. */
#pragma once

#include "base/buf.h"
#include "layout.h"

#include <sys/types.h>

#define LOG_MAX_BYTES ((off_t)MIB(8))

/* Opens DIR/logs, whose descriptor the others take. */
int logs_open_dir(const struct stack *stack, struct error *err);
/* Returns a descriptor for appending. */
int logs_open(int logs_fd, const char *name, struct error *err);
off_t logs_size(int logs_fd, const char *name);
/* Does nothing to a log that is not full. */
int logs_rotate(int logs_fd, const char *name, struct error *err);
/* Appends the last few lines after `offset`, indented and safe for a terminal. */
void logs_tail(int logs_fd, const char *name, off_t offset, struct buf *out);
