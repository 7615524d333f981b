/* However messages arrive, what is sent on is well formed, and only masked bytes differ. */
#include "proxy/messages.h"

#include <assert.h>
#include <string.h>

#define SECRET "aba"

static int pass_frames(const struct needle *needle, const char *data, size_t size, size_t step,
                       struct buf *out)
{
    AUTO(mask_free) struct mask mask = {0};
    if (needle)
        mask_add(&mask, needle);
    struct websocket_frames frames = {0};
    struct error err;
    for (size_t at = 0; at < size; at += step)
        if (websocket_frames_feed(&frames, &mask, data + at, MIN(step, size - at), out, &err) < 0)
            return err.code;
    return frames.header_length == 0 && !frames.in_message;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    const char *text = (const char *)data + 1;
    size_t length = size - 1, step = 1 + data[0];
    struct needle *needle = needle_new(SECRET, strlen(SECRET));

    AUTO_BUF struct buf out = {0}, again = {0}, messages = {0};
    int result = pass_frames(needle, text, length, step, &out);
    assert(result == pass_frames(NULL, text, length, length, &again));
    if (result == 1)
        assert(pass_frames(NULL, out.data, out.length, out.length, &again) == 1);

    AUTO(mask_free) struct mask mask = {0};
    mask_add(&mask, needle);
    struct grpc_messages grpc = {0};
    for (size_t at = 0; at < length; at += step)
        grpc_messages_feed(&grpc, &mask, text + at, MIN(step, length - at), &messages);
    mask_flush(&mask, &messages);
    assert(messages.length == length);
    for (size_t i = 0; i < length; i++)
        assert(messages.data[i] == text[i] || messages.data[i] == '*');
    needle_free(needle);
    return 0;
}
