#include "host.h"

#include "base/fs.h"
#include "base/text.h"

#include <string.h>

#define SEPARATORS " ,\t\n"

char *host_read(const struct host *host, const char *path)
{
    struct error ignored;
    AUTO_BUF struct buf content = {0};
    if (fs_read(host->root_fd, path + 1, MIB(16), &content, &ignored) < 0)
        return xstrdup("");
    AUTO_FREE char *text = buf_take(&content);
    return xstrdup(text_trim(text));
}

bool host_has_word(const char *text, const char *word)
{
    while (*text) {
        size_t length = strcspn(text, SEPARATORS);
        if (length == strlen(word) && memcmp(text, word, length) == 0)
            return true;
        text += length;
        text += strspn(text, SEPARATORS);
    }
    return false;
}
