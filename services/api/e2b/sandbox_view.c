#include "e2b/sandbox_view.h"

#include "base/text.h"
#include "e2b/mounts.h"
#include "e2b/network.h"
#include "e2b/port_host.h"

#include <string.h>

/* Clients need an end, even for a sandbox that has none. */
#define NEVER "9999-01-01T00:00:00.000Z"

static bool is_among(const char *states, const char *state)
{
    AUTO_FREE char *all = xasprintf(",%s", states), *one = xasprintf(",%s,", state);
    return strstr(all, one) != NULL;
}

bool e2b_sandbox_is_paused(const struct sandbox *sandbox)
{
    return is_among(E2B_PAUSED_STATES, sandbox->state);
}

int e2b_sandbox_get(const struct e2b_call *call, const char *id, PGresult **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = sandbox_get(call->org_id, id, &rows, err);
    if (r < 0)
        return r;
    struct sandbox sandbox = sandbox_at(rows, 0);
    if (sandbox.is_lost)
        return error_set(err, ERR_NOT_FOUND, "the sandbox has failed: %s", sandbox.failure ?: "");
    if (!is_among(E2B_RUNNING_STATES E2B_PAUSED_STATES, sandbox.state))
        return error_set(err, ERR_NOT_FOUND, "no such sandbox");
    *ret = take(&rows);
    return 0;
}

static json_t *render_common(const struct sandbox *sandbox)
{
    AUTO_FREE char *name = xstrndup(sandbox->template, strcspn(sandbox->template, ":@"));
    return json_pack("{s:o, s:s, s:s, s:s, s:s, s:I, s:I}", "sandboxID", e2b_id_json(sandbox->id),
                     "templateID", name, "alias", name, "clientID", "spaceport", "envdVersion",
                     E2B_ENVD_VERSION, "cpuCount", (json_int_t)sandbox->size.vcpus, "memoryMB",
                     (json_int_t)sandbox->size.memory_mib);
}

static json_t *render_token(const char *purpose, const char *sandbox_id)
{
    char token[TOKEN_SIZE];
    token_make(purpose, sandbox_id, token);
    return json_string(token);
}

static void add_access(const struct e2b_call *call, const struct sandbox *sandbox, json_t *rendered)
{
    json_object_set_new(rendered, "envdAccessToken", render_token(TOKEN_ACCESS, sandbox->id));
    json_object_set_new(rendered, "domain",
                        json_text(port_host_domain(call->exchange, sandbox->template)));
}

json_t *e2b_render_handle(const struct e2b_call *call, const struct sandbox *sandbox)
{
    json_t *rendered = render_common(sandbox);
    add_access(call, sandbox, rendered);
    AUTO_JSON json_t *ingress = json_loads(sandbox->ingress ?: "", 0, NULL);
    if (!e2b_ingress_is_public(ingress))
        json_object_set_new(rendered, "trafficAccessToken",
                            render_token(TOKEN_TRAFFIC, sandbox->id));
    return rendered;
}

/* The native API also takes numbers and booleans. */
static json_t *render_metadata(const char *stored)
{
    AUTO_JSON json_t *metadata = json_loads(stored, 0, NULL);
    json_t *rendered = json_object(), *value;
    const char *key;
    json_object_foreach(metadata, key, value) {
        AUTO_FREE char *text = json_is_string(value) ? NULL : json_format(value);
        json_object_set_new(rendered, key, text ? json_string(text) : json_incref(value));
    }
    return rendered;
}

int e2b_render_listed(const struct sandbox *sandbox, json_t **ret, struct error *err)
{
    json_t *mounts = NULL;
    int r = e2b_mounts_render(sandbox->org_id, sandbox->mounts, &mounts, err);
    if (r < 0)
        return r;
    bool is_paused = e2b_sandbox_is_paused(sandbox);
    const char *end = is_paused ? sandbox->ended_at ?: sandbox->updated_at
                                : (sandbox->ended_at ? NULL : sandbox->expires_at) ?: NEVER;
    json_t *rendered = render_common(sandbox);
    json_object_update_new(
        rendered, json_pack("{s:s, s:s, s:s, s:I, s:o, s:o*, s:o?, s:s?}", "state",
                            is_paused ? "paused" : "running", "startedAt", sandbox->started_at,
                            "endAt", end, "diskSizeMB", (json_int_t)sandbox->size.disk_mib,
                            "metadata", render_metadata(sandbox->metadata), "volumeMounts", mounts,
                            "pausedRetentionSeconds",
                            sandbox->rest_limit_s ? json_integer(sandbox->rest_limit_s) : NULL,
                            "expiresAt", is_paused ? sandbox->rest_ends_at : NULL));
    if (is_paused && sandbox->guest_was_silent)
        json_object_set_new(rendered, "envdUnresponsiveAtPause", json_true());
    *ret = rendered;
    return 0;
}

static json_t *render_lifecycle(const struct sandbox *sandbox)
{
    AUTO_JSON json_t *lifecycle = json_loads(sandbox->lifecycle, 0, NULL);
    bool kills = text_equal(sandbox->deadline_action ?: "", "delete"), resumes = false;
    size_t i;
    json_t *item;
    json_array_foreach(json_object_get(lifecycle, "stages"), i, item)
        kills |=
            !sandbox->deadline_action && text_equal(json_get_text(item, "action") ?: "", "delete");
    json_array_foreach(json_object_get(lifecycle, "wake_on"), i, item)
        resumes |= text_equal(json_string_value(item) ?: "", "access");
    return json_pack("{s:s, s:b}", "onTimeout", kills ? "kill" : "pause", "autoResume", resumes);
}

int e2b_render_details(const struct e2b_call *call, const struct sandbox *sandbox, json_t **ret,
                       struct error *err)
{
    AUTO_JSON json_t *policy = NULL;
    json_t *details = NULL;
    int r = sandbox_get_policy(sandbox->org_id, sandbox->id, &policy, err)
                ?: e2b_render_listed(sandbox, &details, err);
    if (r < 0)
        return r;
    add_access(call, sandbox, details);
    json_object_set_new(details, "lifecycle", render_lifecycle(sandbox));
    if (sandbox->saved.type || is_among("paused,failed,", sandbox->state))
        json_object_set_new(
            details, "pauseMode",
            json_string(is_among("stopped,failed,", sandbox->state) ? "filesystem" : "full"));
    AUTO_JSON json_t *ingress = json_loads(sandbox->ingress ?: "", 0, NULL);
    e2b_network_render(json_is_object(policy) ? policy : NULL, ingress, details);
    *ret = details;
    return 0;
}
