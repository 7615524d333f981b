#include "native/volume_body.h"

#include "base/text.h"
#include "dialect/shape.h"
#include "guest/drives.h"
#include "settings/settings.h"

#define MOUNTS_FIELD REASON_FIELD("volume_mounts")

static int check_name(const char *name, const char *reason, struct error *err)
{
    if (!name || volume_name_is_valid(name))
        return 0;
    return error_reason(err, ERR_INVALID, reason, "`%s` must have " VOLUME_NAME_FORM,
                        text_after(reason, REASON_FIELD("")));
}

static int check_id(const char *id, const char *reason, struct error *err)
{
    if (!id || uuid_is_valid(id))
        return 0;
    return error_reason(err, ERR_INVALID, reason, "`%s` must be a UUID",
                        text_after(reason, REASON_FIELD("")));
}

int body_volume(json_t *body, struct volume_spec *ret, struct error *err)
{
    json_t *name = NULL, *type = NULL, *gib = NULL, *mib = NULL, *source = NULL, *snapshot = NULL;
    json_t *last_durable = NULL;
    if (shape_unpack(body,
                     MEMBERS({"name", JSON_STRING, false, &name},
                             {"type", JSON_STRING, false, &type},
                             {"size_gib", JSON_INTEGER, false, &gib},
                             {"size_mib", JSON_INTEGER, false, &mib},
                             {"source_volume_id", JSON_STRING, false, &source},
                             {"snapshot_id", JSON_STRING, false, &snapshot},
                             {"last_durable", JSON_TRUE, false, &last_durable}),
                     err) < 0 ||
        shape_check_range(gib, REASON_FIELD("size_gib"), 1, settings.max_volume_gib, err) < 0 ||
        shape_check_range(mib, REASON_FIELD("size_mib"), VOLUME_MIN_MIB,
                          settings.max_volume_gib * 1024, err) < 0)
        return ERR_INVALID;
    struct volume_spec spec = {
        .name = json_string_value(name),
        .type = json_string_value(type),
        .size_mib = gib ? json_integer_value(gib) * 1024 : json_integer_value(mib),
        .source_id = json_string_value(source),
        .snapshot_id = json_string_value(snapshot),
        .last_durable = json_is_true(last_durable),
    };
    if (check_name(spec.name, REASON_FIELD("name"), err) < 0 ||
        check_id(spec.source_id, REASON_FIELD("source_volume_id"), err) < 0 ||
        check_id(spec.snapshot_id, REASON_FIELD("snapshot_id"), err) < 0)
        return ERR_INVALID;
    if (type && !text_equal(spec.type, "block") && !text_equal(spec.type, "ebs"))
        return error_reason(err, ERR_INVALID, REASON_FIELD("type"),
                            "`type` must be \"block\" or \"ebs\", which are the same");
    if (!!gib + !!mib + !!source + !!snapshot != 1)
        return error_reason(err, ERR_INVALID, REASON_FIELD("size_gib"),
                            "give one of `size_gib`, `size_mib`, `source_volume_id` and "
                            "`snapshot_id`: a copy has the size of its original");
    if (spec.last_durable && !source)
        return error_reason(err, ERR_INVALID, REASON_FIELD("last_durable"),
                            "`last_durable` needs `source_volume_id`");
    *ret = spec;
    return 0;
}

int body_volume_snapshot(json_t *body, const char **ret_label, struct error *err)
{
    json_t *label = NULL;
    if (shape_unpack(body, MEMBERS({"label", JSON_STRING, false, &label}), err) < 0 ||
        check_name(json_string_value(label), REASON_FIELD("label"), err) < 0)
        return ERR_INVALID;
    *ret_label = json_string_value(label);
    return 0;
}

static int add_mount(json_t *mounts, const json_t *item, struct error *err)
{
    json_t *id = NULL, *mount = NULL, *permissions = NULL;
    AUTO_BUF struct buf path = {0};
    if (shape_unpack(item,
                     MEMBERS({"volume_id", JSON_STRING, false, &id},
                             {"mount", JSON_STRING, false, &mount},
                             {"permissions", JSON_STRING, false, &permissions}),
                     err) < 0)
        return ERR_INVALID;
    if (!id || !uuid_is_valid(json_string_value(id)))
        return error_reason(err, ERR_INVALID, MOUNTS_FIELD, "`volume_id` must be a UUID");
    bool read_only = text_equal(json_string_value(permissions) ?: "", "read_only");
    if (permissions && !read_only && !text_equal(json_string_value(permissions), "read_write"))
        return error_reason(err, ERR_INVALID, MOUNTS_FIELD,
                            "`permissions` must be \"read_write\" or \"read_only\"");
    if (volume_clean_mount(json_string_value(mount) ?: "", &path, err) < 0)
        return error_reason(err, ERR_INVALID, MOUNTS_FIELD, "`mount` %s", err->message);
    json_array_append_new(mounts, json_pack("{s:O, s:s, s:b}", "volume_id", id, "path",
                                            buf_text(&path), "read_only", read_only));
    return 0;
}

int body_volume_mounts(const json_t *list, json_t **ret, struct error *err)
{
    size_t count = json_array_size(list);
    if (count > DRIVE_COUNT)
        return error_reason(err, ERR_INVALID, MOUNTS_FIELD,
                            "`volume_mounts` may have up to %d items", DRIVE_COUNT);
    AUTO_JSON json_t *mounts = count > 0 ? json_array() : NULL;
    for (size_t i = 0; i < count; i++)
        if (add_mount(mounts, json_array_get(list, i), err) < 0)
            return error_wrap(err, "volume_mounts[%zu]", i);
    *ret = take(&mounts);
    return 0;
}

const char *volume_permissions(const json_t *mount)
{
    return json_is_true(json_object_get(mount, "read_only")) ? "read_only" : "read_write";
}

json_t *volume_mount_render(const json_t *mount)
{
    return json_pack("{s:O, s:O, s:s}", "volume_id", json_object_get(mount, "volume_id"), "mount",
                     json_object_get(mount, "path"), "permissions", volume_permissions(mount));
}
