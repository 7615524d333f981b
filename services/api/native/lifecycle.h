/* Idle rules, between the contract's `auto_lifecycle` and the stored form (sandboxes.lifecycle).
 * Errors are those of native/body.h. The caller owns every result. Nothing here yields. */
#pragma once

#include "json/json.h"

#define LIFECYCLE_STAGES_MAX 100

int lifecycle_parse(json_t *auto_lifecycle, json_t **ret, struct error *err);
/* From a create's `auto_lifecycle`, or `idle_timeout` and `idle_action`. With none, *ret is NULL.
 */
int lifecycle_from_create(json_t *body, json_t **ret, struct error *err);

/* As an `auto_lifecycle`, with its durations in seconds. */
json_t *lifecycle_render(const json_t *stored);
/* A sandbox's {idle_timeout, idle_action, auto_lifecycle}. */
json_t *lifecycle_render_fields(const json_t *stored);
/* Such as "21600s". */
json_t *lifecycle_render_seconds(int64_t seconds);
