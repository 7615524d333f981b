/* The modes that a program has switched on in a terminal by its output, such as the alternate
 * screen, so that they can be undone when it ends without doing so. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SCREEN_RESET_MAX_BYTES 192

/* Zeroed has nothing to undo. */
struct screen {
    uint32_t changed;

    /* Within a sequence. */
    int state;
    unsigned number;
    uint32_t named;
};

/* Takes the output in pieces of any size. */
void screen_watch(struct screen *screen, const char *output, size_t length);
/* Writes what undoes the modes, and returns its length. Safe in a signal handler. */
size_t screen_reset(const struct screen *screen, char out[SCREEN_RESET_MAX_BYTES]);
