#include "native/template_body.h"

#include "core/template.h"
#include "dialect/shape.h"
#include "native/body.h"
#include "settings/settings.h"

#define SLOTS_MAX 1000
#define RETAIN_MAX 16
#define DISK_MAX_MIB 131072

#define NAME_RULE "1 to 255 letters, digits, `.`, `_` and `-`"

int body_description(const json_t *body, const char **description, struct error *err)
{
    const char *text = json_get_text(body, "description");
    if (text && *text && !is_printable(text, TEMPLATE_DESCRIPTION_MAX))
        return error_reason(err, ERR_INVALID, REASON_FIELD("description"),
                            "`description` has at most %d bytes, and no control character",
                            TEMPLATE_DESCRIPTION_MAX);
    *description = text && *text ? text : NULL;
    return 0;
}

int body_new_template(json_t *body, const char **name, json_t **defaults, struct error *err)
{
    json_t *value = NULL;
    if (shape_unpack(body, MEMBERS({"name", JSON_STRING, true, &value}), err) < 0)
        return ERR_INVALID;
    *name = json_string_value(value);
    if (!template_name_is_valid(*name))
        return error_reason(err, ERR_INVALID, REASON_FIELD("name"), "`name` has " NAME_RULE);
    AUTO_JSON json_t *rest = json_copy(body);
    json_object_del(rest, "name");
    return body_template_defaults(rest, defaults, err);
}

int body_tag_source(json_t *body, const char **source, struct error *err)
{
    json_t *value = NULL;
    if (shape_unpack_strictly(body, MEMBERS({"source", JSON_STRING, true, &value}), err) < 0)
        return ERR_INVALID;
    *source = json_string_value(value);
    if (!template_reference_is_valid(*source))
        return error_reason(err, ERR_INVALID, REASON_FIELD("source"),
                            "`source` must be name, name:tag or name@sha256:<12 to 64 hex digits>");
    return 0;
}

int body_tag(json_t *body, const char **tag, struct error *err)
{
    json_t *value = NULL;
    if (shape_unpack_strictly(body, MEMBERS({"tag", JSON_STRING, true, &value}), err) < 0)
        return ERR_INVALID;
    *tag = json_string_value(value);
    if (!template_tag_is_valid(*tag))
        return error_reason(err, ERR_INVALID, REASON_FIELD("tag"),
                            "`tag` has 1 to 128 letters, digits, `.`, `_` and `-`, and begins with "
                            "neither `.` nor `-`");
    return 0;
}

/* Leaves *ret alone if the member is absent. */
static int read_number(const json_t *value, const char *reason, int64_t min, int64_t max,
                       int64_t *ret, struct error *err)
{
    if (!json_is_integer(value))
        return 0;
    *ret = json_integer_value(value);
    return shape_check_range(value, reason, min, max, err);
}

#define NUMBER(key, min, max, ret) \
    read_number(json_object_get(body, key), REASON_FIELD(key), min, max, ret, err)

#define COMMON_MEMBERS                                                                \
    {"template_name", JSON_STRING, true, NULL}, {"org_id", JSON_STRING, false, NULL}, \
        {"vcpu", JSON_INTEGER, true, NULL}, {"memory_mib", JSON_INTEGER, true, NULL}, \
        {"refill_per_tick", JSON_INTEGER, false, NULL},                               \
        {"max_warming_slots", JSON_INTEGER, false, NULL},                             \
    {                                                                                 \
        "enabled", JSON_TRUE, false, NULL                                             \
    }

static int read_common(const json_t *body, struct pool_spec *spec, struct error *err)
{
    *spec = (struct pool_spec){.template_name = json_get_text(body, "template_name"),
                               .org_id = json_get_text(body, "org_id"),
                               .refill_per_tick = 5,
                               .max_warming = 10,
                               .enabled = !json_is_false(json_object_get(body, "enabled"))};
    if (!template_name_is_valid(spec->template_name))
        return error_reason(err, ERR_INVALID, REASON_FIELD("template_name"),
                            "`template_name` has " NAME_RULE);
    if (spec->org_id && !uuid_is_valid(spec->org_id))
        return error_reason(err, ERR_INVALID, REASON_FIELD("org_id"), "`org_id` must be a UUID");
    return NUMBER("vcpu", 1, settings.max_vcpus, &spec->vcpus)
               ?: NUMBER("memory_mib", 128, settings.max_memory_mib, &spec->memory_mib)
               ?: NUMBER("refill_per_tick", 1, SLOTS_MAX, &spec->refill_per_tick)
               ?: NUMBER("max_warming_slots", 1, SLOTS_MAX, &spec->max_warming);
}

int body_pool(json_t *body, struct pool_spec *ret, struct error *err)
{
    if (shape_unpack_strictly(body,
                              MEMBERS(COMMON_MEMBERS, {"content_hash", JSON_STRING, false, NULL},
                                      {"disk_mib", JSON_INTEGER, false, NULL},
                                      {"target_ready_slots", JSON_INTEGER, true, NULL}),
                              err) < 0 ||
        read_common(body, ret, err) < 0)
        return ERR_INVALID;
    ret->digest = json_get_text(body, "content_hash");
    if (ret->digest && !template_digest_is_valid(ret->digest))
        return error_reason(err, ERR_INVALID, REASON_FIELD("content_hash"),
                            "`content_hash` has 12 to 64 lowercase hex digits");
    return NUMBER("disk_mib", 1, DISK_MAX_MIB, &ret->disk_mib)
               ?: NUMBER("target_ready_slots", 0, SLOTS_MAX, &ret->target);
}

int body_pool_policy(json_t *body, struct pool_spec *ret, struct error *err)
{
    return shape_unpack_strictly(body,
                                 MEMBERS(COMMON_MEMBERS, {"min_ready_slots", JSON_INTEGER, true, NULL},
                                         {"max_ready_slots", JSON_INTEGER, true, NULL},
                                         {"retain_releases", JSON_INTEGER, true, NULL}),
                                 err)
               ?: read_common(body, ret, err)
               ?: NUMBER("min_ready_slots", 0, SLOTS_MAX, &ret->min_ready)
               ?: NUMBER("max_ready_slots", ret->min_ready, SLOTS_MAX, &ret->max_ready)
               ?: NUMBER("retain_releases", 1, RETAIN_MAX, &ret->retain_releases);
}
