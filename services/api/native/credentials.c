#include "native/routes/credentials.h"

#include "native/credential_body.h"

static int create(struct call *call,
                  int (*parse)(json_t *body, struct credential_body *ret, struct error *err),
                  struct error *err)
{
    AUTO(credential_body_free) struct credential_body parsed = {0};
    struct actor actor = call_actor(call);
    json_t *made = NULL;
    if (parse(call->body, &parsed, err) < 0 ||
        credential_create(&actor, &parsed.spec, &made, err) < 0)
        return error_failure(err->code);
    return call_reply(call, made);
}

int create_credential(struct call *call, struct error *err)
{
    return create(call, credential_body_parse, err);
}

int create_credential_reference(struct call *call, struct error *err)
{
    return create(call, reference_body_parse, err);
}

int list_credentials(struct call *call, struct error *err)
{
    const struct url *url = http_url(call->exchange);
    struct credential_filter filter = {.name = url_param(url, "name"),
                                       .state = url_param(url, "state")};
    if (filter.name && !credential_name_is_valid(filter.name))
        return error_set(err, ERR_INVALID, "`name` is not one that a secret can have");
    if (filter.state && !text_equal(filter.state, "active") && !text_equal(filter.state, "lost") &&
        !text_equal(filter.state, "expired") && !text_equal(filter.state, "revoked"))
        return error_set(err, ERR_INVALID, "`state` must be active, expired, revoked or lost");

    AUTO_PAGE struct page page;
    AUTO_JSON json_t *items = NULL;
    if (page_open(&page, call, "credentials", uuid_is_valid, err) < 0 ||
        credential_list(&call->principal, filter, page.range, &items, err) < 0)
        return error_failure(err->code);
    return page_reply_with(&page, call, items, "credential_reference_id");
}

int get_credential(struct call *call, struct error *err)
{
    AUTO_JSON json_t *items = NULL;
    if (credential_list(&call->principal, (struct credential_filter){.id = call->id},
                        (struct range){0}, &items, err) < 0)
        return error_failure(err->code);
    if (json_array_size(items) == 0)
        return error_set(err, ERR_NOT_FOUND, "no such secret");
    return call_reply(call, json_incref(json_array_get(items, 0)));
}

int rotate_credential(struct call *call, struct error *err)
{
    struct rotation rotation;
    struct actor actor = call_actor(call);
    json_t *rotated = NULL;
    if (rotation_body_parse(call->body, &rotation, err) < 0 ||
        credential_rotate(&actor, call->id, &rotation, &rotated, err) < 0)
        return error_failure(err->code);
    return call_reply(call, rotated);
}

int revoke_credential(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    return credential_revoke(&actor, call->id, false, err) ?: call_reply(call, NULL);
}

int delete_credential_reference(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    return credential_revoke(&actor, call->id, true, err) ?: call_reply(call, NULL);
}
