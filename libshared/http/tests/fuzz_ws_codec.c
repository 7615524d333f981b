/* The first byte chooses the end and the size of the pieces; the rest is what the peer sends. */
#include "base/text.h"
#include "http/ws_codec.h"

#include <assert.h>

#define MESSAGE_MAX_BYTES 200

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    struct ws_codec *codec = ws_codec_new(data[0] & 1, MESSAGE_MAX_BYTES);
    AUTO_BUF struct buf message = {0};
    struct error err;
    for (size_t at = 1, piece = data[0] / 2 + 1; at < size; at += piece) {
        ws_codec_feed(codec, data + at, MIN(piece, size - at));
        for (int type; (type = ws_codec_next(codec, &message, &err)) > 0;) {
            assert(message.length <= MESSAGE_MAX_BYTES);
            assert(type == WS_BINARY || text_is_utf8(buf_text(&message), message.length));
            ws_codec_add(codec, type, message.data, message.length);
        }
    }
    ws_codec_free(codec);
    return 0;
}
