/* Making, finding and killing sandboxes. */
#include "e2b/routes/sandboxes.h"

#include "base/text.h"
#include "dialect/instant.h"
#include "dialect/shape.h"
#include "e2b/mounts.h"
#include "e2b/network.h"
#include "e2b/operation.h"
#include "e2b/sandbox_body.h"
#include "e2b/sandbox_view.h"
#include "e2b/template_ref.h"
#include "policy/policy.h"

#include <string.h>

#define SHORT_TIMEOUT_S 15
#define LONG_TIMEOUT_S 300

/* The sandbox exists by now, so a failure must not invite another try. */
static int render_made(const struct e2b_call *call, const char *id, json_t **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = e2b_sandbox_get(call, id, &rows, err);
    if (r < 0)
        return r == ERR_NOT_FOUND ? r
                                  : error_reason(err, r, REASON_STATUS(500), "%s", err->message);
    struct sandbox sandbox = sandbox_at(rows, 0);
    *ret = e2b_render_handle(call, &sandbox);
    return 0;
}

/* After a claim, all that the reply needs is known. */
static int render_created(const struct e2b_call *call, const struct sandbox_spec *spec,
                          const struct accepted *accepted, json_t **ret, struct error *err)
{
    if (!accepted->vcpus)
        return render_made(call, accepted->sandbox_id, ret, err);
    AUTO_FREE char *ingress = spec->ingress ? json_format(spec->ingress) : NULL;
    *ret = e2b_render_handle(call, &(struct sandbox){.id = accepted->sandbox_id,
                                                     .template = spec->template,
                                                     .size = {.vcpus = accepted->vcpus,
                                                              .memory_mib = accepted->memory_mib},
                                                     .ingress = ingress});
    return 0;
}

/* A create that fails leaves a sandbox that the scheduler deletes: see track_runs() in SQL. */
static int create(struct e2b_call *call, int64_t default_timeout_s, struct error *err)
{
    AUTO(sandbox_spec_free) struct sandbox_spec spec = {0};
    const char *source = NULL;
    int r = e2b_body_sandbox(call->body, default_timeout_s, &spec, &source, err);
    if (r < 0)
        return r;
    struct e2b_snapshot_name name;
    AUTO_FREE char *reference = NULL;
    /* A template's name may look like a snapshot's id. */
    if (e2b_snapshot_name_parse(source, &name)) {
        spec.snapshot_id = id_or_null(name.id);
        spec.snapshot_alias = id_or_null(name.alias);
    }
    if (e2b_template_reference(source, &reference, err) < 0 ||
        e2b_template_check_size(call->org_id, reference, spec.size.vcpus, spec.size.memory_mib,
                                err) < 0)
        return error_failure(err->code);
    spec.template = reference;

    struct idempotency idempotency = e2b_given_idempotency(call);
    struct actor actor = e2b_actor(call);
    AUTO(e2b_network_free) struct e2b_network network = {0};
    if (platform_choose_profiles(core.platform,
                                 http_header(call->exchange, "x-space-egress-profiles"),
                                 &spec.egress_profiles, err) < 0 ||
        e2b_mounts_resolve(&call->principal, json_object_get(call->body, "volumeMounts"),
                           &spec.mounts, err) < 0 ||
        e2b_network_prepare(&actor, call->body, &network, err) < 0)
        return error_failure(err->code);
    spec.network_policy = json_incref(network.policy);
    spec.ingress = network.ingress;

    AUTO_ACCEPTED struct accepted accepted = {0};
    json_t *handle = NULL;
    r = sandbox_create(&call->principal, &spec, &idempotency, &accepted, err);
    text_copy(call->sandbox_id, UUID_SIZE, accepted.sandbox_id);
    r = e2b_finish(call, r, &accepted, err) ?: render_created(call, &spec, &accepted, &handle, err);
    if (r == ERR_PRECONDITION && (text_equal(err->reason, "template_has_no_release") ||
                                  text_equal(err->reason, "template_release_not_found")))
        return err->code = ERR_NOT_FOUND;
    return r < 0 ? r : e2b_reply(call, handle);
}

int e2b_create_sandbox(struct e2b_call *call, struct error *err)
{
    return create(call, SHORT_TIMEOUT_S, err);
}

int e2b_create_sandbox_v2(struct e2b_call *call, struct error *err)
{
    return create(call, LONG_TIMEOUT_S, err);
}

static json_t *render_failed_fork(const struct e2b_call *call, const struct error *err)
{
    struct fault fault = e2b_judge(call, err);
    return json_pack("{s:{s:i, s:o}}", "error", "code", fault.status, "message",
                     json_text(fault.message));
}

int e2b_fork_sandbox(struct e2b_call *call, struct error *err)
{
    int64_t timeout_s = SHORT_TIMEOUT_S;
    json_t *count = NULL;
    AUTO_ROWS PGresult *rows = NULL;
    if (shape_unpack(call->body, MEMBERS({"count", JSON_INTEGER, false, &count}), err) < 0 ||
        shape_check_range(count, REASON_FIELD("count"), 1, FORK_COUNT_MAX, err) < 0 ||
        e2b_body_timeout(call->body, &timeout_s, err) < 0 ||
        e2b_sandbox_get(call, call->sandbox_id, &rows, err) < 0)
        return error_failure(err->code);
    AUTO_JSON json_t *args = json_pack("{s:I, s:I}", "count", json_integer_value(count) ?: 1,
                                       "timeout_s", (json_int_t)timeout_s);
    AUTO_ACCEPTED struct accepted accepted = {0};
    int r = e2b_act(call, "fork", args, &accepted, err);
    if (r < 0 && !accepted.finished)
        return r;

    /* A fork that fails keeps none of its children. */
    AUTO_JSON json_t *failure = r < 0 ? render_failed_fork(call, err) : NULL;
    json_t *results = json_array(), *child;
    size_t i;
    json_array_foreach(json_object_get(accepted.args, "children"), i, child) {
        json_t *handle = NULL;
        if (failure)
            json_array_append(results, failure);
        else if (render_made(call, json_string_value(child), &handle, err) < 0)
            json_array_append_new(results, render_failed_fork(call, err));
        else
            json_array_append_new(results, json_pack("{s:o}", "sandbox", handle));
    }
    return e2b_reply(call, results);
}

int e2b_get_sandbox(struct e2b_call *call, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = e2b_sandbox_get(call, call->sandbox_id, &rows, err);
    if (r < 0)
        return r;
    struct sandbox sandbox = sandbox_at(rows, 0);
    json_t *details = NULL;
    return e2b_render_details(call, &sandbox, &details, err) ?: e2b_reply(call, details);
}

int e2b_kill_sandbox(struct e2b_call *call, struct error *err)
{
    return e2b_act(call, "delete", NULL, NULL, err) ?: e2b_reply(call, NULL);
}

/* Some clients repeat the parameter, and others give a list. */
static int read_states(const struct url *query, struct buf *states, struct error *err)
{
    for (size_t i = 0; i < query->param_count; i++) {
        if (!text_equal(query->params[i].key, "state"))
            continue;
        AUTO_FREE char *copy = xstrdup(query->params[i].value);
        for (char *rest = copy, *state; (state = strsep(&rest, ","));) {
            if (text_equal(state, "running"))
                buf_puts(states, E2B_RUNNING_STATES);
            else if (text_equal(state, "paused"))
                buf_puts(states, E2B_PAUSED_STATES);
            else if (*state)
                return error_set(err, ERR_INVALID, "`state` takes running and paused");
        }
    }
    if (states->length == 0)
        buf_puts(states, E2B_RUNNING_STATES E2B_PAUSED_STATES);
    return 0;
}

int e2b_list_sandboxes(struct e2b_call *call, struct error *err)
{
    const struct url *query = &call->query;
    const char *order = id_or_null(url_param(query, "order")) ?: "desc";
    const char *since = id_or_null(url_param(query, "startedAfter"));
    const char *template = id_or_null(url_param(query, "template"));
    bool oldest_first = text_equal(order, "asc");
    if (!oldest_first && !text_equal(order, "desc"))
        return error_set(err, ERR_INVALID, "`order` must be asc or desc");
    if (since && !instant_is_valid(since))
        return error_set(err, ERR_INVALID, "`startedAfter` must be " INSTANT_FORM);

    AUTO_E2B_PAGE struct e2b_page page = {0};
    AUTO_BUF struct buf states = {0};
    AUTO_JSON json_t *metadata = NULL;
    AUTO_FREE char *reference = NULL;
    if (e2b_page_open(&page, call, "sandboxes", sandbox_position_is_valid, err) < 0 ||
        read_states(query, &states, err) < 0 ||
        e2b_metadata_filter(url_param(query, "metadata") ?: "", &metadata, err) < 0 ||
        (template && e2b_template_reference(template, &reference, err) < 0))
        return error_failure(err->code);
    struct sandbox_filter filter = {.states = states.data,
                                    .template = reference,
                                    .metadata = metadata,
                                    .project_id = call->principal.project_id,
                                    .viewer = call->principal.viewer};
    AUTO_ROWS PGresult *rows = NULL;
    int r =
        sandbox_list_by_start(call->org_id, &filter, since, oldest_first, page.range, &rows, err);
    for (int i = 0; r == 0 && i < PQntuples(rows); i++) {
        struct sandbox sandbox = sandbox_at(rows, i);
        json_t *item = NULL;
        r = e2b_render_listed(&sandbox, &item, err);
        if (r == 0)
            e2b_page_add(&page, sandbox.position, item);
    }
    return r < 0 ? r : e2b_page_reply(&page, call);
}
