#include "base/text.h"
#include "native/body.h"
#include "native/handlers.h"
#include "settings/settings.h"

#include <string.h>

static json_t *render_amount(int64_t amount)
{
    return amount ? json_integer(amount) : json_null();
}

static json_t *render_size(struct sandbox_size size)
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
    json_object_update_new(rendered,
                           json_pack("{s:o, s:o, s:o?, s:s, s:s, s:n, s:n, s:n}", "resources",
                                     render_size(sandbox.size), "requested_resources",
                                     render_size(sandbox.requested_size), "metadata",
                                     json_loads(sandbox.metadata, 0, NULL), "created_at",
                                     sandbox.created_at, "updated_at", sandbox.updated_at,
                                     "expires_at", "idle_timeout", "idle_action"));
    return rendered;
}

static int reply_accepted(struct call *call, struct accepted *accepted)
{
    json_t *reply =
        json_pack("{s:o, s:o}", "operation_id", id_json(OPERATION_PREFIX, accepted->operation_id),
                  "sandbox_id", id_json(SANDBOX_PREFIX, accepted->sandbox_id));
    if (accepted->finished)
        json_object_set_new(reply, "operation", render_operation(accepted->finished));
    db_rows_free(&accepted->finished);
    return call_reply(call, reply);
}

int create_sandbox(struct call *call, struct error *err)
{
    if (http_header(call->exchange, "x-space-egress-profiles"))
        return error_set(err, ERR_UNSUPPORTED, "X-Space-Egress-Profiles is not supported");
    struct sandbox_spec spec;
    int r = body_sandbox(call->body, &spec, err);
    if (r < 0)
        return r;

    struct idempotency idempotency = call_idempotency(
        call, json_pack("{s:s, s:s*, s:o, s:O*, s:O*}", "template", spec.template, "name",
                        spec.name, "resources", render_size(spec.size), "env",
                        json_object_size(spec.env) ? spec.env : NULL, "metadata",
                        json_object_size(spec.metadata) ? spec.metadata : NULL));
    struct accepted accepted;
    r = sandbox_create(call->org_id, &spec, &idempotency, settings.api_hold_ms, &accepted, err);
    return r < 0 ? r : reply_accepted(call, &accepted);
}

int delete_sandbox(struct call *call, struct error *err)
{
    struct idempotency idempotency = call_idempotency(call, NULL);
    struct accepted accepted;
    int r = sandbox_delete(call->org_id, call->sandbox_id, &idempotency, settings.api_hold_ms,
                           &accepted, err);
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

int list_sandboxes(struct call *call, struct error *err)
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
    struct sandbox_filter filter = {states.data, url_param(url, "template"), url_param(url, "name"),
                                    metadata};
    AUTO_ROWS PGresult *rows = NULL;
    if (r < 0 || sandbox_list(call->org_id, &filter, page.range, &rows, err) < 0)
        return error_failure(err->code);

    for (int i = 0; i < PQntuples(rows) && !page.more; i++) {
        struct sandbox sandbox = sandbox_at(rows, i);
        page_add(&page, sandbox.id, render_sandbox(sandbox));
    }
    return page_reply(&page, call);
}
