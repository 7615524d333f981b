/* What an agent sends on a channel. */
#include "base/text.h"
#include "guest/failure.h"
#include "guest/frame.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (;;) {
        struct error err;
        AUTO_MESSAGE Guest__Reply *reply = NULL;
        ssize_t taken = frame_parse(data, size, &guest__reply__descriptor, &reply, &err);
        if (taken <= 0)
            return 0;
        assert((size_t)taken <= size);
        if (reply->result_case == GUEST__REPLY__RESULT_ERROR) {
            int code = guest_failure(reply->error, &err);
            assert(!error_is_transient(code) && code != ERR_UNAUTHORIZED && code != ERR_STALE);
            assert(text_is_utf8(err.message, strlen(err.message)) && !strchr(err.message, '\033'));
        }
        data += taken;
        size -= taken;
    }
}
