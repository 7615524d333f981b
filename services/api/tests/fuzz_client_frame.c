#include "guest/terminal.h"
#include "native/client_frame.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct frame frame;
    struct error err;
    if (frame_from_text((const char *)data, size, &frame, &err) < 0)
        return 0;
    assert(frame.data.length < size && (!*frame.token || digest_is_valid(frame.token)));
    assert(frame.type != FRAME_SIGNAL || (frame.signal >= 1 && frame.signal <= SIGNAL_NUMBER_MAX));
    assert(MAX(frame.columns, frame.rows) <= TERMINAL_SIDE_MAX);
    buf_free(&frame.data);
    return 0;
}
