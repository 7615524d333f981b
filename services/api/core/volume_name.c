#include "core/volume_name.h"

#include "base/id.h"
#include "base/text.h"

#include <string.h>

#define NAME_MAX_BYTES 128

bool volume_name_is_valid(const char *name)
{
    return text_is_made_of(name, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-", NAME_MAX_BYTES) &&
           !strchr(".-", *name) && !uuid_is_valid(name);
}

static bool is_at_or_below(const char *path, const char *directory)
{
    const char *rest = text_after(path, directory);
    return rest && (!*rest || *rest == '/');
}

int volume_clean_mount(const char *given, struct buf *out, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(given);
    text_sanitize(copy);
    if (*given != '/' || strlen(given) > VOLUME_MOUNT_MAX_BYTES || !text_equal(copy, given))
        return error_set(err, ERR_INVALID,
                         "must be an absolute path of up to %d bytes, without control characters",
                         VOLUME_MOUNT_MAX_BYTES);
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        if (text_equal(part, ".") || text_equal(part, ".."))
            return error_set(err, ERR_INVALID, "may have no . or .. in it");
        if (*part)
            buf_printf(out, "/%s", part);
    }
    const char *path = buf_text(out);
    if (!*path || text_equal(path, "/run") || is_at_or_below(path, "/run/spaceport") ||
        is_at_or_below(path, "/proc") || is_at_or_below(path, "/sys") ||
        is_at_or_below(path, "/dev"))
        return error_set(err, ERR_INVALID,
                         "may not be / or /run, nor in /proc, /sys, /dev or /run/spaceport");
    return 0;
}
