/* Our own terminal, while a remote process has the use of it. */
#pragma once

#include "base/error.h"

/* False if none of the standard descriptors is a terminal that knows its size. */
bool tty_size(int *columns, int *rows);

/* Starts following the size and the screen's modes. With `raw` it also makes standard input raw, if
 * that is a terminal, and returns whether it did. From now on any signal that ends or stops this
 * program puts the terminal back first, but for KILL and STOP. */
bool tty_begin(bool raw);
/* Call it with all that is written to standard output. */
void tty_watch(const char *output, size_t length);
/* Puts the terminal back. Safe in a signal handler, twice, or without tty_begin(). */
void tty_restore(void);

/* Readable when the size may have changed, until tty_take_resize(). -1 before tty_begin(). */
int tty_resize_fd(void);
bool tty_take_resize(void);

/* print_notice(), on a line of its own even while the terminal is raw. */
void tty_notice(const char *text);
