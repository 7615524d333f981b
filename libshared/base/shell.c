#include "base/shell.h"

#include "base/text.h"

void shell_quote(const char *text, struct buf *out)
{
    if (text_is_made_of(text, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-+/:@", SIZE_MAX)) {
        buf_puts(out, text);
        return;
    }
    buf_puts(out, "'");
    for (; *text; text++) {
        if (*text == '\'')
            buf_puts(out, "'\\''");
        else
            buf_append(out, text, 1);
    }
    buf_puts(out, "'");
}

void shell_export(const char *name, const char *value, struct buf *out)
{
    buf_printf(out, "export %s=", name);
    shell_quote(value, out);
}
