#include "say.h"

#include "base/fs.h"
#include "base/shell.h"
#include "base/text.h"
#include "settings/settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

void say(const char *format, ...)
{
    char line[8192];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    text_sanitize(line);
    (void)fprintf(stderr, "%s\n", line);
}

char *dir_option(const char *dir)
{
    struct buf out = {0};
    if (!text_equal(dir, settings.dir) || getenv("SPACE_DIR")) {
        buf_puts(&out, " --dir ");
        shell_quote(dir, &out);
    }
    return buf_take(&out);
}

int need_root(struct error *err)
{
    if (geteuid() == 0)
        return 0;
    /* sudo has a PATH of its own, which a checkout's programs are not on. */
    AUTO_FREE char *program = fs_beside_program("spaceport");
    return error_set(err, ERR_FORBIDDEN, "this needs root; use sudo, with the path %s", program);
}
