/* The bodies of the routes for secrets. Results point into the body. Each call fails with
 * ERR_INVALID, never quotes a value, and does not yield. */
#pragma once

#include "core/credential.h"

struct credential_body {
    struct credential_spec spec;
    json_t *hosts;
    struct idempotency idempotency;
};

/* Zero it first. It may be freed whatever the result, and must not be copied. */
void credential_body_free(struct credential_body *parsed);

int credential_body_parse(json_t *body, struct credential_body *ret, struct error *err);
int reference_body_parse(json_t *body, struct credential_body *ret, struct error *err);
int rotation_body_parse(json_t *body, struct rotation *ret, struct error *err);
