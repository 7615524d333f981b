#include "plan/plan.h"

#include "base/text.h"

#include <string.h>

#define SHOWN_MAX_BYTES 200

json_t *plan_new(char escape)
{
    return json_pack("{s:i, s:s%, s:[], s:[], s:[]}", "version", PLAN_VERSION, "escape", &escape,
                     (size_t)1, "warnings", "stages", "order");
}

/* One short line that is safe to show. */
static void set_place(json_t *step, const char *text, int line)
{
    AUTO_BUF struct buf shown = {0};
    while (*text && shown.length < SHOWN_MAX_BYTES) {
        size_t blanks = strspn(text, " \t\n");
        size_t length = blanks ?: text_utf8_char(text, strnlen(text, 4)) ?: 1;
        buf_append(&shown, blanks ? " " : text, blanks ? 1 : length);
        text += length;
    }
    buf_puts(&shown, *text ? "..." : "");
    text_sanitize(shown.data);
    json_object_set_new(step, "text", json_text(shown.data));
    if (line > 0)
        json_object_set_new(step, "line", json_integer(line));
}

json_t *plan_add_stage(json_t *plan, json_t *origin, const char *text, int line)
{
    json_t *stage = json_pack("{s:o, s:[]}", "origin", origin, "steps");
    set_place(stage, text, line);
    json_array_append_new(json_object_get(plan, "stages"), stage);
    return stage;
}

void plan_add_step(json_t *stage, const char *op, json_t *step, const char *text, int line)
{
    json_object_set_new(step, "op", json_string(op));
    set_place(step, text, line);
    json_array_append_new(json_object_get(stage, "steps"), step);
}

/* A stage uses only earlier ones, or one that has no steps, so this ends. */
static void order_after_needs(json_t *plan, const json_t *index, bool *seen)
{
    if (!index || seen[json_integer_value(index)])
        return;
    seen[json_integer_value(index)] = true;
    const json_t *stage =
        json_array_get(json_object_get(plan, "stages"), (size_t)json_integer_value(index));
    const json_t *steps = json_object_get(stage, "steps");
    order_after_needs(plan, json_object_get(json_object_get(stage, "origin"), "stage"), seen);
    for (size_t i = 0; i < json_array_size(steps); i++)
        order_after_needs(plan, json_object_get(json_array_get(steps, i), "from"), seen);
    json_array_append_new(json_object_get(plan, "order"), json_deep_copy(index));
}

void plan_aim_at(json_t *plan, size_t stage)
{
    AUTO_FREE bool *seen = xcalloc(json_array_size(json_object_get(plan, "stages")), sizeof(*seen));
    AUTO_JSON json_t *index = json_integer((json_int_t)stage);
    order_after_needs(plan, index, seen);
}

json_t *plan_steps(const json_t *plan)
{
    const json_t *order = json_object_get(plan, "order");
    json_t *steps = json_array();
    for (size_t i = 0; i < json_array_size(order); i++) {
        json_t *stage = json_array_get(json_object_get(plan, "stages"),
                                       (size_t)json_integer_value(json_array_get(order, i)));
        json_array_append(steps, stage);
        json_array_extend(steps, json_object_get(stage, "steps"));
    }
    return steps;
}

bool plan_step_reads_context(const json_t *step)
{
    return json_array_size(json_object_get(step, "sources")) > 0 && !json_object_get(step, "from");
}
