/* The secret in an outside store's reply. */
#pragma once

#include "base/buf.h"

/* `field` may be NULL. Fills an empty buffer, to be freed with secret_free(). Fails with
 * ERR_NOT_FOUND if the store has no usable value or withholds it, and with ERR_UNAVAILABLE if it
 * did not answer the question. An error quotes nothing that may be secret. */
int store_reply_read(const char *provider, long status, const struct buf *body, const char *field,
                     struct buf *ret, struct error *err);
