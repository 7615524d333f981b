/* What the handlers for files share. */
#pragma once

#include "base/text.h"
#include "dialect/file_body.h"
#include "native/call.h"

/* Sets the call's user, which may be NULL. */
int file_set_user(Guest__FileCall *file, const char *user, struct error *err);
/* Opens a transfer as `user`, which may be NULL. */
int file_open(struct call *call, const char *user, Guest__FileCall *file, struct transfer **ret,
              struct error *err);
/* Passes a handler's result on, with a missing path told as the contract has it. */
static inline int file_result(int result, struct error *err)
{
    if (result == ERR_NOT_FOUND && text_equal(err->reason, REASON_NO_SUCH_PATH))
        text_copy(err->reason, sizeof(err->reason), REASON_NO_PATH);
    return result;
}
