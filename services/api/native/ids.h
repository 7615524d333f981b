/* The native API's ids: a prefix and a UUID. */
#pragma once

#include "base/id.h"
#include "json/json.h"

#define SANDBOX_PREFIX "sbx_"
#define OPERATION_PREFIX "op_"
#define SESSION_PREFIX "proc_"
#define REQUEST_PREFIX "req_"

static inline json_t *id_json(const char *prefix, const char *uuid)
{
    return json_sprintf("%s%s", prefix, uuid);
}
