#include "base/text.h"
#include "core/network.h"
#include "core/snapshot.h"
#include "native/body.h"
#include "native/handlers.h"
#include "native/lifecycle.h"
#include "native/volume_body.h"

#include <string.h>

static json_t *render_amount(int64_t amount)
{
    return amount ? json_integer(amount) : json_null();
}

json_t *render_size(struct sandbox_size size)
{
    return json_pack("{s:o, s:o, s:o}", "vcpu", render_amount(size.vcpus), "memory_mib",
                     render_amount(size.memory_mib), "disk_mib", render_amount(size.disk_mib));
}

static json_t *render_condition(const char *type, const char *status, const char *reason,
                                const char *message)
{
    return json_pack("{s:s, s:s, s:s, s:o}", "condition_type", type, "status", status, "reason",
                     reason, "message", json_text(message));
}

json_t *render_storage(struct capture_info capture)
{
    return json_pack("{s:o?, s:b, s:s?, s:o}", "size_bytes",
                     capture.type ? json_integer(capture.size_bytes) : NULL, "durable",
                     capture.durable_at != NULL, "durable_at", capture.durable_at, "upload_problem",
                     json_text(capture.upload_problem));
}

static json_t *render_saved_state(struct capture_info capture)
{
    if (!capture.type)
        return json_null();
    json_t *rendered =
        json_pack("{s:s, s:s}", "type", capture.type, "created_at", capture.created_at);
    json_object_update_new(rendered, render_storage(capture));
    return rendered;
}

static json_t *render_schedule(const char *stored)
{
    AUTO_JSON json_t *schedule = json_loads(stored ?: "null", JSON_DECODE_ANY, NULL);
    if (!json_is_object(schedule))
        return json_null();
    return json_pack(
        "{s:o, s:O?, s:O?}", "interval",
        lifecycle_render_seconds(json_integer_value(json_object_get(schedule, "interval_s"))),
        "keep", json_object_get(schedule, "keep"), "keep_daily",
        json_object_get(schedule, "keep_daily"));
}

static json_t *render_mounts(const char *stored)
{
    AUTO_JSON json_t *mounts = json_loads(stored, 0, NULL);
    json_t *rendered = json_array();
    for (size_t i = 0; i < json_array_size(mounts); i++)
        json_array_append_new(rendered, volume_mount_render(json_array_get(mounts, i)));
    return rendered;
}

static json_t *render_sandbox(struct sandbox sandbox)
{
    bool is_running = text_equal(sandbox.state, "running");
    bool has_failed = text_equal(sandbox.state, "failed");
    bool is_placed = sandbox.node_id && !has_failed;
    json_t *conditions = json_pack("[o, o]",
                                   render_condition("ready", is_running ? "true" : "false",
                                                    sandbox.state, sandbox.failure ?: ""),
                                   render_condition("network_ready", is_placed ? "true" : "unknown",
                                                    is_placed ? "assigned" : "unassigned", ""));

    json_t *rendered = json_pack(
        "{s:o, s:o, s:s, s:s?, s:o, s:o, s:s, s:s?, s:s?}", "id",
        id_json(SANDBOX_PREFIX, sandbox.id), "name", json_text(sandbox.name), "state",
        sandbox.state, "failure_code", has_failed ? "runtime_failure" : NULL, "failure_reason",
        json_text(sandbox.failure), "conditions", conditions, "template", sandbox.template,
        "template_digest", sandbox.template_digest, "runtime", sandbox.runtime);
    json_object_update_new(rendered, json_pack("{s:o, s:o, s:o?, s:s, s:s, s:s?}", "resources",
                                               render_size(sandbox.size), "requested_resources",
                                               render_size(sandbox.requested_size), "metadata",
                                               json_loads(sandbox.metadata, 0, NULL), "created_at",
                                               sandbox.created_at, "updated_at", sandbox.updated_at,
                                               "expires_at", sandbox.expires_at));
    AUTO_JSON json_t *lifecycle = json_loads(sandbox.lifecycle, 0, NULL);
    json_object_update_new(rendered, lifecycle_render_fields(lifecycle));
    json_object_update_new(
        rendered, json_pack("{s:o?, s:o, s:o, s:o?}", "parent_id",
                            sandbox.parent_id ? id_json(SANDBOX_PREFIX, sandbox.parent_id) : NULL,
                            "snapshot_schedule", render_schedule(sandbox.snapshot_schedule),
                            "saved_state", render_saved_state(sandbox.saved), "egress_profiles",
                            json_loads(sandbox.egress_profiles, 0, NULL)));
    json_object_update_new(rendered,
                           json_pack("{s:s, s:s, s:s?}", "org_id", sandbox.org_id, "project_id",
                                     sandbox.project_id, "user_id", sandbox.user_id));
    if (sandbox.last_recovery)
        json_object_set_new(rendered, "last_recovery", json_loads(sandbox.last_recovery, 0, NULL));
    if (sandbox.mounts)
        json_object_set_new(rendered, "volume_mounts", render_mounts(sandbox.mounts));
    return rendered;
}

static json_t *unless_empty(json_t *value)
{
    return json_object_size(value) + json_array_size(value) > 0 ? value : NULL;
}

/* What is left at its default is left out, so that a new field changes no stored digest. */
static struct idempotency digest_create(const struct call *call, const struct sandbox_spec *spec)
{
    return call_idempotency(
        call, json_pack("{s:s*, s:s*, s:s*, s:o, s:O*, s:O*, s:O*, s:O*, s:O*, s:s*, s:O*}",
                        "template", spec->template, "snapshot_id", spec->snapshot_id, "name",
                        spec->name, "resources", render_size(spec->size), "env",
                        spec->snapshot_id ? spec->env : unless_empty(spec->env), "metadata",
                        unless_empty(spec->metadata), "lifecycle", spec->lifecycle,
                        "network_policy", spec->network_policy, "egress_profiles",
                        unless_empty(spec->egress_profiles), "project_id",
                        id_or_null(call->principal.project_id), "volume_mounts", spec->mounts));
}

/* The release with schema version 2 took a policy that allows nothing and an empty
 * `auto_lifecycle`, and left both out of its digest. */
static int replay_early_create(const struct call *call, const struct sandbox_spec *spec,
                               struct accepted *ret, struct error *err)
{
    const json_t *egress = json_object_get(spec->network_policy, "egress");
    if (unless_empty(json_object_get(egress, "allow")) ||
        !text_equal(json_get_text(egress, "default_action") ?: "deny", "deny") ||
        unless_empty(json_object_get(spec->lifecycle, "stages")) ||
        unless_empty(json_object_get(spec->lifecycle, "wake_on")))
        return error_failure(err->code);
    struct sandbox_spec early = *spec;
    early.lifecycle = early.network_policy = early.egress_profiles = NULL;
    struct idempotency idempotency = digest_create(call, &early);
    return sandbox_replay_early_create(call->org_id, &idempotency, ret, err);
}

static int check_credentials(const struct principal *owner, const struct sandbox_spec *spec,
                             struct error *err)
{
    if (!unless_empty(json_object_get(spec->network_policy, "network_credential_rules")))
        return 0;
    struct secret_holder holder = {owner->org_id, id_or_null(owner->project_id) ?: owner->org_id,
                                   owner->user_id, NULL};
    AUTO_ROWS PGresult *rows = NULL;
    if (spec->snapshot_id && !*owner->project_id) {
        struct snapshot_filter filter = {.id = spec->snapshot_id, .viewer = owner->viewer};
        int r = snapshot_list(owner->org_id, &filter, (struct range){0}, &rows, err);
        if (r <= 0)
            return r; /* the create says that there is none */
        holder.project_id = snapshot_at(rows, 0).project_id;
    }
    return network_check_credentials(holder, spec->network_policy, err);
}

int create_sandbox(struct call *call, struct error *err)
{
    AUTO(sandbox_spec_free) struct sandbox_spec spec = {0};
    int r = body_sandbox(call->body, &spec, err);
    if (r == 0)
        r = platform_choose_profiles(core.platform,
                                     http_header(call->exchange, "x-space-egress-profiles"),
                                     &spec.egress_profiles, err);
    if (r == 0)
        r = check_credentials(&call->principal, &spec, err);
    if (r < 0)
        return r;

    struct idempotency idempotency = digest_create(call, &spec);
    AUTO_ACCEPTED struct accepted accepted = {0};
    r = sandbox_create(&call->principal, &spec, &idempotency, &accepted, err);
    if (r == ERR_CONFLICT && text_equal(err->reason, REASON_KEY_CONFLICT))
        r = replay_early_create(call, &spec, &accepted, err);
    return r < 0 ? r : reply_accepted(call, &accepted);
}

int get_sandbox(struct call *call, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = sandbox_get(call->org_id, call->sandbox_id, &rows, err);
    return r < 0 ? r : call_reply(call, render_sandbox(sandbox_at(rows, 0)));
}

static bool is_state(const char *text)
{
    static const char *const states[] = {"creating",  "starting", "running",    "pausing",
                                         "paused",    "resuming", "suspending", "suspended",
                                         "restoring", "stopping", "stopped",    "deleting",
                                         "deleted",   "failed",   "migrating"};
    for (size_t i = 0; i < ARRAY_LEN(states); i++)
        if (text_equal(text, states[i]))
            return true;
    return false;
}

static int add_states(struct buf *states, const char *list, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(list);
    for (char *rest = copy, *state; (state = strsep(&rest, ","));) {
        if (!is_state(state))
            return error_set(err, ERR_INVALID, "`%.32s` is not a state of a sandbox", state);
        buf_printf(states, "%s,", state);
    }
    return 0;
}

/* Takes metadata.KEY=VALUE, and metadata=KEY=VALUE. */
static int add_metadata(json_t *metadata, const struct url_param *param, struct error *err)
{
    const char *key = text_after(param->key, "metadata."), *value = param->value;
    size_t key_length = key ? strlen(key) : strcspn(value, "=");
    if (!key && !value[key_length])
        return error_set(err, ERR_INVALID, "filter by metadata as metadata.KEY=VALUE");
    if (!key) {
        key = value;
        value += key_length + 1;
    }
    if (json_object_getn(metadata, key, key_length))
        return error_set(err, ERR_INVALID, "the query filters by one metadata key twice");
    json_object_setn_new(metadata, key, key_length, json_string(value));
    return 0;
}

int reply_sandboxes(struct call *call, const char *org_id, struct error *err)
{
    const struct url *url = http_url(call->exchange);
    AUTO_PAGE struct page page;
    AUTO_BUF struct buf states = {0};
    AUTO_JSON json_t *metadata = json_object();
    int r = page_open(&page, call, "sandboxes", uuid_is_valid, err);
    for (size_t i = 0; r == 0 && i < url->param_count; i++) {
        const struct url_param *param = &url->params[i];
        if (text_equal(param->key, "state"))
            r = add_states(&states, param->value, err);
        else if (text_equal(param->key, "metadata") || text_after(param->key, "metadata."))
            r = add_metadata(metadata, param, err);
    }
    struct sandbox_filter filter = {
        states.data, url_param(url, "template"), url_param(url, "name"),
        metadata,    call->principal.project_id, call->principal.viewer};
    AUTO_ROWS PGresult *rows = NULL;
    if (r < 0 || sandbox_list(org_id, &filter, page.range, &rows, err) < 0)
        return error_failure(err->code);

    for (int i = 0; i < PQntuples(rows) && !page.more; i++) {
        struct sandbox sandbox = sandbox_at(rows, i);
        page_add(&page, sandbox.id, render_sandbox(sandbox));
    }
    return page_reply(&page, call);
}

int list_sandboxes(struct call *call, struct error *err)
{
    return reply_sandboxes(call, call->org_id, err);
}
