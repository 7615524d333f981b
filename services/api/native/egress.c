/* A sandbox's network, explained; an organization's rules and defaults; the interception CA. */
#include "core/egress.h"

#include "core/explain.h"
#include "crypto/sha256.h"
#include "native/body.h"
#include "native/feed.h"
#include "native/handlers.h"
#include "native/routes/templates.h"
#include "native/template_body.h"

int get_network_policy(struct call *call, struct error *err)
{
    AUTO_JSON json_t *network = NULL;
    int r = network_of_sandbox(call->org_id, call->sandbox_id, &network, err);
    if (r < 0)
        return r;
    json_t *policy = json_object_get(network, "policy");
    if (!json_is_object(policy))
        return error_reason(err, ERR_NOT_FOUND, "no_network_policy",
                            "neither the sandbox nor its template has a network policy, so it "
                            "reaches only what its profiles allow");
    AUTO_BUF struct buf text = {0};
    json_append(&text, policy, JSON_SORT_KEYS);
    char digest[DIGEST_SIZE];
    sha256_hex(text.data, text.length, digest);
    AUTO_FREE char *tag = xasprintf("\"%s\"", digest);
    http_add_header(call->exchange, "ETag", tag);
    return call_reply(call, json_incref(policy));
}

static json_t *render_decision(const PGresult *rows, int row, char type[EVENT_TYPE_SIZE])
{
    text_copy(type, EVENT_TYPE_SIZE, "egress");
    return json_loads(db_text(rows, row, "event"), 0, NULL);
}

int get_egress_events(struct call *call, struct error *err)
{
    static const struct feed_form form = {"egress events", egress_open_feed, render_decision};
    return feed_reply(call, &form, call->sandbox_id, call_wants_stream(call), err);
}

int check_egress(struct call *call, struct error *err)
{
    struct attempt attempt;
    AUTO_JSON json_t *network = NULL;
    json_t *verdict = NULL;
    if (body_egress_check(call->body, &attempt, err) < 0 ||
        network_of_sandbox(call->org_id, call->sandbox_id, &network, err) < 0 ||
        explain_attempt(network, &attempt, &verdict, err) < 0)
        return error_failure(err->code);
    return call_reply(call, verdict);
}

int suggest_egress(struct call *call, struct error *err)
{
    json_t *suggestion = NULL;
    int r = egress_suggest(call->org_id, call->sandbox_id, &suggestion, err);
    return r < 0 ? r : call_reply(call, suggestion);
}

/* Takes `reply`. */
static int reply_rollout(struct call *call, json_t *reply, const struct rollout *rollout)
{
    json_t *ids = json_array();
    for (int i = 0; i < PQntuples(rollout->updates); i++)
        json_array_append_new(
            ids, id_json(OPERATION_PREFIX, db_text(rollout->updates, i, "operation_id")));
    json_object_update_new(
        reply, json_pack("{s:b, s:o}", "applied", rollout->applied, "operation_ids", ids));
    return call_reply(call, reply);
}

int get_egress_deny(struct call *call, struct error *err)
{
    json_t *rules = NULL;
    int r = network_get_denies(call->org_id, &rules, err);
    return r < 0 ? r : call_reply(call, json_pack("{s:o}", "rules", rules));
}

int set_egress_deny(struct call *call, struct error *err)
{
    AUTO_JSON json_t *rules = NULL;
    AUTO(rollout_free) struct rollout rollout = {0};
    if (body_egress_deny(call->body, &rules, err) < 0 ||
        network_set_denies(call->org_id, rules, &rollout, err) < 0)
        return error_failure(err->code);
    return reply_rollout(call, json_pack("{s:O}", "rules", rules), &rollout);
}

int get_template_defaults(struct call *call, struct error *err)
{
    json_t *defaults = NULL;
    int r = template_get_defaults(call->org_id, call->id, &defaults, err);
    return r < 0 ? r : call_reply(call, defaults);
}

static int set_description(const struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    struct template_target target = {0};
    const char *description = NULL;
    /* Null leaves it, and "" takes it away. */
    if (!json_get_text(call->body, "description"))
        return 0;
    return body_description(call->body, &description, err)
               ?: call_template_target(call, &target, err)
               ?: template_describe(&actor, target, description, err);
}

int set_template_defaults(struct call *call, struct error *err)
{
    AUTO_JSON json_t *changes = NULL;
    AUTO(rollout_free) struct rollout rollout = {0};
    json_t *defaults = NULL;
    if (body_template_defaults(call->body, &changes, err) < 0 || set_description(call, err) < 0 ||
        template_set_defaults(call->org_id, call->id, changes, &rollout, err) < 0 ||
        template_get_defaults(call->org_id, call->id, &defaults, err) < 0)
        return error_failure(err->code);
    return reply_rollout(call, defaults, &rollout);
}

int get_egress_ca(struct call *call, struct error *err)
{
    json_t *certificates = NULL;
    int r = egress_get_trust(&certificates, err);
    return r < 0 ? r : call_reply(call, json_pack("{s:o}", "certificates", certificates));
}

int rotate_egress_ca(struct call *call, struct error *err)
{
    bool force = false;
    struct idempotency idempotency = call_idempotency(call, NULL);
    json_t *certificates = NULL;
    if (body_rotate(call->body, &force, err) < 0 ||
        egress_rotate_ca(call->org_id, &idempotency, force, &certificates, err) < 0)
        return error_failure(err->code);
    return call_reply(call, json_pack("{s:o}", "certificates", certificates));
}
