#include "plan/plan.h"
#include "plan/stage.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    AUTO_JSON json_t *plan = NULL;
    if (plan_from_dockerfile(text, NULL, NULL, &plan, &err) < 0)
        return 0;

    AUTO_JSON json_t *steps = plan_steps(plan);
    AUTO(stage_free) struct stage stage = stage_begin(plan, NULL, NULL);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        AUTO_JSON json_t *action = NULL;
        assert(json_get_text(step, "text") && json_object_get(step, "line"));
        if (!json_object_get(step, "origin") && stage_apply(&stage, step, &action, &err) < 0)
            return 0;
    }
    return 0;
}
