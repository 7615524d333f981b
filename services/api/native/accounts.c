/* Logins and API keys. */
#include "core/catalog.h"
#include "core/login.h"
#include "native/body.h"
#include "native/routes/tenancy.h"
#include "native/tenancy_body.h"

#include <string.h>

int log_in(struct call *call, struct error *err)
{
    const char *email, *password;
    char token[SECRET_SIZE];
    json_t *reply = NULL;
    struct actor actor = call_actor(call);
    int r = body_login(call->body, &email, &password, err);
    if (r == 0)
        r = login_open(&actor, email, password, token, &call->principal, err);
    if (r == 0)
        r = auth_describe(&call->principal, &reply, err);
    if (r < 0)
        return r;
    json_object_set_new(reply, "token", json_string(token));
    explicit_bzero(token, sizeof(token));
    return call_reply(call, reply);
}

int get_me(struct call *call, struct error *err)
{
    AUTO_JSON json_t *reply = NULL, *runtime = NULL;
    if (auth_describe(&call->principal, &reply, err) < 0 || catalog_runtime(&runtime, err) < 0)
        return error_failure(err->code);
    json_object_set(reply, "substrate", runtime);
    return call_reply(call, take(&reply));
}

int log_out(struct call *call, struct error *err)
{
    if (!call->principal.is_login)
        return error_set(err, ERR_INVALID, "an API key cannot log out: delete the key instead");
    struct actor actor = call_actor(call);
    return login_close(&actor, call->token, err) ?: call_reply(call, NULL);
}

int change_password(struct call *call, struct error *err)
{
    if (!call->principal.is_login)
        return error_set(err, ERR_FORBIDDEN, "an API key cannot change a password: log in");
    const char *current, *wanted;
    struct actor actor = call_actor(call);
    if (body_password_change(call->body, &current, &wanted, err) < 0 ||
        login_change_password(&actor, call->token, current, wanted, err) < 0)
        return error_failure(err->code);
    return call_reply(call, NULL);
}

int create_api_key(struct call *call, struct error *err)
{
    struct api_key_spec spec;
    char secret[SECRET_SIZE];
    json_t *key = NULL;
    struct actor actor = call_actor(call);
    if (body_api_key(call->body, &spec, err) < 0 ||
        api_key_create(&actor, &spec, secret, &key, err) < 0)
        return error_failure(err->code);
    json_t *reply = json_pack("{s:o, s:s}", "api_key", key, "secret", secret);
    explicit_bzero(secret, sizeof(secret));
    return call_reply(call, reply);
}

int list_api_keys(struct call *call, struct error *err)
{
    json_t *keys = NULL;
    int r = api_key_list(call->org_id, &keys, err);
    return r < 0 ? r : call_reply(call, keys);
}

int delete_api_key(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    int r = api_key_delete(&actor, call->id, err);
    return r < 0 ? r : call_reply(call, NULL);
}
