#include "e2b/envd/names.h"

#include "base/text.h"
#include "core/transfer.h"
#include "crypto/base64.h"

#include <string.h>

int envd_user_parse(const char *header, char out[ENVD_USER_SIZE], struct error *err)
{
    *out = '\0';
    /* Clients pass on the headers that they were given for the control plane. */
    if (!header || strncasecmp(header, "basic ", strlen("basic ")) != 0)
        return 0;
    const char *encoded = header + strlen("basic ");
    encoded += strspn(encoded, " ");
    AUTO_BUF struct buf pair = {0};
    bool is_sound = base64_decode(&pair, encoded, strlen(encoded));
    size_t length = strcspn(buf_text(&pair), ":");
    if (!is_sound || buf_text(&pair)[length] != ':' || length >= ENVD_USER_SIZE)
        return error_set(err, ERR_UNAUTHORIZED,
                         "Authorization must be Basic, with a user's name of up to %d bytes",
                         ENVD_USER_SIZE - 1);
    text_copy(out, length + 1, pair.data);
    return 0;
}

int envd_path_parse(const char *path, const char *field, char **ret, struct error *err)
{
    path = path ?: "";
    if (strlen(path) > FILE_PATH_MAX)
        return error_set(err, ERR_INVALID, "`%s` is over %d bytes", field, FILE_PATH_MAX);
    const char *rest = text_after(path, "~");
    if (rest && (!*rest || *rest == '/')) {
        rest += strspn(rest, "/");
        path = *rest ? rest : ".";
    }
    *ret = (char *)path;
    return 0;
}

char *envd_path_clean(const char *home, const char *path)
{
    AUTO_FREE char *whole = xasprintf("%s/%s", *path == '/' ? "" : home, path);
    struct buf clean = {0};
    for (char *rest = whole, *name; (name = strsep(&rest, "/"));) {
        if (text_equal(name, "..")) {
            while (clean.length > 0 && clean.data[--clean.length] != '/')
                continue;
        } else if (*name && !text_equal(name, ".")) {
            buf_printf(&clean, "/%s", name);
        }
    }
    buf_puts(&clean, clean.length == 0 ? "/" : "");
    clean.data[clean.length] = '\0';
    return buf_take(&clean);
}

const char *envd_path_name(const char *path)
{
    return path[1] ? strrchr(path, '/') + 1 : path;
}

static int rank(char byte)
{
    return byte == '/' ? 1 : (unsigned char)byte * 2;
}

int envd_path_compare(const char *a, const char *b)
{
    while (*a && *a == *b)
        a++, b++;
    return rank(*a) - rank(*b);
}
