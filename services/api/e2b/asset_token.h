/* Tokens that open one volume's content, or one upload. Each acts for the API key that asked for
 * it, and so ends with that key, and counts against its organization's rate. */
#pragma once

#include "core/token.h"
#include "e2b/call.h"

#define VOLUME_TOKEN_KIND "volume"
#define UPLOAD_TOKEN_KIND "upload"

/* `kind` and `subject` say what it opens. Fails with ERR_FORBIDDEN for a login. Does not yield. */
int asset_token_make(const struct e2b_call *call, const char *kind, const char *subject,
                     char out[TOKEN_SIZE], struct error *err);
/* Only that check. */
int asset_token_check_caller(const struct e2b_call *call, struct error *err);
/* Makes the key the call's principal, or fails with ERR_UNAUTHORIZED. `token` may be NULL. */
int asset_token_admit(struct e2b_call *call, const char *kind, const char *subject,
                      const char *token, struct error *err);
