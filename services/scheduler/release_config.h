/* A release's config, which migration 0014 describes, in the form that a node takes. */
#pragma once

#include "base/error.h"
#include "node.pb-c.h"
#include "json/json.h"

/* The caller owns *ret (AUTO_MESSAGE). Fails with ERR_INVALID, naming the member. Does not yield.
 */
int release_from_config(const char *capture_id, const json_t *config, Node__Release **ret,
                        struct error *err);
/* The same from columns of release_contents. If they are NULL, so is *ret. */
int release_from_columns(const char *capture_id, const char *config, Node__Release **ret,
                         struct error *err);
