#include "dialect/shape.h"

#include "base/text.h"
#include "core/idle.h"
#include "dialect/duration.h"

#include <inttypes.h>

static const char *type_name(json_type type)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "an object",   [JSON_ARRAY] = "an array",     [JSON_STRING] = "a string",
        [JSON_INTEGER] = "an integer", [JSON_TRUE] = "true or false",
    };
    return names[type];
}

int shape_unpack(const json_t *object, const struct member *members, struct error *err)
{
    if (!json_is_object(object))
        return error_reason(err, ERR_INVALID, REASON_WRONG_SHAPE, "expected a JSON object");
    for (const struct member *member = members; member->name; member++) {
        json_t *value = json_object_get(object, member->name);
        if (json_is_null(value))
            value = NULL;
        if (!value && member->required)
            return error_reason(err, ERR_INVALID, REASON_WRONG_SHAPE, "`%s` is required",
                                member->name);
        if (value && (json_is_false(value) ? JSON_TRUE : json_typeof(value)) != member->type)
            return error_reason(err, ERR_INVALID, REASON_WRONG_SHAPE, "`%s` must be %s",
                                member->name, type_name(member->type));
        if (member->ret)
            *member->ret = value;
    }
    return 0;
}

int shape_unpack_strictly(json_t *object, const struct member *members, struct error *err)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const struct member *member = members;
        while (member->name && !text_equal(member->name, json_object_iter_key(at)))
            member++;
        if (!member->name)
            return error_reason(err, ERR_INVALID, REASON_WRONG_SHAPE, "unknown field `%.64s`",
                                json_object_iter_key(at));
    }
    return shape_unpack(object, members, err);
}

int shape_check_range(const json_t *value, const char *reason, int64_t min, int64_t max,
                      struct error *err)
{
    if (value && (json_integer_value(value) < min || json_integer_value(value) > max))
        return error_reason(err, ERR_INVALID, reason, "`%s` must be from %" PRId64 " to %" PRId64,
                            text_after(reason, REASON_FIELD("")), min, max);
    return 0;
}

int shape_seconds(const json_t *value, const char *reason, int64_t *ret, struct error *err)
{
    if (value &&
        (!duration_parse_seconds(json_string_value(value), ret) || *ret > IDLE_SECONDS_MAX))
        return error_reason(
            err, ERR_INVALID, reason,
            "`%s` must be a number and one unit of s, m, h or d, such as \"90s\" or "
            "\"2.5h\", that comes to whole seconds: at most %" PRId64,
            text_after(reason, REASON_FIELD("")), IDLE_SECONDS_MAX);
    return 0;
}
