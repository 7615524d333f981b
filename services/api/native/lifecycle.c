#include "native/lifecycle.h"

#include "base/text.h"
#include "dialect/shape.h"

#include <inttypes.h>

#define FIELD REASON_FIELD("auto_lifecycle")
#define EXTENSION "max_guest_idle_extension"

/* The contract has these three sets, each with one definition. */
static const struct set {
    const char *name, *kind, *activity_source;
    const char *source; /* as it is stored */
} sets[] = {
    {"access_idle", "inactivity", "access", "access"},
    {"command_idle", "inactivity", "command", "command"},
    {"guest_activity", "guest_activity", NULL, "guest"},
};

/* By severity. */
static const char *const actions[] = {"none", "pause", "suspend", "stop", "delete"};

/* What has been read of a set. */
struct progress {
    bool is_defined;
    int64_t extension_s, last_s;
    size_t last_severity;
};

static const struct set *find_set(const char *name)
{
    for (const struct set *set = sets; set < sets + ARRAY_LEN(sets); set++)
        if (text_equal(set->name, name))
            return set;
    return NULL;
}

/* Gives the errors of a part their place. */
static int blame(struct error *err, const char *place)
{
    if (!text_equal(err->reason, REASON_WRONG_SHAPE))
        text_copy(err->reason, sizeof(err->reason), FIELD);
    return error_wrap(err, "auto_lifecycle%s", place);
}

static int parse_wake(json_t *wake, json_t *stored, struct error *err)
{
    json_t *on = NULL;
    if (wake && shape_unpack_strictly(wake, MEMBERS({"on", JSON_ARRAY, false, &on}), err) < 0)
        return ERR_INVALID;
    bool on_access = false, on_command = false;
    for (size_t i = 0; i < json_array_size(on); i++) {
        const char *trigger = json_string_value(json_array_get(on, i)) ?: "";
        if (text_equal(trigger, "access"))
            on_access = true;
        else if (text_equal(trigger, "command"))
            on_command = true;
        else
            return error_set(err, ERR_INVALID, "`on` takes \"access\" and \"command\"");
    }
    json_object_set_new(
        stored, "wake_on",
        json_pack("[s*, s*]", on_access ? "access" : NULL, on_command ? "command" : NULL));
    return 0;
}

static int parse_set(const char *name, json_t *definition, struct progress *progress,
                     struct error *err)
{
    const struct set *set = find_set(name);
    if (!set)
        return error_set(err, ERR_INVALID,
                         "the sets are access_idle, command_idle and guest_activity");
    json_t *kind = NULL, *source = NULL, *extension = NULL;
    if (shape_unpack_strictly(definition,
                              MEMBERS({"kind", JSON_STRING, true, &kind},
                                      {"activity_source", JSON_STRING, false, &source},
                                      {EXTENSION, JSON_STRING, false, &extension}),
                              err) < 0)
        return ERR_INVALID;
    if (!text_equal(json_string_value(kind), set->kind))
        return error_set(err, ERR_INVALID, "`kind` must be \"%s\"", set->kind);
    if (set->activity_source && !text_equal(json_string_value(source) ?: "", set->activity_source))
        return error_set(err, ERR_INVALID, "`activity_source` must be \"%s\"",
                         set->activity_source);
    if (set->activity_source ? extension : source)
        return error_set(err, ERR_INVALID, "this set takes no `%s`",
                         set->activity_source ? EXTENSION : "activity_source");
    progress[set - sets].is_defined = true;
    return shape_seconds(extension, REASON_FIELD(EXTENSION), &progress[set - sets].extension_s,
                         err);
}

static json_t *stored_stage(const char *source, int64_t after_s, const char *action,
                            int64_t extension_s)
{
    return json_pack("{s:s, s:I, s:s, s:o*}", "source", source, "after_s", (json_int_t)after_s,
                     "action", action, "max_extension_s",
                     extension_s ? json_integer(extension_s) : NULL);
}

static int parse_stage(json_t *stage, struct progress *all, json_t *stored, struct error *err)
{
    json_t *name = NULL, *at = NULL, *action = NULL;
    int64_t at_s = 0;
    if (shape_unpack_strictly(stage,
                              MEMBERS({"condition_set", JSON_STRING, true, &name},
                                      {"at", JSON_STRING, true, &at},
                                      {"action", JSON_STRING, true, &action}),
                              err) < 0 ||
        shape_seconds(at, REASON_FIELD("at"), &at_s, err) < 0)
        return ERR_INVALID;
    const struct set *set = find_set(json_string_value(name));
    if (!set || !all[set - sets].is_defined)
        return error_set(err, ERR_INVALID, "`condition_sets` has no `%.64s`",
                         json_string_value(name));
    size_t severity = 0;
    while (severity < ARRAY_LEN(actions) &&
           !text_equal(actions[severity], json_string_value(action)))
        severity++;
    if (severity == ARRAY_LEN(actions))
        return error_set(err, ERR_INVALID, "`action` must be none, pause, suspend, stop or delete");

    struct progress *progress = &all[set - sets];
    if (at_s <= progress->last_s)
        return error_set(err, ERR_INVALID, "`at` must be later than in the stage of %s before it",
                         set->name);
    if (severity < progress->last_severity)
        return error_set(err, ERR_INVALID, "%s cannot follow %s, which is more severe",
                         actions[severity], actions[progress->last_severity]);
    progress->last_s = at_s;
    progress->last_severity = severity;
    json_array_append_new(
        stored, stored_stage(set->source, at_s, actions[severity], progress->extension_s));
    return 0;
}

int lifecycle_parse(json_t *auto_lifecycle, json_t **ret, struct error *err)
{
    json_t *wake = NULL, *definitions = NULL, *stages = NULL;
    if (shape_unpack_strictly(auto_lifecycle,
                              MEMBERS({"wake", JSON_OBJECT, false, &wake},
                                      {"condition_sets", JSON_OBJECT, false, &definitions},
                                      {"stages", JSON_ARRAY, false, &stages}),
                              err) < 0)
        return blame(err, "");
    if (json_array_size(stages) > LIFECYCLE_STAGES_MAX)
        return error_reason(err, ERR_INVALID, FIELD, "auto_lifecycle has more than %d stages",
                            LIFECYCLE_STAGES_MAX);
    AUTO_JSON json_t *stored = json_pack("{s:[]}", "stages");
    if (parse_wake(wake, stored, err) < 0)
        return blame(err, ".wake");

    char place[96];
    struct progress progress[ARRAY_LEN(sets)] = {0};
    const char *name;
    json_t *definition;
    json_object_foreach(definitions, name, definition) {
        text_format(place, sizeof(place), ".condition_sets.%.64s", name);
        if (parse_set(name, definition, progress, err) < 0)
            return blame(err, place);
    }
    for (size_t i = 0; i < json_array_size(stages); i++) {
        text_format(place, sizeof(place), ".stages[%zu]", i);
        if (parse_stage(json_array_get(stages, i), progress, json_object_get(stored, "stages"),
                        err) < 0)
            return blame(err, place);
    }
    *ret = take(&stored);
    return 0;
}

int lifecycle_from_create(json_t *body, json_t **ret, struct error *err)
{
    json_t *staged = NULL, *timeout = NULL, *action_value = NULL;
    int64_t timeout_s = 0;
    if (shape_unpack(body,
                     MEMBERS({"auto_lifecycle", JSON_OBJECT, false, &staged},
                             {"idle_timeout", JSON_STRING, false, &timeout},
                             {"idle_action", JSON_STRING, false, &action_value}),
                     err) < 0 ||
        shape_seconds(timeout, REASON_FIELD("idle_timeout"), &timeout_s, err) < 0)
        return ERR_INVALID;
    if (staged && timeout)
        return error_reason(err, ERR_INVALID, REASON_FIELD("idle_timeout"),
                            "give `idle_timeout` or `auto_lifecycle`, not both");
    const char *action = json_string_value(action_value) ?: "suspend";
    bool suspends = text_equal(action, "suspend");
    if (action_value && (!timeout || !(suspends || text_equal(action, "delete"))))
        return error_reason(err, ERR_INVALID, REASON_FIELD("idle_action"),
                            "`idle_action` must be \"suspend\" or \"delete\", and needs an "
                            "`idle_timeout`");
    if (staged)
        return lifecycle_parse(staged, ret, err);
    *ret = timeout ? json_pack("{s:[s*], s:[o]}", "wake_on", suspends ? "access" : NULL, "stages",
                               stored_stage("access", timeout_s, action, 0))
                   : NULL;
    return 0;
}

json_t *lifecycle_render_seconds(int64_t seconds)
{
    return json_sprintf("%" PRId64 "s", seconds);
}

static json_t *render_member_seconds(const json_t *stage, const char *key)
{
    const json_t *value = json_object_get(stage, key);
    return value ? lifecycle_render_seconds(json_integer_value(value)) : NULL;
}

json_t *lifecycle_render(const json_t *stored)
{
    json_t *definitions = json_object(), *rendered = json_array();
    const json_t *stages = json_object_get(stored, "stages");
    for (size_t i = 0; i < json_array_size(stages); i++) {
        const json_t *stage = json_array_get(stages, i);
        const struct set *set = sets;
        while (set + 1 < sets + ARRAY_LEN(sets) &&
               !text_equal(set->source, json_get_text(stage, "source") ?: ""))
            set++;
        json_object_set_new(definitions, set->name,
                            json_pack("{s:s, s:s*, s:o*}", "kind", set->kind, "activity_source",
                                      set->activity_source, EXTENSION,
                                      render_member_seconds(stage, "max_extension_s")));
        json_array_append_new(rendered, json_pack("{s:s, s:o?, s:s?}", "condition_set", set->name,
                                                  "at", render_member_seconds(stage, "after_s"),
                                                  "action", json_get_text(stage, "action")));
    }
    return json_pack("{s:{s:O?}, s:o, s:o}", "wake", "on", json_object_get(stored, "wake_on"),
                     "condition_sets", definitions, "stages", rendered);
}

json_t *lifecycle_render_fields(const json_t *stored)
{
    const json_t *stages = json_object_get(stored, "stages"), *only = json_array_get(stages, 0);
    const char *action = json_get_text(only, "action") ?: "";
    bool is_simple = json_array_size(stages) == 1 &&
                     text_equal(json_get_text(only, "source") ?: "", "access") &&
                     (text_equal(action, "suspend") || text_equal(action, "delete"));
    return json_pack("{s:o?, s:s?, s:o}", "idle_timeout",
                     is_simple ? render_member_seconds(only, "after_s") : NULL, "idle_action",
                     is_simple ? action : NULL, "auto_lifecycle", lifecycle_render(stored));
}
