/* The way into a process: its stdin or terminal, and what each of its writers has delivered.
 * Nothing here yields. */
#pragma once

#include "child.h"

#include "guest/terminal.h"
#include "loop/loop.h"

#define CONSOLE_TALLIES_MAX 32

struct writer;

/* One writer's counts, which outlast its connections. */
struct tally {
    char *name;
    bool is_exclusive;
    uint64_t turn, input_bytes, signals;
    struct writer *writer; /* while it is connected */
    TAILQ_ENTRY(tally) link;
};

struct console {
    unsigned references;
    struct child child; /* its pid is 0 once it has been collected */
    Guest__Console settings;
    TAILQ_HEAD(, tally) tallies; /* the least recently used first */
    size_t tally_count;
    struct waitq writer_left;
};

/* Takes the child's input_fd and terminal_fd. `settings` may be NULL. */
struct console *console_new(struct child *child, const Guest__Console *settings);
struct console *console_hold(struct console *console);
/* Accepts NULL. */
void console_release(struct console *console);

bool console_is_terminal(const struct console *console);
bool console_is_closed(const struct console *console);

/* The writer's tally, or a new one in place of the oldest. NULL if all are connected. */
struct tally *console_tally(struct console *console, const char *name);

/* Returns how much the process had room for. Closes the input if the process has. */
size_t console_write(struct console *console, const void *data, size_t length);
void console_close(struct console *console);
/* Call it when the process has been collected. */
void console_end(struct console *console);
/* To the process's group. On a terminal, the signals that have keys go where the keys would. */
void console_signal(const struct console *console, int signal);
void console_resize(struct console *console, uint32_t columns, uint32_t rows);
