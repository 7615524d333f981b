#include "e2b/mounts.h"

#include "core/volume.h"
#include "dialect/shape.h"
#include "guest/drives.h"

static int add_mount(const struct principal *principal, const json_t *item, json_t *mounts,
                     struct error *err)
{
    json_t *name, *given_path;
    if (shape_unpack(
            item,
            MEMBERS({"name", JSON_STRING, true, &name}, {"path", JSON_STRING, true, &given_path}),
            err) < 0)
        return ERR_INVALID;
    const char *text = json_string_value(name);
    if (!volume_name_is_valid(text) && !uuid_is_valid(text))
        return error_set(err, ERR_INVALID, "`name` is not that of a volume");
    AUTO_BUF struct buf path = {0};
    if (volume_clean_mount(json_string_value(given_path), &path, err) < 0)
        return error_set(err, ERR_INVALID, "`path` %s", err->message);

    char id[UUID_SIZE];
    int r = volume_find(principal, text, id, err);
    if (r < 0)
        return r == ERR_NOT_FOUND ? error_set(err, ERR_INVALID, "%s", err->message) : r;
    json_array_append_new(mounts, json_pack("{s:s, s:s, s:b}", "volume_id", id, "path",
                                            buf_text(&path), "read_only", false));
    return 0;
}

int e2b_mounts_resolve(const struct principal *principal, const json_t *given, json_t **ret,
                       struct error *err)
{
    size_t count = json_array_size(given);
    if (count > DRIVE_COUNT)
        return error_set(err, ERR_INVALID, "`volumeMounts` may have up to %d items", DRIVE_COUNT);
    AUTO_JSON json_t *mounts = count > 0 ? json_array() : NULL;
    for (size_t i = 0; i < count; i++)
        if (add_mount(principal, json_array_get(given, i), mounts, err) < 0)
            return error_wrap(err, "volumeMounts[%zu]", i);
    *ret = take(&mounts);
    return 0;
}

int e2b_mounts_render(const char *org_id, const char *mounts, json_t **ret, struct error *err)
{
    if (mounts)
        return volume_name_mounts(org_id, mounts, ret, err);
    *ret = json_array();
    return 0;
}
