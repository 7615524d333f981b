/* What a call leaves in the audit log without its handler's help. No administrative change goes
 * unrecorded: unless its route audits itself, one is recorded as "requested" before it is made, and
 * again with its outcome before the reply. So is every call that its caller may not make. */
#pragma once

#include "native/call.h"

/* If this fails, the handler must not run. */
int trail_begin(struct call *call, struct error *err);
/* `failure` is NULL for a success. */
void trail_end(struct call *call, const struct error *failure);
