#include "policy/document.h"

#include "base/text.h"
#include "policy/index.h"

#define EXEMPTIONS "tls_interception_exemptions"
#define NOTES_MAX_BYTES KIB(4)

static bool is_word(const json_t *value, const char *word)
{
    return json_is_string(value) && text_equal(json_string_value(value), word);
}

static int read_egress(const json_t *egress, struct document *document, struct error *err)
{
    static const char *const known[] = {"default_action", "precedence", "allow", "deny", NULL};
    if (!egress)
        return error_set(err, ERR_INVALID, "egress: required");
    if (check_members(egress, "egress", known, err) < 0)
        return ERR_INVALID;

    const json_t *action = member_of(egress, "default_action");
    document->default_allow = is_word(action, "allow");
    if (!document->default_allow && !is_word(action, "deny"))
        return error_set(err, ERR_INVALID, "egress.default_action: expected \"allow\" or \"deny\"");
    const json_t *precedence = member_of(egress, "precedence");
    document->allow_wins = is_word(precedence, "allow");
    if (precedence && !document->allow_wins && !is_word(precedence, "deny"))
        return error_set(err, ERR_INVALID, "egress.precedence: expected \"allow\" or \"deny\"");
    if (rules_from_json(member_of(egress, "allow"), "egress.allow", RULES_PATHS, &document->allow,
                        err) < 0)
        return ERR_INVALID;
    for (size_t i = 0; document->default_allow && i < document->allow.count; i++)
        if (document->allow.items[i].path_prefix)
            return error_set(err, ERR_INVALID,
                             "egress.allow[%zu].path_prefix: it would limit nothing, since the "
                             "default action is allow",
                             i);
    return rules_from_json(member_of(egress, "deny"), "egress.deny", 0, &document->deny, err);
}

/* A secret can only be put into a request that the gateway reads. */
static int check_credentials(const struct document *document, struct error *err)
{
    const struct credentials *credentials = document->credentials;
    if (!credentials || credentials->count == 0)
        return 0;
    if (document->interception == INTERCEPT_OFF)
        return error_set(
            err, ERR_INVALID,
            "network_credential_rules: they cannot work with tls_interception \"off\"");
    struct index *exemptions = index_new(&document->exemptions, EXEMPTIONS);
    int result = 0;
    for (size_t i = 0; result == 0 && i < credentials->count; i++) {
        const struct credential_rule *rule = &credentials->rules[i];
        struct query query = {rule->host, NULL, TRANSPORT_TCP, rule->port, UINT16_MAX + 1};
        const struct match *match = index_find(exemptions, &query);
        if (match)
            result = error_set(err, ERR_INVALID,
                               "network_credential_rules[%zu].destination: its TLS passes through "
                               "unread, by %s",
                               i, match->description);
    }
    index_free(exemptions);
    return result;
}

int document_read(const json_t *input, struct document *document, struct error *err)
{
    static const char *const known[] = {"version",
                                        "egress",
                                        "tls_interception",
                                        EXEMPTIONS,
                                        "network_credential_rules",
                                        "credential_rate_limit",
                                        "notes",
                                        NULL};
    if (check_members(input, "", known, err) < 0)
        return ERR_INVALID;

    const json_t *version = member_of(input, "version");
    if (version && !is_word(version, "v1"))
        return error_set(err, ERR_INVALID, "version: expected \"v1\"");
    if (read_egress(member_of(input, "egress"), document, err) < 0)
        return ERR_INVALID;

    document->notes = member_of(input, "notes");
    if (document->notes && (!json_is_object(document->notes) ||
                            json_dumpb(document->notes, NULL, 0, JSON_COMPACT) > NOTES_MAX_BYTES))
        return error_set(err, ERR_INVALID, "notes: expected an object of at most %zu bytes",
                         NOTES_MAX_BYTES);

    const json_t *interception = member_of(input, "tls_interception");
    if (is_word(interception, "on"))
        document->interception = INTERCEPT_ON;
    else if (is_word(interception, "off"))
        document->interception = INTERCEPT_OFF;
    else if (interception)
        return error_set(err, ERR_INVALID, "tls_interception: expected \"on\" or \"off\"");

    if (rules_from_json(member_of(input, EXEMPTIONS), EXEMPTIONS, RULES_EXEMPTIONS,
                        &document->exemptions, err) < 0 ||
        credentials_read(input, &document->credentials, err) < 0)
        return ERR_INVALID;
    return check_credentials(document, err);
}

void document_free(struct document *document)
{
    rules_free(&document->allow);
    rules_free(&document->deny);
    rules_free(&document->exemptions);
    credentials_release(&document->credentials);
}

int policy_normalize(const json_t *input, json_t **ret, struct error *err)
{
    AUTO(document_free) struct document document = {0};
    if (document_read(input, &document, err) < 0)
        return ERR_INVALID;

    json_t *policy =
        json_pack("{ss s{ss so so}}", "version", "v1", "egress", "default_action",
                  document.default_allow ? "allow" : "deny", "allow",
                  rules_to_json(&document.allow), "deny", rules_to_json(&document.deny));
    if (document.allow_wins)
        json_object_set_new(json_object_get(policy, "egress"), "precedence", json_string("allow"));
    if (document.notes)
        json_object_set_new(policy, "notes", json_deep_copy(document.notes));
    if (document.interception != INTERCEPT_NAME_RULES)
        json_object_set_new(policy, "tls_interception",
                            json_string(document.interception == INTERCEPT_ON ? "on" : "off"));
    if (document.exemptions.count > 0)
        json_object_set_new(policy, EXEMPTIONS, rules_to_json(&document.exemptions));
    if (document.credentials)
        json_object_update(policy, document.credentials->canonical);
    *ret = policy;
    return 0;
}

int policy_normalize_rules(const json_t *input, json_t **ret, struct error *err)
{
    AUTO_RULES struct rules rules = {0};
    if (!json_is_array(input))
        return error_set(err, ERR_INVALID, "expected an array of rules");
    if (rules_from_json(input, "", 0, &rules, err) < 0)
        return ERR_INVALID;
    *ret = rules_to_json(&rules);
    return 0;
}
