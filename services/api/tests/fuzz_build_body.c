/* Recipes too. */
#include "native/build_body.h"
#include "settings/tests/defaults.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    use_default_settings();
    struct error err;
    AUTO_JSON json_t *body = NULL;
    AUTO(build_spec_free) struct build_spec spec = {0};
    if (json_parse((const char *)data, size, &body, &err) == 0 &&
        build_body_parse(body, &spec, &err) == 0)
        assert(json_array_size(json_object_get(spec.plan, "order")) && json_array_size(spec.tags));
    return 0;
}
