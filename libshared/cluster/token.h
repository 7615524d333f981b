/* Join tokens, as protos/certificates.proto has them. The CA's key signs one, so that it can be
 * made before there is a cluster; only its uses are stored. Nothing here yields. */
#pragma once

#include "base/message.h"
#include "certificates.pb-c.h"
#include "rpc/keyset.h"

#define JOIN_TOKEN_MAX_BYTES KIB(64)

/* Appends a new token. `node` may be empty. */
int join_token_make(const struct keyset *ca, int64_t life_ms, bool reusable, const char *node,
                    struct buf *out, struct error *err);

/* The caller owns *ret. With a CA, its signature must be that of one of the CA's certificates; a
 * node has none, and believes what it was given. Its time is not checked. Fails with
 * ERR_UNAUTHORIZED and the reason "token_invalid". */
int join_token_read(const char *text, const struct keyset *ca, Certificates__Claims **ret,
                    struct error *err);

/* Appends the roots that it pins, in PEM. */
int join_token_roots(const Certificates__Claims *claims, struct buf *out, struct error *err);
