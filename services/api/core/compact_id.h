/* UUIDs without their hyphens, for host names and tokens. Nothing here yields. */
#pragma once

#include "base/id.h"

#define COMPACT_ID_SIZE 33

void uuid_compact(const char *uuid, char out[COMPACT_ID_SIZE]);
/* False unless it is 32 lowercase hex digits. */
bool uuid_expand(const char *digits, char uuid[UUID_SIZE]);
