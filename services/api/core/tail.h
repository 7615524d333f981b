/* Follows a process that has no session: its output, or the receipts for input to it.
 *
 * It attaches again, with nothing lost or doubled, after a snapshot, a restart of the node or a
 * short sleep. Unlike a reader it gives up on a sandbox that stays asleep, since its client has no
 * other way to learn of that. Its sandbox does not count as idle meanwhile. */
#pragma once

#include "core/tap.h"

#define TAIL_SLEEP_MAX_MS 15000

struct tail;

/* The sandbox must have been running at this `history` a moment ago. What the request points to
 * must outlive the tail. Fails with ERR_LIMIT when too many streams are open. Does not yield. */
int tail_open(const struct tap_request *request, int64_t history, struct tail **ret,
              struct error *err);
/* Accepts a pointer to NULL. */
void tail_close(struct tail **tail);

#define AUTO_TAIL AUTO(tail_close)

/* Lets the process run on without this reader, until the next tail_next(), which may then meet a
 * gap. It must not be called during one. The latest event is no longer valid. */
void tail_let_go(struct tail *tail);

/* Returns 0 once the deadline has passed. Else it returns 1 and an event, valid until the next
 * call: `started` first and once, then output, gaps and `exited`; or NULL if the input has made
 * progress. Fails with the agent's error, as core_not_running() does, and with ERR_PRECONDITION
 * after a rollback. An error is final. */
int tail_next(struct tail *tail, const Guest__ProcessEvent **ret, int64_t deadline,
              struct error *err);
