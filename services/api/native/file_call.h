/* What the handlers for files share. */
#pragma once

#include "base/text.h"
#include "core/transfer.h"
#include "native/call.h"

/* Sets the call's verb, and its arguments: file_verb(call, STAT, stat, &arguments). */
#define file_verb(call, VERB, member, arguments) \
    ((call)->verb_case = GUEST__FILE_CALL__VERB_##VERB, (call)->member = (arguments))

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

/* Responds with the bytes of the entry that was received last. A failure cuts that short. */
void file_send(struct call *call, int status, struct transfer *transfer,
               const Guest__FileEntry *entry);

/* For a body that is bytes as they are. */
int file_check_encoding(const struct call *call, struct error *err);
/* http_read() with patience, and errors for the client. It is a tar_source and a blob_source. */
ssize_t file_read_body(void *exchange, struct buf *out, struct error *err);
