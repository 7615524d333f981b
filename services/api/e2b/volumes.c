#include "e2b/routes/volumes.h"

#include "core/volume.h"
#include "dialect/shape.h"
#include "e2b/asset_token.h"
#include "settings/settings.h"

#define VOLUMES_PER_QUERY 1000

/* One with no name goes by its id. */
static json_t *render_volume(const char *id, const char *name)
{
    return json_pack("{s:s, s:s}", "volumeID", id, "name", name ?: id);
}

static int reply_with_token(struct e2b_call *call, const char *id, const char *name,
                            struct error *err)
{
    char token[TOKEN_SIZE];
    if (asset_token_make(call, VOLUME_TOKEN_KIND, id, token, err) < 0)
        return error_failure(err->code);
    json_t *rendered = render_volume(id, name);
    json_object_set_new(rendered, "token", json_string(token));
    return e2b_reply(call, rendered);
}

int e2b_create_volume(struct e2b_call *call, struct error *err)
{
    json_t *name;
    if (shape_unpack(call->body, MEMBERS({"name", JSON_STRING, true, &name}), err) < 0 ||
        asset_token_check_caller(call, err) < 0)
        return error_failure(err->code);
    struct volume_spec spec = {
        .name = json_string_value(name),
        .size_mib = MIN(settings.e2b_volume_gib, settings.max_volume_gib) * 1024,
    };
    if (!volume_name_is_valid(spec.name))
        return error_set(err, ERR_INVALID, "`name` must have " VOLUME_NAME_FORM);
    struct actor actor = e2b_actor(call);
    struct idempotency idempotency = e2b_idempotency();
    char operation_id[UUID_SIZE], id[UUID_SIZE];
    return volume_create(&actor, &spec, &idempotency, operation_id, err)
               ?: volume_find(&call->principal, spec.name, id, err)
               ?: reply_with_token(call, id, spec.name, err);
}

int e2b_list_volumes(struct e2b_call *call, struct error *err)
{
    AUTO_JSON json_t *rendered = json_array();
    struct range range = {.limit = VOLUMES_PER_QUERY};
    for (bool has_more = true; has_more;) {
        AUTO_JSON json_t *volumes = NULL;
        if (volume_list(&call->principal, (struct volume_filter){0}, range, &volumes, err) < 0)
            return error_failure(err->code);
        for (size_t i = 0; i < json_array_size(volumes); i++) {
            const json_t *volume = json_array_get(volumes, i);
            json_t *item =
                render_volume(json_get_text(volume, "volume_id"), json_get_text(volume, "name"));
            json_array_append_new(rendered, item);
            range.after = json_get_text(item, "volumeID");
        }
        has_more = json_array_size(volumes) > VOLUMES_PER_QUERY;
    }
    return e2b_reply(call, take(&rendered));
}

static int no_such_volume(struct error *err)
{
    return error_set(err, ERR_NOT_FOUND, "no such volume");
}

int e2b_get_volume(struct e2b_call *call, struct error *err)
{
    const char *id = call->segments[0];
    AUTO_JSON json_t *volumes = NULL;
    if (uuid_is_valid(id) && volume_list(&call->principal, (struct volume_filter){.id = id},
                                         (struct range){.limit = 1}, &volumes, err) < 0)
        return error_failure(err->code);
    const json_t *volume = json_array_get(volumes, 0);
    return volume ? reply_with_token(call, id, json_get_text(volume, "name"), err)
                  : no_such_volume(err);
}

int e2b_delete_volume(struct e2b_call *call, struct error *err)
{
    const char *id = call->segments[0];
    if (!uuid_is_valid(id))
        return no_such_volume(err);
    struct actor actor = e2b_actor(call);
    struct idempotency idempotency = e2b_idempotency();
    char operation_id[UUID_SIZE];
    return volume_await_leavers(&call->principal, id, err)
               ?: volume_delete(&actor, id, &idempotency, operation_id, err) ?: e2b_reply(call, NULL);
}
