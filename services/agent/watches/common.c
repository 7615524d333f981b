#include "watches/common.h"

#include "account.h"
#include "defaults.h"

#include "base/buf.h"
#include "base/text.h"
#include "guest/frame.h"

#include <limits.h>
#include <string.h>

int watches_resolve(const char *user, ProtobufCBinaryData path, char **ret, struct error *err)
{
    if (path.len == 0 || path.len >= PATH_MAX || memchr(path.data, '\0', path.len))
        return error_set(err, ERR_INVALID, "a path has 1 to %d bytes, and no NUL", PATH_MAX - 1);

    AUTO_BUF struct buf whole = {0};
    if (path.data[0] != '/') {
        struct account account;
        if (account_find(defaults_user(user), &account, err) < 0)
            return err->code;
        buf_printf(&whole, "%s/", account.home);
        account_free(&account);
    }
    buf_append(&whole, path.data, path.len);

    struct buf clean = {0};
    for (char *rest = whole.data, *name; (name = strsep(&rest, "/"));)
        if (*name && !text_equal(name, "."))
            buf_printf(&clean, "/%s", name);
    if (clean.length == 0)
        buf_puts(&clean, "/");
    *ret = buf_take(&clean);
    return 0;
}

int watches_send(int fd, Guest__WatchReply *message, int64_t deadline, struct error *err)
{
    Guest__Reply reply = GUEST__REPLY__INIT;
    reply.result_case = GUEST__REPLY__RESULT_WATCH;
    reply.watch = message;
    return frame_write(fd, &reply, deadline, err);
}
