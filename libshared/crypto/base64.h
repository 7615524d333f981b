/* Base64 (RFC 4648). Results are appended to *out, which a failure leaves as it was. */
#pragma once

#include "base/buf.h"

/* The standard alphabet, padded. Decoding refuses anything else, white space included. */
void base64_encode(struct buf *out, const void *data, size_t length);
bool base64_decode(struct buf *out, const char *text, size_t length);

/* The URL alphabet, without padding. */
void base64url_encode(struct buf *out, const void *data, size_t length);
bool base64url_decode(struct buf *out, const char *text, size_t length);
