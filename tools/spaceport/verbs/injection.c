#include "verbs/injection.h"

#include "base/id.h"
#include "base/text.h"
#include "client/reply.h"
#include "json/json.h"

#include <string.h>

#define RULES "network_credential_rules"
#define HTTPS_PORT 443
#define SECRET_NAME_MAX 128

void injection_free(struct injection *injection)
{
    json_decref(take(&injection->binding));
    json_decref(take(&injection->destinations));
    json_decref(take(&injection->path_prefix));
}

static int add_destination(json_t *destinations, char *text, struct error *err)
{
    const char *host = strsep(&text, ":");
    uint64_t port = HTTPS_PORT;
    if (!*host || (text && (!text_to_u64(text, UINT16_MAX, &port) || port == 0)))
        return error_set(err, ERR_INVALID, "expected host=NAME or host=NAME:PORT");
    json_array_append_new(destinations,
                          json_pack("{s:s, s:i}", "exact_host", host, "port", (int)port));
    return 0;
}

static int parse_part(char *part, struct injection *injection, struct error *err)
{
    const char *key = text_trim(strsep(&part, "="));
    json_t *binding = injection->binding;
    if (text_equal(key, "host") && part)
        return add_destination(injection->destinations, text_trim(part), err);
    if (text_equal(key, "path") && injection->path_prefix)
        return error_set(err, ERR_INVALID, "it takes one path; for more, write a --policy");
    if (text_equal(key, "path") && part)
        injection->path_prefix = json_string(text_trim(part));
    else if (text_equal(key, "header") && part)
        json_object_set_new(binding, "header_name", json_string(text_trim(part)));
    else if (text_equal(key, "prefix") && part)
        json_object_set_new(binding, "prefix", json_string(part));
    else if (text_equal(key, "basic"))
        json_object_update_new(binding,
                               json_pack("{s:s, s:s*}", "format", "basic", "username", part));
    else
        return error_set(err, ERR_INVALID,
                         "expected header=NAME, prefix=TEXT, basic[=USER], host=NAME or "
                         "path=/PREFIX after a ','");
    return 0;
}

/* Nothing typed is repeated in an error, in case it is the secret itself. */
int injection_parse(const char *text, struct injection *injection, struct error *err)
{
    if (!text_is_utf8(text, strlen(text)))
        return error_set(err, ERR_INVALID, "it is not valid UTF-8");
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = copy, *variable = strsep(&rest, ",");
    const char *name = text_trim(strsep(&variable, "="));
    if (!text_is_made_of(name, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "_.-", SECRET_NAME_MAX))
        return error_set(err, ERR_INVALID, "expected the name or the id of a stored secret");
    json_t *binding =
        json_pack("{s:s, s:s*}", uuid_is_valid(name) ? "credential_reference_id" : "secret_name",
                  name, "placeholder_env", variable ? text_trim(variable) : NULL);
    *injection = (struct injection){binding, json_array(), NULL};
    while (rest)
        if (parse_part(strsep(&rest, ","), injection, err) < 0)
            return ERR_INVALID;

    if (json_object_get(binding, "header_name"))
        return 0;
    json_object_set_new(binding, "header_name", json_string("authorization"));
    if (!json_object_get(binding, "format") && !json_object_get(binding, "prefix"))
        json_object_set_new(binding, "format", json_string("bearer"));
    return 0;
}

static const char *name_of(const struct injection *injection)
{
    return json_get_text(injection->binding, "secret_name")
               ?: json_get_text(injection->binding, "credential_reference_id");
}

/* Higher for a narrower scope, and 0 for another sandbox's. */
static int rank(const json_t *secret, const char *sandbox_id)
{
    const json_t *scope = json_object_get(secret, "scope");
    const char *type = reply_text(scope, "type");
    if (text_equal(type, "sandbox"))
        return sandbox_id && text_equal(reply_text(scope, "id"), sandbox_id) ? 4 : 0;
    return text_equal(type, "user") ? 3 : text_equal(type, "project") ? 2 : 1;
}

static int find_hosts(struct client *client, const char *sandbox_id, struct injection *injection,
                      struct error *err)
{
    const char *name = name_of(injection);
    bool is_id = uuid_is_valid(name);
    AUTO_FREE char *path =
        xasprintf("/v1/credentials%s%s", is_id ? "" : "?name=", is_id ? "" : name);
    AUTO_JSON json_t *secrets = NULL;
    if (client_list(client, path, &secrets, err) < 0)
        return error_failure(err->code);
    const json_t *best = NULL;
    for (size_t i = 0; i < json_array_size(secrets); i++) {
        const json_t *secret = json_array_get(secrets, i);
        if ((!is_id || text_equal(reply_text(secret, "credential_reference_id"), name)) &&
            rank(secret, sandbox_id) > (best ? rank(best, sandbox_id) : 0))
            best = secret;
    }
    if (!best)
        return error_set(err, ERR_NOT_FOUND, "no such secret; see `spaceport secret ls`");

    const json_t *hosts = json_object_get(best, "allowed_hosts");
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        const char *host = json_string_value(json_array_get(hosts, i));
        if (host && *host != '*')
            json_array_append_new(injection->destinations,
                                  json_pack("{s:s, s:i}", "exact_host", host, "port", HTTPS_PORT));
    }
    if (json_array_size(injection->destinations) == 0)
        return error_set(err, ERR_INVALID, "%s names no exact host; write %s,host=NAME", name,
                         name);
    return 0;
}

/* A rule that is there may be for some paths only, and another must not widen it. */
static bool has_allow(const json_t *egress, const char *host)
{
    const json_t *rules = json_object_get(egress, "allow");
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i);
        const char *suffix = text_after(reply_text(rule, "wildcard_domain"), "*");
        if (strcasecmp(reply_text(rule, "domain"), host) == 0 ||
            (suffix && strlen(host) > strlen(suffix) &&
             strcasecmp(host + strlen(host) - strlen(suffix), suffix) == 0))
            return true;
    }
    return text_equal(reply_text(egress, "default_action"), "allow");
}

static json_t *list_in(json_t *parent, const char *key)
{
    if (!json_object_get(parent, key) || json_is_null(json_object_get(parent, key)))
        json_object_set_new(parent, key, json_array());
    return json_object_get(parent, key);
}

static int add_rule(json_t *policy, const struct injection *injection, json_t *destination)
{
    json_int_t port = json_integer_value(json_object_get(destination, "port"));
    AUTO_BUF struct buf id = {0};
    buf_printf(&id, "%s@%s", name_of(injection), reply_text(destination, "exact_host"));
    if (port != HTTPS_PORT)
        buf_printf(&id, ":%d", (int)port);
    if (injection->path_prefix)
        json_object_set(destination, "path_prefix", injection->path_prefix);
    json_t *rules = list_in(policy, RULES);
    for (size_t i = json_array_size(rules); i-- > 0;)
        if (text_equal(reply_text(json_array_get(rules, i), "rule_id"), id.data))
            json_array_remove(rules, i);
    /* The first rule for a header wins, and what was just asked for should. */
    return json_array_insert_new(rules, 0,
                                 json_pack("{s:s, s:O, s:[O]}", "rule_id", id.data, "destination",
                                           destination, "credential_header_bindings",
                                           injection->binding));
}

int injection_add(struct client *client, const char *sandbox_id, const char *text, json_t *policy,
                  struct error *err)
{
    AUTO(injection_free) struct injection injection = {0};
    if (injection_parse(text, &injection, err) < 0 ||
        (json_array_size(injection.destinations) == 0 &&
         find_hosts(client, sandbox_id, &injection, err) < 0))
        return error_failure(err->code);

    json_t *egress = json_object_get(policy, "egress");
    AUTO_JSON json_t *allows = json_array();
    for (size_t i = 0; i < json_array_size(injection.destinations); i++) {
        json_t *destination = json_array_get(injection.destinations, i);
        const char *host = reply_text(destination, "exact_host");
        if (add_rule(policy, &injection, destination) < 0)
            return error_set(err, ERR_INVALID, "the policy has no list `" RULES "` to add to");
        if (!has_allow(egress, host))
            json_array_append_new(allows, json_pack("{s:s, s:[O]}", "domain", host, "ports",
                                                    json_object_get(destination, "port")));
    }
    if (json_array_extend(list_in(egress, "allow"), allows) < 0)
        return error_set(err, ERR_INVALID, "the policy has no list `allow` to add to");
    return 0;
}
