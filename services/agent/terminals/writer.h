/* One connection that writes to a process. Coroutines of its own read the host's frames and feed
 * the process. The caller's sends the receipts, and is canceled when the connection ends or another
 * takes its place. */
#pragma once

#include "terminals/console.h"

#include "base/buf.h"

/* Waits a moment for an exclusive writer that may be leaving. Yields. */
int writer_await_turn(struct console *console, const Guest__TerminalCall *call, struct error *err);
/* `news` is woken when a receipt is due. Fails with ERR_CONFLICT or ERR_LIMIT. Does not yield. */
int writer_start(int fd, struct console *console, const Guest__TerminalCall *call,
                 struct waitq *news, struct writer **ret, struct error *err);
/* Appends a TerminalReply if one is due, or if there is progress and it has company. Returns when
 * to ask again. Does not yield. */
int64_t writer_add_receipt(struct writer *writer, struct buf *frames, bool has_company);
/* From now on nothing is delivered, and `news` is left alone. Does not yield. */
void writer_stop(struct writer *writer);
/* After writer_stop(). With `lingers` it first ends the connection's sending side and waits for the
 * host to close, since closing with unread input would destroy what is unsent. Yields. */
void writer_free(struct writer *writer, bool lingers);

/* For the console. */
void writer_note_closed(struct writer *writer);
