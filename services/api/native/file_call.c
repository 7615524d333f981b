#include "native/file_call.h"

#include <string.h>

#define USER_MAX 256

int file_set_user(Guest__FileCall *file, const char *user, struct error *err)
{
    if (user && strlen(user) > USER_MAX)
        return error_set(err, ERR_INVALID, "`user` may have up to %d bytes", USER_MAX);
    file->user = (char *)(user ?: "");
    return 0;
}

int file_open(struct call *call, const char *user, Guest__FileCall *file, struct transfer **ret,
              struct error *err)
{
    return file_set_user(file, user, err)
               ?: transfer_open(call->org_id, call->sandbox_id, file, ret, err);
}
