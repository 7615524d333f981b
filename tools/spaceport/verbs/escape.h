/* Escapes among typed keys, as in ssh: at the start of a line, "~." disconnects, "~d" detaches, and
 * "~~" is one tilde. */
#pragma once

#include "base/buf.h"

enum escape_request {
    ESCAPE_NONE,
    ESCAPE_DISCONNECT,
    ESCAPE_DETACH,
};

/* Zeroed is at the start of a line. */
struct escape {
    bool may_detach;
    bool is_mid_line, holds_tilde;
};

/* Appends the keys that are for the process. Those after a request are dropped. */
enum escape_request escape_filter(struct escape *escape, const char *keys, size_t length,
                                  struct buf *out);
