/* The options and verbs for organizations, projects, users, quotas and the audit log. */
#pragma once

#include "verbs/verb_fn.h"

#define TENANCY_OPTIONS(X)
