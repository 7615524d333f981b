#include "e2b/network.h"

#include "base/text.h"
#include "core/network.h"
#include "core/rule_secret.h"
#include "core/sandbox.h"
#include "dialect/shape.h"
#include "e2b/header_rules.h"
#include "e2b/network_options.h"
#include "e2b/operation.h"
#include "e2b/routes/network.h"

#include <string.h>

/* Secrets that are made here have names in lower case, and those made natively any. */
static int resolve_binding(const char *org_id, json_t *binding, struct error *err)
{
    const char *name = json_get_text(binding, "secret_name");
    bool is_randomized = text_after(name, RANDOMIZED_PREFIX);
    if (!is_randomized && !strpbrk(name, TEXT_UPPER))
        return 0;
    AUTO_ROWS PGresult *rows = NULL;
    if (core_query("SELECT (SELECT id FROM credentials WHERE org_id = $1 AND placeholder = $2 "
                   "        AND revoked_at IS NULL) AS id, "
                   "  coalesce((SELECT name FROM credentials WHERE org_id = $1 AND name = $2 "
                   "            AND revoked_at IS NULL LIMIT 1), lower($2)) AS name",
                   DB_ARGS(org_id, name), &rows, err) < 0)
        return error_failure(err->code);
    if (!is_randomized)
        return json_object_set_new(binding, "secret_name", json_string(db_text(rows, 0, "name")));
    if (!db_text(rows, 0, "id"))
        return error_set(err, ERR_INVALID,
                         "rules: the header %s has a randomized placeholder that no secret has",
                         json_get_text(binding, "header_name"));
    json_object_del(binding, "secret_name");
    return json_object_set_new(binding, "credential_reference_id",
                               json_string(db_text(rows, 0, "id")));
}

static int resolve_placeholders(const char *org_id, json_t *policy, struct error *err)
{
    const json_t *rules = json_object_get(policy, "network_credential_rules");
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *bindings =
            json_object_get(json_array_get(rules, i), "credential_header_bindings");
        for (size_t k = 0; k < json_array_size(bindings); k++)
            if (resolve_binding(org_id, json_array_get(bindings, k), err) < 0)
                return error_failure(err->code);
    }
    return 0;
}

/* Fills in the policy and the secrets. */
static int prepare_policy(const struct actor *actor, struct secret_holder holder,
                          const json_t *options, const json_t *body, struct e2b_network *network,
                          struct error *err)
{
    AUTO_JSON json_t *values = json_array();
    if (network_options_policy(options, json_object_get(body, "allow_internet_access"), values,
                               &network->policy, err) < 0 ||
        resolve_placeholders(actor->org_id, network->policy, err) < 0 ||
        network_check_credentials(holder, network->policy, err) < 0)
        return error_failure(err->code);
    if (json_array_size(values) == 0)
        return 0;
    network->secrets = json_array();
    for (size_t i = 0; i < json_array_size(values); i++)
        json_array_append(network->secrets, json_object_get(json_array_get(values, i), "name"));
    return rule_secrets_create(actor, values, err);
}

int e2b_network_prepare(const struct actor *actor, const json_t *body, struct e2b_network *ret,
                        struct error *err)
{
    const struct principal *who = actor->principal;
    struct secret_holder holder = {actor->org_id, id_or_null(who->project_id) ?: actor->org_id,
                                   who->user_id, NULL};
    json_t *options = NULL;
    struct e2b_network network = {0};
    if (shape_unpack(body, MEMBERS({"network", JSON_OBJECT, false, &options}), err) < 0)
        return ERR_INVALID;
    if (network_options_ingress(options, &network.ingress, err) < 0 ||
        prepare_policy(actor, holder, options, body, &network, err) < 0) {
        e2b_network_free(&network);
        return err->code == ERR_INVALID ? error_wrap(err, "network") : error_failure(err->code);
    }
    *ret = network;
    return 0;
}

void e2b_network_free(struct e2b_network *network)
{
    if (network->secrets)
        rule_secrets_discard(network->secrets);
    json_decref(take(&network->secrets));
    json_decref(take(&network->policy));
    json_decref(take(&network->ingress));
}

static int check_updatable(const struct e2b_call *call, struct error *err)
{
    static const char *const fixed[] = {"allowPublicTraffic", "exposeLocalhostPorts",
                                        "maskRequestHost", "httpsPorts"};
    for (size_t i = 0; i < ARRAY_LEN(fixed); i++)
        if (json_object_get(call->body, fixed[i]))
            return error_set(err, ERR_INVALID, "`%s` can only be set when a sandbox is created",
                             fixed[i]);
    AUTO_ROWS PGresult *rows = NULL;
    if (sandbox_get(call->org_id, call->sandbox_id, &rows, err) < 0)
        return error_failure(err->code);
    const char *state = sandbox_at(rows, 0).state;
    if (!text_equal(state, "running"))
        return error_failure(core_not_running(err, state));
    return network_check_profiles(call->org_id, call->sandbox_id, err);
}

int e2b_update_network(struct e2b_call *call, struct error *err)
{
    struct actor actor = e2b_actor(call);
    struct secret_holder holder = {.org_id = call->org_id, .sandbox_id = call->sandbox_id};
    AUTO(e2b_network_free) struct e2b_network network = {0};
    if (check_updatable(call, err) < 0 ||
        prepare_policy(&actor, holder, call->body, call->body, &network, err) < 0)
        return error_failure(err->code);

    AUTO_JSON json_t *args = json_pack("{s:O}", "network_policy", network.policy);
    AUTO_ACCEPTED struct accepted accepted = {0};
    int r = e2b_act(call, "update", args, &accepted, err);
    /* The sandbox takes them only when the update runs, which may be after this request. */
    if (*accepted.operation_id && !accepted.finished)
        json_decref(take(&network.secrets));
    return r < 0 ? r : e2b_reply(call, NULL);
}
