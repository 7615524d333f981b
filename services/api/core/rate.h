/* An organization's limit on requests a second, which all dialects draw on. */
#pragma once

#include "core/core.h"

/* Counts a request, or fails with ERR_LIMIT. Does not yield. */
int rate_admit(const char *org_id, int64_t per_second, bool is_admin_route, struct error *err);
