#include "core/explain.h"

#include "base/text.h"

#include <event2/http.h>
#include <string.h>

/* With more, a suggested rule has the range that they span. */
#define PORTS_LISTED_MAX 32
#define DNS_PORT 53
#define METHODS_TRIED_MAX 64

static const struct scheme {
    const char *name;
    uint16_t port; /* 0 if it must be given */
    enum transport transport;
    bool is_opaque, is_tls, is_http;
} schemes[] = {
    {"http", 80, TRANSPORT_TCP, .is_http = true},
    {"https", 443, TRANSPORT_TCP, .is_tls = true, .is_http = true},
    {"ws", 80, TRANSPORT_TCP, .is_http = true},
    {"wss", 443, TRANSPORT_TCP, .is_tls = true, .is_http = true},
    {"tls", 0, TRANSPORT_TCP, .is_tls = true},
    {"ssh", 22, TRANSPORT_TCP, .is_opaque = true},
    {"git", 9418, TRANSPORT_TCP, .is_opaque = true},
    {"tcp", 0, TRANSPORT_TCP, .is_opaque = true},
    {"udp", 0, TRANSPORT_UDP, .is_opaque = true},
    {"dns", 0, TRANSPORT_TCP, .is_opaque = false},
};

static void uri_free(struct evhttp_uri **uri)
{
    if (*uri)
        evhttp_uri_free(*uri);
}

static int parse_host(const char *text, char ret[NAME_SIZE], struct error *err)
{
    size_t length = strlen(text);
    AUTO_FREE char *bare = *text == '[' ? xstrndup(text + 1, length - 2) : xstrdup(text);
    struct ip address;
    if (!ip_parse(bare, &address))
        return name_canonicalize(text, length, ret, err);
    ip_format(&address, ret);
    return 0;
}

static void find_path(const char *url, struct attempt *attempt)
{
    const char *authority = strstr(url, "://") + 3;
    const char *path = authority + strcspn(authority, "/?#");
    size_t length = strcspn(path, "?#");
    for (bool is_last = !path[length];
         is_last && length > 0 && strchr(" \t\r\n", path[length - 1]);)
        length--;
    attempt->path = path;
    attempt->path_length = length;
}

int explain_parse_url(const char *url, struct attempt *ret, struct error *err)
{
    if (strlen(url) > EXPLAIN_URL_MAX)
        return error_set(err, ERR_INVALID, "it is over %d bytes", EXPLAIN_URL_MAX);
    AUTO_FREE char *copy = xstrdup(url);
    AUTO(uri_free)
    struct evhttp_uri *uri = evhttp_uri_parse_with_flags(text_trim(copy), EVHTTP_URI_NONCONFORMANT);
    if (!uri || !evhttp_uri_get_scheme(uri) || !evhttp_uri_get_host(uri))
        return error_set(err, ERR_INVALID, "expected SCHEME://HOST[:PORT][/PATH]");

    const struct scheme *scheme = schemes;
    while (strcasecmp(scheme->name, evhttp_uri_get_scheme(uri)) != 0)
        if (++scheme == schemes + ARRAY_LEN(schemes))
            return error_set(
                err, ERR_INVALID,
                "the schemes are http, https, ws, wss, tls, ssh, git, tcp, udp and dns");
    struct attempt attempt = {
        .transport = scheme->transport, .is_opaque = scheme->is_opaque, .is_tls = scheme->is_tls};
    if (scheme->is_http)
        find_path(url, &attempt);
    if (parse_host(evhttp_uri_get_host(uri), attempt.host, err) < 0)
        return ERR_INVALID;

    int port = evhttp_uri_get_port(uri) < 0 ? scheme->port : evhttp_uri_get_port(uri);
    if (text_equal(scheme->name, "dns")) {
        if (port != 0 || ip_parse(attempt.host, &(struct ip){0}))
            return error_set(err, ERR_INVALID, "dns:// takes the name to look up, and no port");
    } else if (port < 1 || port > UINT16_MAX) {
        return error_set(err, ERR_INVALID, "%s:// needs a port from 1 to 65535", scheme->name);
    } else if (port == DNS_PORT) {
        return error_set(
            err, ERR_INVALID,
            "port 53 ends at the gateway, whatever the rules say; ask about dns://NAME");
    }
    attempt.port = (uint16_t)port;
    *ret = attempt;
    return 0;
}

static bool is_address(const struct attempt *attempt)
{
    return ip_parse(attempt->host, &(struct ip){0});
}

static void decide_path(const struct policy *policy, const struct attempt *attempt,
                        struct verdict *verdict)
{
    AUTO_BUF struct buf path = {0};
    struct error err;
    if (attempt->is_tls && !verdict->intercept) {
        verdict->allowed = false;
        verdict->reason = "path_unreadable";
    } else if (!attempt->path) {
        return;
    } else if (path_normalize(attempt->path, attempt->path_length, &path, &err) < 0) {
        verdict->allowed = false;
        verdict->reason = "ambiguous_path";
        verdict->rule[0] = '\0';
    } else {
        policy_decide_path(policy, attempt->host, attempt->port, path.data, verdict);
    }
}

static struct verdict decide(const struct policy *policy, const struct attempt *attempt)
{
    struct verdict verdict;
    struct ip address;
    if (ip_parse(attempt->host, &address))
        policy_decide(policy, NULL, &address, attempt->transport, attempt->port, &verdict);
    else if (attempt->port == 0)
        policy_decide_lookup(policy, attempt->host, &verdict);
    else
        policy_decide(policy, attempt->host, NULL, attempt->transport, attempt->port, &verdict);
    if (verdict.allowed && attempt->is_opaque && !verdict.opaque) {
        verdict.allowed = false;
        verdict.reason = "unknown_protocol";
    }
    if (verdict.allowed && verdict.by_path)
        decide_path(policy, attempt, &verdict);
    return verdict;
}

static const char *describe(const struct verdict *verdict, const struct attempt *attempt)
{
    if (verdict->allowed && verdict->by_path && !attempt->path)
        return "allowed, but only for HTTP requests under the paths that rules list";
    if (text_equal(verdict->reason, "path_denied"))
        return "only rules with a path_prefix allow this host and port, and none covers this path";
    if (text_equal(verdict->reason, "ambiguous_path"))
        return "servers read such a path in different ways, so no path_prefix covers it";
    if (text_equal(verdict->reason, "path_unreadable"))
        return "it is allowed only by path, but its TLS is exempt or interception is off";
    if (text_equal(verdict->reason, "unknown_protocol") && verdict->by_path)
        return "a rule with a path_prefix covers only HTTP";
    if (verdict->allowed)
        return is_address(attempt) || attempt->port == 0
                   ? "allowed"
                   : "allowed, unless the name resolves to an address that is denied or private";
    if (text_equal(verdict->reason, "unknown_protocol"))
        return "a name rule covers other protocols than HTTP and TLS only on ports that it lists, "
               "and never on 80 or 443";
    if (!text_equal(verdict->reason, "default_deny"))
        return "denied, whatever else allows it";
    if (attempt->transport == TRANSPORT_UDP && !is_address(attempt))
        return "only a rule for an address covers UDP";
    return "no rule allows it";
}

static void list_credentials(const struct credentials *credentials, const struct attempt *attempt,
                             const char *method, const char *path, json_t *list)
{
    const struct credential_header *headers[CREDENTIAL_HEADERS_MAX];
    size_t count =
        credentials_match(credentials, attempt->host, attempt->port, method, path, headers);
    for (size_t i = 0; i < count; i++) {
        const struct credential_header *header = headers[i];
        AUTO_JSON json_t *entry =
            json_pack("{s:s, s:s, s:s*, s:s*, s:O*}", "rule_id", header->rule->id, "header_name",
                      header->name, "secret_name", header->secret_name, "credential_reference_id",
                      header->reference_id, "supported_http_methods", header->rule->methods);
        size_t at = 0;
        while (at < json_array_size(list) && !json_equal(json_array_get(list, at), entry))
            at++;
        if (at == json_array_size(list))
            json_array_append(list, entry);
    }
}

/* A URL has no method, so this lists what any of them would get. */
static void add_credentials(const struct credentials *credentials, const struct attempt *attempt,
                            const struct verdict *verdict, json_t *explanation)
{
    AUTO_BUF struct buf path = {0};
    struct error err;
    if (verdict->by_path)
        path_normalize(attempt->path, attempt->path_length, &path, &err);
    else
        buf_append(&path, attempt->path, attempt->path_length);
    AUTO_JSON json_t *list = json_array(), *seen = json_object();
    for (size_t i = 0; i < credentials->count; i++) {
        const json_t *methods = credentials->rules[i].methods;
        for (size_t k = 0; k < json_array_size(methods); k++) {
            const char *method = json_string_value(json_array_get(methods, k));
            if (!json_object_get(seen, method) && json_object_size(seen) < METHODS_TRIED_MAX)
                list_credentials(credentials, attempt, method, buf_text(&path), list);
            json_object_set_new(seen, method, json_true());
        }
    }
    /* No rule lists this one. */
    list_credentials(credentials, attempt, "other", buf_text(&path), list);
    if (json_array_size(list) > 0)
        json_object_set(explanation, "credentials", list);
}

int explain_attempt(const json_t *network, const struct attempt *attempt, json_t **ret,
                    struct error *err)
{
    AUTO_POLICY struct policy *policy = NULL;
    int r = network_compile(network, &policy, err);
    if (r < 0)
        return r;
    struct verdict verdict = decide(policy, attempt);
    *ret = json_pack("{s:b, s:s, s:s, s:s, s:s, s:i, s:b}", "allowed", verdict.allowed, "rule",
                     verdict.rule, "reason", verdict.reason, "message", describe(&verdict, attempt),
                     "host", attempt->host, "port", attempt->port, "intercepted",
                     verdict.allowed && verdict.intercept && attempt->port && !attempt->is_opaque);
    if (policy_credentials(policy) && verdict.allowed && verdict.intercept && attempt->is_tls &&
        attempt->path)
        add_credentials(policy_credentials(policy), attempt, &verdict, *ret);
    return 0;
}

/* Why no allow of the sandbox's own could serve the attempt, or NULL. */
static const char *obstacle(const struct verdict *verdict, const struct attempt *attempt)
{
    /* A rule for another protocol would open every path on its port as well. */
    if (!verdict->allowed && verdict->by_path)
        return verdict->reason;
    if (!verdict->allowed && !text_equal(verdict->reason, "default_deny") &&
        !text_equal(verdict->reason, "unknown_protocol") &&
        !text_equal(verdict->reason, "path_denied"))
        return verdict->reason;
    if (is_address(attempt))
        return attempt->port == 0 ? "not_a_name" : NULL;
    if (attempt->transport == TRANSPORT_UDP)
        return "udp_needs_address";
    return attempt->is_opaque && (attempt->port == 80 || attempt->port == 443) ? "unknown_protocol"
                                                                               : NULL;
}

struct suggestion {
    const struct policy *current, *profiles;
    json_t *allow, *left_out;
};

static void leave_out(struct suggestion *suggestion, const struct attempt *attempt,
                      const char *reason, const char *rule)
{
    AUTO_JSON json_t *entry = json_pack("{s:s, s:i, s:s, s:s}", "host", attempt->host, "port",
                                        attempt->port, "reason", reason, "rule", rule);
    json_t *list = suggestion->left_out;
    if (!json_equal(entry, json_array_get(list, json_array_size(list) - 1)))
        json_array_append(list, entry);
}

static json_t *make_rule(const struct attempt *attempt, json_t *ports)
{
    size_t count = json_array_size(ports);
    json_t *rule = json_pack("{s:s}", is_address(attempt) ? "ip" : "domain", attempt->host);
    if (is_address(attempt))
        json_object_set_new(rule, "protocol",
                            json_string(attempt->transport == TRANSPORT_UDP ? "udp" : "tcp"));
    if (count > PORTS_LISTED_MAX)
        json_object_set_new(
            rule, "ports",
            json_pack("[o]",
                      json_sprintf("%d-%d", (int)json_integer_value(json_array_get(ports, 0)),
                                   (int)json_integer_value(json_array_get(ports, count - 1)))));
    else if (count > 0)
        json_object_set(rule, "ports", ports);
    return rule;
}

/* Takes the rule. */
static void add_rule(struct suggestion *suggestion, const struct attempt *attempt, json_t *rule)
{
    AUTO_JSON json_t *written =
        json_pack("{s:{s:s, s:[o]}}", "egress", "default_action", "deny", "allow", rule);
    AUTO_JSON json_t *canonical = NULL;
    struct error err;
    if (json_array_size(suggestion->allow) == POLICY_RULES_MAX)
        leave_out(suggestion, attempt, "too_many_rules", "");
    else if (policy_normalize(written, &canonical, &err) < 0)
        leave_out(suggestion, attempt, "no_rule_can_name_it", "");
    else
        json_array_extend(suggestion->allow,
                          json_object_get(json_object_get(canonical, "egress"), "allow"));
}

/* Keeps the prefix that allows the attempt, or else makes one of its path. `seen` is a set. */
static void suggest_path(struct suggestion *suggestion, const struct attempt *attempt,
                         const struct verdict *verdict, json_t *seen)
{
    AUTO_BUF struct buf prefix = {0};
    struct error err;
    if (verdict->allowed)
        buf_puts(&prefix, verdict->path_prefix);
    else
        path_normalize(attempt->path, attempt->path_length, &prefix, &err);
    AUTO_FREE char *key = xasprintf("%u%s", attempt->port, buf_text(&prefix));
    if (json_object_get(seen, key))
        return;
    json_object_set_new(seen, key, json_true());

    AUTO_JSON json_t *ports = attempt->port ? json_pack("[i]", attempt->port) : NULL;
    json_t *rule = make_rule(attempt, ports);
    json_object_set_new(rule, "path_prefix", json_string(buf_text(&prefix)));
    add_rule(suggestion, attempt, rule);
}

/* For attempts with one host and transport. A name that was only looked up gets no ports. */
static void suggest_rule(struct suggestion *suggestion, const struct attempt *attempts,
                         size_t count)
{
    AUTO_JSON json_t *ports = json_array(), *prefixes = json_object();
    const struct attempt *needed = NULL;
    for (const struct attempt *attempt = attempts; attempt < attempts + count; attempt++) {
        if (attempt->port == 0 && attempts[count - 1].port != 0)
            continue;
        struct verdict verdict = decide(suggestion->current, attempt);
        const char *reason = obstacle(&verdict, attempt);
        if (reason) {
            leave_out(suggestion, attempt, reason, reason == verdict.reason ? verdict.rule : "");
        } else if (verdict.allowed ? verdict.by_path : text_equal(verdict.reason, "path_denied")) {
            /* A connection needs no rule besides those of its requests. */
            if (attempt->path || attempt + 1 == attempts + count ||
                attempt[1].port != attempt->port)
                suggest_path(suggestion, attempt, &verdict, prefixes);
        } else if (!decide(suggestion->profiles, attempt).allowed) {
            if (attempt->port && (!needed || needed->port != attempt->port))
                json_array_append_new(ports, json_integer(attempt->port));
            needed = attempt;
        }
    }
    if (needed)
        add_rule(suggestion, needed, make_rule(needed, ports));
}

int explain_suggest(const json_t *network, const struct attempt *attempts, size_t count,
                    json_t **ret, struct error *err)
{
    AUTO_JSON json_t *bare = json_pack("{s:O*}", "profiles", json_object_get(network, "profiles"));
    AUTO_POLICY struct policy *current = NULL, *profiles = NULL;
    if (network_compile(network, &current, err) < 0 || network_compile(bare, &profiles, err) < 0)
        return error_failure(err->code);

    struct suggestion suggestion = {current, profiles, json_array(), json_array()};
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && text_equal(attempts[end].host, attempts[first].host) &&
               attempts[end].transport == attempts[first].transport)
            end++;
        suggest_rule(&suggestion, attempts + first, end - first);
    }

    const json_t *own = json_object_get(network, "policy");
    json_t *policy = json_is_object(own)
                         ? json_deep_copy(own)
                         : json_pack("{s:s, s:{s:[]}}", "version", "v1", "egress", "deny");
    json_object_update_new(
        json_object_get(policy, "egress"),
        json_pack("{s:s, s:o}", "default_action", "deny", "allow", suggestion.allow));
    *ret = json_pack("{s:o, s:o}", "policy", policy, "left_out", suggestion.left_out);
    return 0;
}
