#include "client/handshake.h"

#include "base/text.h"

#include <string.h>

static int malformed(struct error *err)
{
    return error_set(err, ERR_PROTOCOL, "the answer to the WebSocket handshake is malformed");
}

int handshake_parse(const struct buf *input, struct handshake *ret, struct error *err)
{
    const char *text = buf_text(input);
    const char *end = memmem(text, MIN(input->length, HANDSHAKE_MAX_BYTES), "\r\n\r\n", 4);
    if (!end)
        return input->length < HANDSHAKE_MAX_BYTES ? 0 : malformed(err);

    struct handshake handshake = {.head_length = (size_t)(end - text) + 4};
    AUTO_FREE char *head = xstrndup(text, (size_t)(end - text));
    char *lines = head, *words = strsep(&lines, "\n");
    uint64_t status, length = 0;
    if (!text_after(strsep(&words, " "), "HTTP/1.") ||
        !text_to_u64(strsep(&words, " \r") ?: "", 999, &status))
        return malformed(err);
    while (lines) {
        char *value = strsep(&lines, "\n");
        const char *name = strsep(&value, ":");
        if (value && strcasecmp(name, "sec-websocket-accept") == 0 &&
            !text_copy(handshake.accept, sizeof(handshake.accept), text_trim(value)))
            return malformed(err);
        if (value && status != 101 && strcasecmp(name, "content-length") == 0 &&
            !text_to_u64(text_trim(value), HANDSHAKE_MAX_BYTES, &length))
            return malformed(err);
    }
    if (input->length < handshake.head_length + length)
        return 0;
    handshake.status = (long)status;
    handshake.body_length = length;
    *ret = handshake;
    return 1;
}
