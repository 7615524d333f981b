#include "e2b/asset_token.h"

int asset_token_check_caller(const struct e2b_call *call, struct error *err)
{
    if (*call->principal.key_id)
        return 0;
    return error_set(err, ERR_FORBIDDEN,
                     "tokens for volumes and uploads are given to API keys, not to logins");
}

int asset_token_make(const struct e2b_call *call, const char *kind, const char *subject,
                     char out[TOKEN_SIZE], struct error *err)
{
    if (asset_token_check_caller(call, err) < 0)
        return ERR_FORBIDDEN;
    AUTO_FREE char *purpose = xasprintf("%s %s", kind, subject);
    token_make(purpose, call->principal.key_id, out);
    return 0;
}

int asset_token_admit(struct e2b_call *call, const char *kind, const char *subject,
                      const char *token, struct error *err)
{
    AUTO_FREE char *purpose = xasprintf("%s %s", kind, subject);
    char key_id[UUID_SIZE];
    if (!token_read(purpose, token, key_id))
        return error_set(err, ERR_UNAUTHORIZED, "the token is missing, or is not for this %s",
                         kind);
    return e2b_authenticate_as(call, key_id, err);
}
