#include "e2b/sandbox_body.h"
#include "settings/tests/defaults.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    use_default_settings();
    struct error err;
    AUTO_JSON json_t *body = NULL;
    if (json_parse((const char *)data, size, &body, &err) < 0)
        return 0;
    AUTO(sandbox_spec_free) struct sandbox_spec spec = {0};
    const char *source = NULL;
    if (e2b_body_sandbox(body, 15, &spec, &source, &err) == 0)
        assert(source && spec.lifecycle && spec.term.action && spec.term.timeout_s >= 0);
    return 0;
}
