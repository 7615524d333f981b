/* Signals, for the verbs that stand in for a remote process.
 *
 * A caught signal waits in a pipe and interrupts a blocked write. INT, TERM, HUP and QUIT ask to
 * end: the first is for the remote process, the second tells the verb to give up on it, and the
 * third ends this program on the spot. */
#pragma once

#include "client/client.h"

/* Starts catching. While a signal waits, the client's own waits are canceled. A signal that was
 * ignored at start, as under nohup, stays ignored. */
int signals_catch(struct client *client, struct error *err);

/* Readable while a signal waits; -1 before signals_catch(). */
int signals_fd(void);

/* The oldest signal that waits, or 0. */
int signals_next(void);

/* The latest signal that was caught, or 0. */
int signals_last(void);

/* Whether the user has asked twice to end. */
bool signals_insist(void);
