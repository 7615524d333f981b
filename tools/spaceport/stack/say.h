/* What the stack's verbs tell their user. */
#pragma once

#include "base/error.h"

/* Fails unless we are root. */
int need_root(struct error *err);

/* A line of progress or a warning, on standard error. Control characters are replaced. */
void say(const char *format, ...) PRINTF_LIKE(1);

/* " --dir DIR" for a command that a message suggests, or "" for SPACE_DIR. The caller frees it. */
char *dir_option(const char *dir);
