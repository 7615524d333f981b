/* Both requests from one object, then the plan's steps as the scheduler follows them. */
#include "e2b/build_body.h"
#include "plan/plan.h"
#include "plan/stage.h"
#include "settings/tests/defaults.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    use_default_settings();
    struct error err;
    AUTO_JSON json_t *body = NULL, *reservation = NULL, *logins = NULL;
    AUTO_FREE char *name = NULL;
    AUTO(build_spec_free) struct build_spec spec = {0};
    if (json_parse((const char *)data, size, &body, &err) < 0 ||
        e2b_body_reservation(body, &name, &reservation, &err) < 0 ||
        e2b_body_build(body, reservation, &spec, &logins, &err) < 0)
        return 0;
    assert(json_array_size(spec.tags) > 0 && spec.vcpus > 0 && spec.memory_mib >= 128);

    AUTO_JSON json_t *steps = plan_steps(spec.plan);
    AUTO(stage_free) struct stage stage = stage_begin(spec.plan, NULL, NULL);
    for (size_t i = 1; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        AUTO_JSON json_t *action = NULL;
        assert(json_get_text(step, "text") && json_get_text(step, "mark"));
        if (stage_apply(&stage, step, &action, &err) < 0)
            return 0;
    }
    return 0;
}
