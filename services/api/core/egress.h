/* What the gateway has decided, as the broker recorded it, and the broker's interception CA. */
#pragma once

#include "core/feed.h"

/* A feed of the sandbox's decisions, oldest first. Each row has `position` and `event`, which is
 * the JSON of a row of egress_events. Fails as feed_open_sandbox() does. */
int egress_open_feed(const char *org_id, const char *sandbox_id, int64_t after, struct feed *ret,
                     struct error *err);

/* explain_suggest() for the decisions that are still kept. */
int egress_suggest(const char *org_id, const char *sandbox_id, json_t **ret, struct error *err);

/* Both give the certificates that guests trust, as an array of PEM texts; the last is in use. They
 * fail with ERR_UNAVAILABLE while the broker is away. */
int egress_get_trust(json_t **ret, struct error *err);
/* The CA serves every organization, so this is ERR_FORBIDDEN for all but the operator's: the one
 * that the first start made. Requests with the same idempotency key rotate once. */
int egress_rotate_ca(const char *org_id, const struct idempotency *idempotency, bool force,
                     json_t **ret, struct error *err);
