/* The native API's request bodies, checked and turned into the core's terms. Nothing here yields.
 *
 * Results point into the body. JSON of the wrong shape fails with REASON_WRONG_SHAPE, a bad value
 * with REASON_FIELD, and a feature that we lack with ERR_UNSUPPORTED. Null counts as absent. */
#pragma once

#include "core/api_key.h"
#include "core/explain.h"
#include "core/sandbox.h"
#include "core/session.h"
#include "core/template_name.h"
#include "dialect/maps.h"

/* Free *ret with sandbox_spec_free(). */
int body_sandbox(json_t *body, struct sandbox_spec *ret, struct error *err);
int body_command(json_t *body, struct command_spec *ret, struct error *err);
int body_signal(json_t *body, int *ret, struct error *err);
int body_login(json_t *body, const char **email, const char **password, struct error *err);
int body_api_key(json_t *body, struct api_key_spec *ret, struct error *err);
int body_egress_check(json_t *body, struct attempt *ret, struct error *err);
int body_rotate(json_t *body, bool *force, struct error *err);

/* Each gives what core/network.h takes, which the caller owns. */
int body_network_policy(json_t *policy, json_t **ret, struct error *err);
int body_egress_deny(json_t *body, json_t **ret, struct error *err);
int body_template_defaults(json_t *body, json_t **ret, struct error *err);

/* Each gives the arguments of its verb (core/action.h), which the caller owns. */
typedef int action_parser(json_t *body, json_t **ret, struct error *err);
action_parser body_update, body_suspend, body_checkpoint, body_snapshot, body_rollback, body_fork,
    body_schedule;
int body_timeout(json_t *body, int64_t *ret_s, struct error *err);

/* Whether it has 1 to max_bytes bytes, and no control character. */
bool is_printable(const char *text, size_t max_bytes);
