#include "core/network.h"

#include "base/text.h"
#include "core/traced.h"
#include "queue/queue.h"
#include "settings/settings.h"

#define RECHECK_MS 250

int network_of_sandbox(const char *org_id, const char *sandbox_id, json_t **ret, struct error *err)
{
    return core_query_json("SELECT network_of(s) FROM sandboxes s "
                           "WHERE org_id = $1 AND id = $2 AND state <> 'deleted'",
                           DB_ARGS(org_id, sandbox_id), "sandbox", ret, err);
}

int network_compile(const json_t *network, struct policy **ret, struct error *err)
{
    AUTO_FREE char *text = json_format(network);
    if (policy_compile(core.platform, text, ret, err) < 0)
        return error_set(err, ERR_INTERNAL, "stored policy: %s", err->message);
    return 0;
}

int network_check_profiles(const char *org_id, const char *sandbox_id, struct error *err)
{
    AUTO_JSON json_t *names = NULL;
    int r = core_query_json("SELECT egress_profiles FROM sandboxes WHERE org_id = $1 AND id = $2",
                            DB_ARGS(org_id, sandbox_id), "sandbox", &names, err);
    for (size_t i = 0; r == 0 && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!platform_has_profile(core.platform, name))
            r = error_reason(err, ERR_UNAVAILABLE, "egress_profile_missing",
                             "the sandbox's egress profile `%s` is no longer in "
                             "SPACE_EGRESS_PROFILES",
                             name);
    }
    return r;
}

static const char *describe_refusal(const char *reason)
{
    if (text_equal(reason, "host_not_allowed"))
        return "the secret's allowed_hosts do not cover";
    if (text_equal(reason, "secret_revoked"))
        return "the secret has been revoked, so it cannot go to";
    if (text_equal(reason, "secret_expired"))
        return "the secret has expired, so it cannot go to";
    return "no such secret is in the sandbox's scope, for";
}

static int check_intercepted(const json_t *policy, struct error *err)
{
    AUTO_JSON json_t *network = json_pack("{s:O}", "policy", policy);
    AUTO_POLICY struct policy *compiled = NULL;
    if (network_compile(network, &compiled, err) < 0)
        return error_failure(err->code);
    const struct credentials *credentials = policy_credentials(compiled);
    for (size_t i = 0; i < credentials->count; i++) {
        const struct credential_rule *rule = &credentials->rules[i];
        struct verdict verdict;
        policy_decide(compiled, rule->host, NULL, TRANSPORT_TCP, rule->port, &verdict);
        if (!verdict.intercept)
            return error_reason(err, ERR_INVALID, "tls_exempt",
                                "network_credential_rules[%zu].destination: the operator exempts "
                                "%s from interception, so it can get no secret",
                                i, rule->host);
    }
    return 0;
}

int network_check_credentials(struct secret_holder holder, const json_t *policy, struct error *err)
{
    const json_t *rules = json_object_get(policy, "network_credential_rules");
    if (!rules)
        return 0;
    if (check_intercepted(policy, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *text = json_format(rules);
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query(
        "SELECT i - 1 AS rule, k - 1 AS header, host, refusal "
        "FROM jsonb_array_elements($5) WITH ORDINALITY rules (r, i) "
        "  LEFT JOIN sandboxes s ON s.id = $4 AND s.org_id = $1, "
        "  jsonb_array_elements(r->'credential_header_bindings') WITH ORDINALITY headers (h, k), "
        "  coalesce(r#>>'{destination,exact_host}', r#>>'{destination,wildcard_host}') host, "
        "  credential_refusal($1, coalesce(s.project_id, nullif($2, '')::uuid), "
        "    coalesce(s.user_id, nullif($3, '')::uuid), s.id, "
        "    (h->>'credential_reference_id')::uuid, h->>'secret_name', host) refusal "
        "WHERE refusal <> 'secret_not_found' OR refusal IS NOT NULL AND NOT h ? 'secret_name' "
        "ORDER BY i, k LIMIT 1",
        DB_ARGS(holder.org_id, holder.project_id, holder.user_id, holder.sandbox_id, text), &rows,
        err);
    if (r <= 0)
        return r;
    const char *reason = db_text(rows, 0, "refusal");
    return error_reason(err, ERR_INVALID, reason,
                        "network_credential_rules[%s].credential_header_bindings[%s]: %s %s",
                        db_text(rows, 0, "rule"), db_text(rows, 0, "header"),
                        describe_refusal(reason), db_text(rows, 0, "host"));
}

void rollout_free(struct rollout *rollout)
{
    db_rows_free(&rollout->updates);
}

/* Waits for one of the updates that are open at a time. The change stands whatever happens here. */
static bool wait_for_updates(const char *operation_ids)
{
    int64_t deadline = deadline_in(settings.api_hold_ms);
    AUTO_WATCH struct queue_watch *watch = NULL;
    for (;;) {
        AUTO_ROWS PGresult *rows = NULL;
        struct error err;
        int r = core_query("SELECT sandbox_id, completed_at IS NOT NULL AS has_failed "
                           "FROM operations WHERE id = ANY (string_to_array($1, ' ')::uuid[]) "
                           "  AND state <> 'succeeded' ORDER BY has_failed, position LIMIT 1",
                           DB_ARGS(operation_ids), &rows, &err);
        if (r <= 0 || db_bool(rows, 0, "has_failed") || clock_ms() >= deadline)
            return r == 0;
        /* A new watch may have missed the end, so only one that was there for the query waits. */
        if (!watch)
            watch = queue_watch_start(core.queue, db_text(rows, 0, "sandbox_id"));
        else if (queue_watch_wait(watch, MIN(deadline, deadline_in(RECHECK_MS))) == ERR_CANCELED)
            return false;
        else
            queue_watch_stop(&watch);
    }
}

static int roll_out(const char *sql, struct db_args args, struct rollout *ret, struct error *err)
{
    AUTO_ROWS PGresult *updates = NULL;
    int count = traced_query(NULL, sql, args, &updates, err);
    if (count < 0)
        return count;
    AUTO_BUF struct buf ids = {0};
    for (int i = 0; i < count; i++) {
        queue_push(core.queue, db_text(updates, i, "sandbox_id"));
        buf_printf(&ids, "%s%s", i > 0 ? " " : "", db_text(updates, i, "operation_id"));
    }
    bool applied = count == 0 || wait_for_updates(ids.data);
    *ret = (struct rollout){take(&updates), applied};
    return 0;
}

int network_get_denies(const char *org_id, json_t **ret, struct error *err)
{
    return core_query_json("SELECT egress_deny FROM orgs WHERE id = $1", DB_ARGS(org_id),
                           "organization", ret, err);
}

int network_set_denies(const char *org_id, const json_t *rules, struct rollout *ret,
                       struct error *err)
{
    AUTO_FREE char *text = json_format(rules);
    return roll_out("SELECT * FROM set_egress_deny($1, $2)", DB_ARGS(org_id, text), ret, err);
}

/* For the organization $1, of the names in `named`. */
#define DEFAULTS_JSON                                                                            \
    "jsonb_build_object('name', named.name, 'network_policy', network_policy, "                  \
    "                   'default_auto_lifecycle', auto_lifecycle) "                              \
    "|| jsonb_strip_nulls(jsonb_build_object('description', (SELECT description FROM templates " \
    "  WHERE name = named.name AND (org_id = $1 OR org_id IS NULL) ORDER BY org_id LIMIT 1)))"
#define WITH_DEFAULTS " LEFT JOIN template_defaults d ON d.org_id = $1 AND d.name = named.name "

int template_get_defaults(const char *org_id, const char *name, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT " DEFAULTS_JSON " FROM (SELECT $2::text AS name) named" WITH_DEFAULTS
        "WHERE d.name IS NOT NULL OR EXISTS (SELECT FROM find_release($1, $2)) "
        "  OR EXISTS (SELECT FROM templates WHERE name = $2 AND (org_id = $1 OR org_id IS NULL))",
        DB_ARGS(org_id, name), "template", ret, err);
}

int template_list_defaults(const char *org_id, struct range range, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(" DEFAULTS_JSON " ORDER BY named.name), '[]') FROM ("
        "  SELECT DISTINCT name FROM templates WHERE (org_id = $1 OR org_id IS NULL) "
        "  AND ($2::text IS NULL OR name > $2) ORDER BY name LIMIT $3) named" WITH_DEFAULTS,
        DB_ARGS(org_id, range.after, DB_INT(range.limit + 1)), "templates", ret, err);
}

int template_set_defaults(const char *org_id, const char *name, const json_t *changes,
                          struct rollout *ret, struct error *err)
{
    AUTO_JSON json_t *before = NULL;
    int r = template_get_defaults(org_id, name, &before, err);
    if (r == 0)
        r = network_check_credentials((struct secret_holder){.org_id = org_id},
                                      json_object_get(changes, "network_policy"), err);
    if (r < 0)
        return r;
    AUTO_FREE char *text = json_format(changes);
    return roll_out("SELECT * FROM set_template_defaults($1, $2, $3)", DB_ARGS(org_id, name, text),
                    ret, err);
}
