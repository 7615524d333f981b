/* Managing preview links. Their visitors come to preview_site.c. */
#include "dialect/proxy_head.h"
#include "native/port_body.h"
#include "native/preview_site.h"
#include "native/routes/ports.h"
#include "settings/settings.h"

#define PREVIEW_PREFIX "pv_"

/* `token` may be NULL. */
static json_t *render_preview(struct preview preview, const char *token)
{
    AUTO_FREE char *origin = preview_link_origin(preview_site_base(), preview.label);
    AUTO_JSON json_t *secret =
        token && !preview.is_public ? json_sprintf(PREVIEW_TOKEN_PREFIX "%s", token) : NULL;
    json_t *url = preview.is_public ? json_sprintf("%s/", origin) : NULL;
    if (secret)
        url = json_sprintf("%s/?" PREVIEW_TOKEN_PARAMETER "=%s", origin, json_string_value(secret));
    return json_pack("{s:o, s:o, s:i, s:s, s:s, s:s, s:o?, s:O?, s:s?, s:b, s:s, s:s, s:s?}", "id",
                     id_json(PREVIEW_PREFIX, preview.id), "sandbox_id",
                     id_json(SANDBOX_PREFIX, preview.sandbox_id), "port", preview.port, "state",
                     preview.state, "visibility", preview.is_public ? "public" : "private",
                     "origin", origin, "url", url, "token", secret, "host_header",
                     preview.host_header, "wake", preview.wakes, "created_at", preview.created_at,
                     "expires_at", preview.expires_at, "revoked_at", preview.revoked_at);
}

int create_preview(struct call *call, struct error *err)
{
    struct preview_spec spec;
    if (body_preview(call->body, &spec, err) < 0)
        return ERR_INVALID;
    if (spec.is_public && !settings.preview_public)
        return error_set(err, ERR_FORBIDDEN, "the operator has turned public preview links off");
    struct idempotency idempotency =
        call_idempotency(call, json_pack("[i, I, b, b, s?]", spec.port, (json_int_t)spec.lifetime_s,
                                         spec.is_public, spec.wakes, spec.host_header));
    char token[SECRET_SIZE];
    AUTO_ROWS PGresult *rows = NULL;
    struct actor actor = call_actor(call);
    int r = preview_create(&actor, call->sandbox_id, &spec, &idempotency, token, &rows, err);
    return r < 0 ? r : call_reply(call, render_preview(preview_at(rows, 0), token));
}

int list_previews(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    AUTO_ROWS PGresult *rows = NULL;
    if (page_open(&page, call, "previews", uuid_is_valid, err) < 0 ||
        preview_list(call->org_id, call->sandbox_id, page.range, &rows, err) < 0)
        return error_failure(err->code);
    for (int i = 0; i < PQntuples(rows) && !page.more; i++)
        page_add(&page, preview_at(rows, i).id, render_preview(preview_at(rows, i), NULL));
    return page_reply(&page, call);
}

int get_preview(struct call *call, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = preview_get(call->org_id, call->sandbox_id, call->id, &rows, err);
    return r < 0 ? r : call_reply(call, render_preview(preview_at(rows, 0), NULL));
}

int revoke_preview(struct call *call, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    struct actor actor = call_actor(call);
    int r = preview_revoke(&actor, call->sandbox_id, call->id, &rows, err);
    return r < 0 ? r : call_reply(call, render_preview(preview_at(rows, 0), NULL));
}
