/* Following a remote process: its output to ours, our signals to it. */
#pragma once

#include "client/client.h"

enum follow_mode {
    FOLLOW_START,    /* only until it has started */
    FOLLOW_WATCH,    /* to its end, leaving it alone */
    FOLLOW_OWN,      /* to its end, forwarding signals; it is killed if the user leaves first */
    FOLLOW_TERMINAL, /* to its end; a signal makes us leave, and it is hung up */
};

/* `attach` is that of the reply which made the session, or NULL to ask for one. Returns the exit
 * code to pass on: the process's own, 126 or 127 if it could not start, or 141 if our output was
 * closed. Fails with ERR_CANCELED if a signal made it give up. */
int follow(struct client *client, const char *sandbox_id, const char *process_id,
           const json_t *attach, enum follow_mode mode, struct error *err);

/* Sends the signal to the process's group, or with 0 kills the process and all that it started. */
int follow_signal(struct client *client, const char *sandbox_id, const char *process_id, int number,
                  struct error *err);
