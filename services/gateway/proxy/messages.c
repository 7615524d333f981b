#include "proxy/messages.h"

#include <string.h>

#define FINAL 0x80
#define RESERVED 0x70
#define CONTROL 0x08
#define OPCODE 0x0f
#define MASKED 0x80
#define LENGTH_16 126
#define LENGTH_64 127

void grpc_messages_feed(struct grpc_messages *messages, struct mask *mask, const char *data,
                        size_t length, struct buf *out)
{
    for (size_t at = 0, size; at < length; at += size) {
        if (messages->prefix_length < GRPC_PREFIX_BYTES) {
            size = 1;
            /* The first byte, a flag, is shifted out. */
            messages->left = (messages->left & 0xffffff) << 8 | (uint8_t)data[at];
            messages->prefix_length++;
        } else {
            size = MIN(length - at, messages->left);
            messages->left -= (uint32_t)size;
        }
        mask_feed(mask, data + at, size, out);
        if (messages->prefix_length == GRPC_PREFIX_BYTES && messages->left == 0) {
            mask_flush(mask, out);
            messages->prefix_length = 0;
        }
    }
}

static size_t header_size(const struct websocket_frames *frames)
{
    if (frames->header_length < 2)
        return 2;
    return frames->header[1] == LENGTH_64 ? 10 : frames->header[1] == LENGTH_16 ? 4 : 2;
}

static void write_header(uint8_t first, uint64_t length, struct buf *out)
{
    size_t extra = length < LENGTH_16 ? 0 : length <= UINT16_MAX ? 2 : 8;
    uint8_t header[WEBSOCKET_HEADER_MAX] = {first, extra == 0   ? (uint8_t)length
                                                   : extra == 2 ? LENGTH_16
                                                                : LENGTH_64};
    for (size_t i = 0; i < extra; i++)
        header[1 + extra - i] = (uint8_t)(length >> (8 * i));
    buf_append(out, header, 2 + extra);
}

static int begin_frame(struct websocket_frames *frames, const struct mask *mask, struct buf *out,
                       struct error *err)
{
    uint8_t first = frames->header[0];
    frames->left = frames->header_length == 2 ? frames->header[1] : 0;
    for (size_t i = 2; i < frames->header_length; i++)
        frames->left = (frames->left & (UINT64_MAX >> 8)) << 8 | frames->header[i];
    bool is_misplaced = first & CONTROL ? !(first & FINAL) || frames->left > WEBSOCKET_CONTROL_MAX
                                        : frames->in_message != ((first & OPCODE) == 0);
    if ((first & RESERVED) || (frames->header[1] & MASKED) || frames->left > INT64_MAX / 2 ||
        is_misplaced)
        return error_set(err, ERR_PROTOCOL, "the origin sent a malformed WebSocket frame");
    if (first & CONTROL)
        return 0;
    if (!frames->in_message)
        frames->opcode = first & OPCODE;
    frames->in_message = !(first & FINAL);
    /* The last frame also carries what is held from the others. */
    if (first & FINAL)
        write_header(FINAL | frames->opcode, mask->held.length + frames->left, out);
    return 0;
}

static void pass_payload(struct websocket_frames *frames, struct mask *mask, const char *data,
                         size_t length, struct buf *out)
{
    frames->left -= length;
    if (frames->header[0] & CONTROL) {
        memcpy(frames->control + frames->control_length, data, length);
        frames->control_length += length;
    } else if (frames->header[0] & FINAL) {
        mask_feed(mask, data, length, out);
    } else {
        AUTO_BUF struct buf piece = {0};
        mask_feed(mask, data, length, &piece);
        write_header(frames->opcode, piece.length, out);
        buf_append(out, buf_text(&piece), piece.length);
        frames->opcode = 0;
    }
}

static void end_frame(struct websocket_frames *frames, struct mask *mask, struct buf *out)
{
    if (frames->header[0] & CONTROL) {
        mask_whole(mask, frames->control, frames->control_length);
        write_header(frames->header[0], frames->control_length, out);
        buf_append(out, frames->control, frames->control_length);
    } else if (frames->header[0] & FINAL) {
        mask_flush(mask, out);
    }
    frames->header_length = frames->control_length = 0;
}

int websocket_frames_feed(struct websocket_frames *frames, struct mask *mask, const char *data,
                          size_t length, struct buf *out, struct error *err)
{
    for (size_t at = 0; at < length;) {
        if (frames->header_length < header_size(frames)) {
            frames->header[frames->header_length++] = (uint8_t)data[at++];
            if (frames->header_length < header_size(frames))
                continue;
            if (begin_frame(frames, mask, out, err) < 0)
                return ERR_PROTOCOL;
        } else {
            size_t size = MIN(length - at, frames->left);
            pass_payload(frames, mask, data + at, size, out);
            at += size;
        }
        if (frames->left == 0)
            end_frame(frames, mask, out);
    }
    return 0;
}
