/* Hides secrets in what an origin sends back. Every byte of every occurrence becomes '*', so
 * lengths never change. It takes time in proportion to the input, whatever the secret, and does no
 * I/O. */
#pragma once

#include "base/buf.h"

#define NEEDLE_MAX UINT16_MAX

/* One text to look for. */
struct needle;

/* Copies 1 to NEEDLE_MAX bytes. */
struct needle *needle_new(const char *text, size_t length);
/* Wipes it. Accepts NULL. */
void needle_free(struct needle *needle);

/* The search through one stream. Zeroed, it hides nothing. */
struct mask {
    struct search *searches;
    size_t count;
    /* The stream's last bytes, if they could be the start of a secret. */
    struct buf held;
};

/* Before any input. The needle must outlive the mask. */
void mask_add(struct mask *mask, const struct needle *needle);
void mask_free(struct mask *mask);

/* Takes the stream's next bytes, and appends those that can be passed on. */
void mask_feed(struct mask *mask, const char *data, size_t length, struct buf *out);
/* Appends what is held, at the end of a stream. Another may then begin. */
void mask_flush(struct mask *mask, struct buf *out);

/* Masks a text that is complete, in place, apart from any stream. */
void mask_whole(const struct mask *mask, char *data, size_t length);
