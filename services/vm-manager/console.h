/* The end of what a VMM and its guest's console have printed. Nothing more is kept, however much a
 * guest prints, and only a few lines of it are ever logged. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define CONSOLE_TAIL_BYTES 8192

/* Zeroed is empty. */
struct console {
    size_t length;
    char tail[CONSOLE_TAIL_BYTES + 1];
};

void console_append(struct console *console, const char *bytes, size_t length);

/* Writes the line that best tells why the VM has ended, made safe to show; it may be empty.
 * Returns whether it is a kernel panic's. A guest can print what it likes, so this is a hint. */
bool console_explain(const struct console *console, char *out, size_t size);

/* Writes the lines of a kernel's first oops that say what went wrong and where, made safe to show.
 * Empty if there is none. */
void console_trace(const struct console *console, char *out, size_t size);
