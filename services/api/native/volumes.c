#include "native/routes/volumes.h"

#include "core/operation.h"
#include "native/routes/files.h"
#include "native/volume_body.h"

#define VOLUMES_PER_PAGE 100

static int reply_operation(struct call *call, const char *id, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    return operation_get(call->org_id, id, &rows, err)
               ?: call_reply(call, render_operation(rows, 0));
}

int create_volume(struct call *call, struct error *err)
{
    struct volume_spec spec;
    if (body_volume(call->body, &spec, err) < 0)
        return ERR_INVALID;
    struct idempotency idempotency = call_idempotency(
        call,
        json_pack("[s?, s?, I, s?, s?, b, s]", spec.name, spec.type, (json_int_t)spec.size_mib,
                  spec.source_id, spec.snapshot_id, spec.last_durable, call->principal.project_id));
    struct actor actor = call_actor(call);
    char operation_id[UUID_SIZE];
    return volume_create(&actor, &spec, &idempotency, operation_id, err)
               ?: reply_operation(call, operation_id, err);
}

int delete_volume(struct call *call, struct error *err)
{
    struct idempotency idempotency = call_idempotency(call, json_pack("[s]", call->id));
    struct actor actor = call_actor(call);
    char operation_id[UUID_SIZE];
    return volume_delete(&actor, call->id, &idempotency, operation_id, err)
               ?: reply_operation(call, operation_id, err);
}

/* The contract knows one attachment, which is the first. */
static json_t *render_volume(json_t *volume)
{
    const json_t *stored = json_object_get(volume, "attachments");
    json_t *attachments = json_array();
    for (size_t i = 0; i < json_array_size(stored); i++) {
        const json_t *mount = json_array_get(stored, i);
        json_array_append_new(attachments,
                              json_pack("{s:o, s:s, s:s}", "sandbox_id",
                                        id_json(SANDBOX_PREFIX, json_get_text(mount, "sandbox_id")),
                                        "mount", json_get_text(mount, "mount"), "permissions",
                                        volume_permissions(mount)));
    }
    json_int_t size_mib = json_integer_value(json_object_get(volume, "size_mib"));
    json_t *rendered = json_copy(volume);
    json_object_update_new(
        rendered, json_pack("{s:n, s:n, s:n, s:I, s:b, s:b, s:o}", "sandbox_id", "mount",
                            "permissions", "size_gib", (size_mib + 1023) / 1024, "retained", true,
                            "delete_requested", false, "attachments", attachments));
    json_object_update(rendered, json_array_get(attachments, 0));
    return rendered;
}

int list_volumes(struct call *call, struct error *err)
{
    const struct url *url = http_url(call->exchange);
    struct volume_filter filter = {.name = url_param(url, "name")};
    struct range range = {id_or_null(url_param(url, "after")), VOLUMES_PER_PAGE};
    if (range.after && !uuid_is_valid(range.after))
        return error_set(err, ERR_INVALID, "`after` must be a volume's id");
    if (filter.name && !volume_name_is_valid(filter.name))
        return error_set(err, ERR_INVALID, "`name` is not one that a volume can have");
    AUTO_JSON json_t *found = NULL;
    if (volume_list(&call->principal, filter, range, &found, err) < 0)
        return error_failure(err->code);

    json_t *volumes = json_array();
    for (size_t i = 0; i < MIN(json_array_size(found), VOLUMES_PER_PAGE); i++)
        json_array_append_new(volumes, render_volume(json_array_get(found, i)));
    const char *last = json_get_text(json_array_get(found, VOLUMES_PER_PAGE - 1), "volume_id");
    return call_reply(call, json_pack("{s:o, s:s?}", "volumes", volumes, "next_after",
                                      json_array_size(found) > VOLUMES_PER_PAGE ? last : NULL));
}

int get_volume(struct call *call, struct error *err)
{
    AUTO_JSON json_t *found = NULL;
    if (volume_list(&call->principal, (struct volume_filter){.id = call->id}, (struct range){0},
                    &found, err) < 0)
        return error_failure(err->code);
    if (json_array_size(found) == 0)
        return error_set(err, ERR_NOT_FOUND, "no such volume");
    return call_reply(call, render_volume(json_array_get(found, 0)));
}

static int reply_snapshot(struct call *call, const char *id, struct error *err)
{
    AUTO_JSON json_t *found = NULL;
    if (volume_snapshot_list(&call->principal, (struct volume_filter){.id = id}, (struct range){0},
                             &found, err) < 0)
        return error_failure(err->code);
    if (json_array_size(found) == 0)
        return error_set(err, ERR_NOT_FOUND, "no such snapshot of a volume");
    return call_reply(call, json_incref(json_array_get(found, 0)));
}

int create_volume_snapshot(struct call *call, struct error *err)
{
    const char *label;
    if (body_volume_snapshot(call->body, &label, err) < 0)
        return ERR_INVALID;
    struct idempotency idempotency = call_idempotency(call, json_pack("[s, s?]", call->id, label));
    struct actor actor = call_actor(call);
    char id[UUID_SIZE];
    return volume_snapshot_create(&actor, call->id, label, &idempotency, id, err)
               ?: reply_snapshot(call, id, err);
}

int list_volume_snapshots(struct call *call, struct error *err)
{
    struct volume_filter filter = {.volume_id = url_param(http_url(call->exchange), "volume_id")};
    if (filter.volume_id && !uuid_is_valid(filter.volume_id))
        return error_set(err, ERR_INVALID, "`volume_id` must be a UUID");
    AUTO_PAGE struct page page;
    AUTO_JSON json_t *found = NULL;
    if (page_open(&page, call, "volume snapshots", uuid_is_valid, err) < 0 ||
        volume_snapshot_list(&call->principal, filter, page.range, &found, err) < 0)
        return error_failure(err->code);
    return page_reply_with(&page, call, found, "id");
}

int get_volume_snapshot(struct call *call, struct error *err)
{
    return reply_snapshot(call, call->id, err);
}

int delete_volume_snapshot(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    return volume_snapshot_delete(&actor, call->id, err) ?: call_reply(call, NULL);
}

/* The helper is no sandbox of the caller's, so no error may name it or its state. */
static int on_helper(struct call *call, bool writes, handler *handle, struct error *err)
{
    int r = volume_open_files(&call->principal, call->id, writes, call->sandbox_id, err);
    bool was_open = r == 0;
    r = r ?: handle(call, err);
    if (r < 0 && was_open &&
        (text_after(err->reason, REASON_STATE_PREFIX) || (r == ERR_NOT_FOUND && !*err->reason)))
        return error_set(err, ERR_UNAVAILABLE, "the volume was taken away meanwhile; try again");
    return r;
}

#define ON_HELPER(name, writes, handle)              \
    int name(struct call *call, struct error *err)   \
    {                                                \
        return on_helper(call, writes, handle, err); \
    }

ON_HELPER(stat_volume_file, false, stat_file)
ON_HELPER(list_volume_files, false, list_files)
ON_HELPER(read_volume_file, false, read_file)
ON_HELPER(download_volume_file, false, download_file)
ON_HELPER(download_volume_tar, false, download_tar)
ON_HELPER(write_volume_file, true, write_file)
ON_HELPER(write_volume_files, true, write_files)
ON_HELPER(make_volume_directory, true, make_directory)
ON_HELPER(remove_volume_file, true, remove_file)
ON_HELPER(rename_volume_file, true, rename_file)
ON_HELPER(upload_volume_file, true, upload_file)
ON_HELPER(upload_volume_tar, true, upload_tar)
