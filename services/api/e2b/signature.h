/* Signed URLs, which stand in for a sandbox's access token. */
#pragma once

#include "core/token.h"
#include "http/url.h"

/* Whether the query's `signature` is that of its `path`, `username` and `signature_expiration`, for
 * this operation ("read" or "write") and token. Does not yield. */
bool signature_matches(const struct url *query, const char *operation, const char *token);

/* Checks the signature and its expiry. If `sandbox_id` is empty this finds the sandbox whose token
 * made it, among a bounded number and at a bounded rate for each peer and for all. Fails with
 * ERR_UNAUTHORIZED, or with ERR_LIMIT above those rates. */
int signature_check(const struct url *query, const char *operation, const char *peer,
                    char sandbox_id[UUID_SIZE], struct error *err);
