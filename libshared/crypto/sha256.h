/* SHA-256, as 64 lowercase hex digits. Any thread may use it. */
#pragma once

#include "base/id.h"

void sha256_hex(const void *data, size_t length, char out[DIGEST_SIZE]);

struct sha256;

struct sha256 *sha256_new(void);
void sha256_update(struct sha256 *hash, const void *data, size_t length);
/* Only sha256_free() may follow. */
void sha256_finish(struct sha256 *hash, char out[DIGEST_SIZE]);
/* Accepts NULL. */
void sha256_free(struct sha256 *hash);
