#include "verbs/escape.h"

enum escape_request escape_filter(struct escape *escape, const char *keys, size_t length,
                                  struct buf *out)
{
    for (const char *key = keys; key < keys + length; key++) {
        bool follows_tilde = escape->holds_tilde;
        escape->holds_tilde = !escape->is_mid_line && *key == '~';
        escape->is_mid_line = *key != '\r' && *key != '\n';
        if (follows_tilde && *key == '.')
            return ESCAPE_DISCONNECT;
        if (follows_tilde && *key == 'd' && escape->may_detach)
            return ESCAPE_DETACH;
        if (follows_tilde && *key != '~')
            buf_puts(out, "~");
        if (!escape->holds_tilde)
            buf_append(out, key, 1);
    }
    return ESCAPE_NONE;
}
