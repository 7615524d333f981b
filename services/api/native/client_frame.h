/* The text frames that a client sends on /attach. Nothing here yields. */
#pragma once

#include "base/buf.h"
#include "base/id.h"

/* Room for a MiB of input. */
#define FRAME_MAX_BYTES (KIB(1400))

enum frame_type {
    FRAME_ATTACH,
    FRAME_INPUT,
    FRAME_SIGNAL,
    FRAME_CLOSE_STDIN,
    FRAME_HEARTBEAT,
    FRAME_RESIZE,
    FRAME_CLOSE,
};

struct frame {
    enum frame_type type;
    int64_t seq;
    char token[DIGEST_SIZE]; /* without its prefix; empty if it is malformed */
    struct buf data;
    int signal;
    uint32_t columns, rows; /* 0 if out of range */
};

/* Fails with ERR_INVALID. Otherwise the caller frees ret->data. */
int frame_from_text(const char *text, size_t length, struct frame *ret, struct error *err);
