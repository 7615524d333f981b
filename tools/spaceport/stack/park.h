/* Parking: `down` suspends the sandboxes that run, and `up` wakes them again.
 *
 * The scheduler does the work. This queues it in PostgreSQL, which needs no API key and covers
 * every organization, and watches it there. Both calls need the secrets, and show their progress.
 */
#pragma once

#include "layout.h"

/* Stops the api, so that no new work arrives, suspends every sandbox that has a VM, and waits for
 * the uploads. It gives up on either after patience_s without progress. Unfinished uploads are only
 * a warning. A failure has been explained sandbox by sandbox; Ctrl-C gives ERR_CANCELED.
 *
 * Unless the stack goes down afterwards, call park_undo(). On success, *ret_stores_objects says
 * whether anything may be in the object store. */
int park_sandboxes(const struct stack *stack, int64_t patience_s, bool *ret_stores_objects,
                   struct error *err);

/* Lets the api run again. */
void park_admit_requests(const struct stack *stack);

/* That, and wakes what was parked. Sandboxes that do not wake stay suspended, and are named in a
 * warning. It stops waiting, without taking the signal, when SIGINT or SIGTERM is pending. */
void park_undo(const struct stack *stack);
