/* E2B's ids go into host names, so they are UUIDs without their hyphens. Nothing here yields. */
#pragma once

#include "core/compact_id.h"
#include "json/json.h"

#define E2B_ID_SIZE COMPACT_ID_SIZE

void e2b_id_format(const char *uuid, char out[E2B_ID_SIZE]);
json_t *e2b_id_json(const char *uuid);
/* Also takes a hyphenated UUID, bare or after a native prefix such as "sbx_". */
bool e2b_id_parse(const char *id, char uuid[UUID_SIZE]);
