/* The bodies of actions (native/body.h). */
#include "core/snapshot.h"
#include "dialect/shape.h"
#include "native/body.h"
#include "native/ids.h"

#define LABEL_RULE                                                              \
    "1 to 128 of A-Z a-z 0-9 . _ - that are no UUID, and start with neither - " \
    "nor " SNAPSHOT_PREFIX

static int check_label(const json_t *label, const char *reason, struct error *err)
{
    if (label && !snapshot_label_is_valid(json_string_value(label)))
        return error_reason(err, ERR_INVALID, reason, "`%s` must be " LABEL_RULE,
                            text_after(reason, REASON_FIELD("")));
    return 0;
}

static json_t *if_true(json_t *flag)
{
    return json_is_true(flag) ? flag : NULL;
}

int body_suspend(json_t *body, json_t **ret, struct error *err)
{
    json_t *durable = NULL;
    if (shape_unpack(body, MEMBERS({"durable", JSON_TRUE, false, &durable}), err) < 0)
        return ERR_INVALID;
    *ret = json_pack("{s:O*}", "durable", if_true(durable));
    return 0;
}

int body_checkpoint(json_t *body, json_t **ret, struct error *err)
{
    json_t *name = NULL;
    if (shape_unpack(body, MEMBERS({"name", JSON_STRING, false, &name}), err) < 0 ||
        check_label(name, REASON_FIELD("name"), err) < 0)
        return ERR_INVALID;
    *ret = json_pack("{s:O*}", "label", name);
    return 0;
}

int body_snapshot(json_t *body, json_t **ret, struct error *err)
{
    json_t *label = NULL, *durable = NULL;
    if (shape_unpack(
            body,
            MEMBERS({"label", JSON_STRING, false, &label}, {"durable", JSON_TRUE, false, &durable}),
            err) < 0 ||
        check_label(label, REASON_FIELD("label"), err) < 0)
        return ERR_INVALID;
    *ret = json_pack("{s:O*, s:O*}", "label", label, "durable", if_true(durable));
    return 0;
}

int body_rollback(json_t *body, json_t **ret, struct error *err)
{
    json_t *name_value = NULL, *restart = NULL;
    if (shape_unpack(body,
                     MEMBERS({"snapshot_name", JSON_STRING, true, &name_value},
                             {"auto_restart", JSON_TRUE, false, &restart}),
                     err) < 0)
        return ERR_INVALID;
    const char *name = json_string_value(name_value), *id = id_bare(SNAPSHOT_PREFIX, name);
    if (!id && !snapshot_label_is_valid(name) && !text_equal(name, "@last") &&
        !text_equal(name, "@last-durable"))
        return error_reason(err, ERR_INVALID, REASON_FIELD("snapshot_name"),
                            "`snapshot_name` must be a label, a snapshot's id, @last or "
                            "@last-durable");
    *ret = json_pack("{s:s, s:b}", "snapshot", id ?: name, "auto_restart", json_is_true(restart));
    return 0;
}

static json_int_t integer_or(const json_t *value, json_int_t fallback)
{
    return value ? json_integer_value(value) : fallback;
}

int body_fork(json_t *body, json_t **ret, struct error *err)
{
    json_t *count = NULL;
    if (shape_unpack(body, MEMBERS({"count", JSON_INTEGER, false, &count}), err) < 0 ||
        shape_check_range(count, REASON_FIELD("count"), 1, FORK_COUNT_MAX, err) < 0)
        return ERR_INVALID;
    *ret = json_pack("{s:I}", "count", integer_or(count, 1));
    return 0;
}

int body_schedule(json_t *body, json_t **ret, struct error *err)
{
    json_t *interval = NULL, *keep = NULL, *keep_daily = NULL;
    int64_t interval_s = 3600;
    if (shape_unpack(body,
                     MEMBERS({"interval", JSON_STRING, false, &interval},
                             {"keep", JSON_INTEGER, false, &keep},
                             {"keep_daily", JSON_INTEGER, false, &keep_daily}),
                     err) < 0 ||
        shape_seconds(interval, REASON_FIELD("interval"), &interval_s, err) < 0 ||
        shape_check_range(keep, REASON_FIELD("keep"), 1, 100, err) < 0 ||
        shape_check_range(keep_daily, REASON_FIELD("keep_daily"), 0, 100, err) < 0)
        return ERR_INVALID;
    *ret = json_pack("{s:I, s:I, s:I}", "interval_s", (json_int_t)interval_s, "keep",
                     integer_or(keep, 24), "keep_daily", integer_or(keep_daily, 7));
    return 0;
}

int body_timeout(json_t *body, int64_t *ret_s, struct error *err)
{
    json_t *timeout = NULL;
    if (shape_unpack(body, MEMBERS({"timeout", JSON_STRING, true, &timeout}), err) < 0)
        return ERR_INVALID;
    return shape_seconds(timeout, REASON_FIELD("timeout"), ret_s, err);
}
