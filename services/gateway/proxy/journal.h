/* The uses of leased secrets, on their way to the audit log. Each is written to a file before its
 * request leaves. A file is closed before it is sent, as one batch whose id is the file's name, and
 * is removed once the broker has it. So each use gets one row, whenever either process is killed.
 */
#pragma once

#include "broker.pb-c.h"
#include "rpc/rpc.h"

/* Borrows the directory, and sends what an earlier process left there. */
void journal_start(struct rpc_channel *broker, int dir_fd);
/* Makes one last attempt to deliver. Yields. */
void journal_stop(void);

/* False if the journal is full or cannot be written. Does not yield. */
bool journal_add(const Broker__UseReport *report);
/* Whether uses come faster than the broker records them. */
bool journal_is_behind(void);
