#include "native/credential_body.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO_JSON json_t *body = NULL;
    if (json_parse((const char *)data, size, &body, &err) < 0)
        return 0;

    AUTO(credential_body_free) struct credential_body secret = {0}, reference = {0};
    struct rotation rotation;
    if (credential_body_parse(body, &secret, &err) == 0)
        assert(secret.spec.name && secret.spec.value && json_array_size(secret.spec.hosts) > 0);
    if (reference_body_parse(body, &reference, &err) == 0)
        assert(!reference.spec.value && (!reference.spec.name || reference.spec.hosts));
    rotation_body_parse(body, &rotation, &err);
    return 0;
}
