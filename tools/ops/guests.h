/* What an upgrade means for a stack's running sandboxes and saved states. */
#pragma once

#include "site.h"
#include "stack/checks.h"

int guests_check(struct site *site, struct findings *out, struct error *err);
