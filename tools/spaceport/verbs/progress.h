/* Waiting for an operation, with a sign of life on stderr once it has taken a while. */
#pragma once

#include "client/client.h"

/* On a terminal both show one line, which is erased at the end. */
enum progress_mode {
    PROGRESS_TERMINAL, /* nothing elsewhere, since stderr may be a command's */
    PROGRESS_ALWAYS    /* elsewhere, a line for each new thing that the server reports */
};

/* As client_await(). `doing` and `what` are such as "suspending" and "dev". */
int progress_await(struct client *client, const json_t *accepted, enum progress_mode mode,
                   const char *doing, const char *what, struct error *err);
