/* The native API's ids: a prefix and a UUID. */
#pragma once

#include "base/id.h"
#include "base/text.h"
#include "json/json.h"

#define SANDBOX_PREFIX "sbx_"
#define OPERATION_PREFIX "op_"
#define SNAPSHOT_PREFIX "snap_"

static inline json_t *id_json(const char *prefix, const char *uuid)
{
    return json_sprintf("%s%s", prefix, uuid);
}

/* The UUID in an id, or NULL if that is malformed. */
static inline const char *id_bare(const char *prefix, const char *id)
{
    const char *uuid = text_after(id, prefix);
    return uuid && uuid_is_valid(uuid) ? uuid : NULL;
}
