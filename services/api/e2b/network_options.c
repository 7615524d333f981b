/* E2B allows all that is not denied, and its allows override its denies. A policy says the same
 * with `precedence: allow`, which reaches no further than the policy's own denies. Denying
 * 0.0.0.0/0 becomes the default action, so that names do not even resolve, and IPv6 is closed too.
 *
 * The options are shown by reading the policy back, since the native API may have changed it. Its
 * `notes` keep the two things that cannot be read back. */
#include "e2b/network_options.h"

#include "base/text.h"
#include "dialect/proxy_head.h"
#include "dialect/shape.h"
#include "e2b/header_rules.h"
#include "e2b/network.h"
#include "e2b/target.h"
#include "policy/policy.h"
#include "settings/settings.h"

#include <string.h>

#define EVERYWHERE "0.0.0.0/0"
#define DNS_SERVERS_MAX 10
#define TLS_PORTS_MAX 128
#define PORT_VARIABLE "${PORT}"
#define NOTE_INTERNET "e2b_allow_internet_access"
#define NOTE_DNS "e2b_dns_servers"

/* E2B takes a range that has bits set after its prefix, and ignores them. */
static json_t *range_rule(const char *text)
{
    AUTO_FREE char *address = xstrndup(text, strcspn(text, "/"));
    unsigned offset = strchr(address, ':') ? 0 : 96;
    struct ip ip;
    uint64_t bits;
    if (!ip_parse(address, &ip) || !text_to_u64(strchr(text, '/') + 1, 128 - offset, &bits))
        return json_pack("{s:s}", "cidr", text);
    for (unsigned bit = (unsigned)bits + offset; bit < 128; bit++)
        ip.bytes[bit / 8] &= ~(0x80 >> bit % 8);
    char first[IP_TEXT_SIZE];
    ip_format(&ip, first);
    return json_pack("{s:o}", "cidr", json_sprintf("%s/%u", first, (unsigned)bits));
}

static json_t *entry_rule(const char *text)
{
    struct ip ip;
    if (strchr(text, '/') && !strstr(text, "//"))
        return range_rule(text);
    const char *kind = ip_parse(text, &ip) ? "ip" : *text == '*' ? "wildcard_domain" : "domain";
    return json_pack("{s:s}", kind, text);
}

static bool is_for_names(const json_t *rule)
{
    return json_object_get(rule, "domain") || json_object_get(rule, "wildcard_domain");
}

static const char *rule_text(const json_t *rule)
{
    return json_get_text(rule, "domain") ?: json_get_text(rule, "wildcard_domain") ?: json_get_text(rule, "ip") ?: json_get_text(rule, "cidr");
}

static int parse_entries(const json_t *entries, const char *field, json_t **ret, struct error *err)
{
    AUTO_JSON json_t *rules = json_array();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        if (!json_is_string(json_array_get(entries, i)))
            return error_set(err, ERR_INVALID, "%s[%zu]: expected a string", field, i);
        AUTO_FREE char *text = xstrdup(json_string_value(json_array_get(entries, i)));
        json_array_append_new(rules, entry_rule(text_trim(text)));
    }
    if (policy_normalize_rules(rules, ret, err) < 0)
        return error_set(err, ERR_INVALID, "%s%s%s", field, *err->message == '[' ? "" : ": ",
                         err->message);
    return 0;
}

static bool has_names(const json_t *rules)
{
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (is_for_names(json_array_get(rules, i)))
            return true;
    return false;
}

/* Returns whether there was a rule for all of IPv4, and removes it if asked to. */
static bool find_everywhere(json_t *rules, bool removes)
{
    bool found = false;
    for (size_t i = json_array_size(rules); i-- > 0;) {
        bool is_match = text_equal(rule_text(json_array_get(rules, i)), EVERYWHERE);
        found |= is_match;
        if (is_match && removes)
            json_array_remove(rules, i);
    }
    return found;
}

/* The gateway answers for port 53 everywhere, so no server is needed, and none is the default. */
static int allow_dns_servers(const json_t *servers, json_t *allow, struct error *err)
{
    bool applies = has_names(allow);
    if (json_array_size(servers) > DNS_SERVERS_MAX)
        return error_set(err, ERR_INVALID, "dnsServers: there may be at most %d", DNS_SERVERS_MAX);
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const char *text = json_string_value(json_array_get(servers, i)) ?: "";
        struct ip ip;
        if (strchr(text, ':') || !ip_parse(text, &ip))
            return error_set(err, ERR_INVALID, "dnsServers[%zu]: expected an IPv4 address", i);
        if (applies)
            json_array_append_new(allow, json_pack("{s:s}", "ip", text));
    }
    return 0;
}

int network_options_policy(const json_t *network, const json_t *internet, json_t *values,
                           json_t **ret, struct error *err)
{
    json_t *allow_out = NULL, *deny_out = NULL, *servers = NULL, *rules = NULL;
    if (internet && !json_is_null(internet) && !json_is_boolean(internet))
        return error_set(err, ERR_INVALID, "`allow_internet_access` must be true or false");
    const json_t *proxy = json_object_get(network, "egressProxy");
    if (proxy && !json_is_null(proxy))
        return error_set(
            err, ERR_INVALID,
            "Spaceport does not support `egressProxy`; an operator can send all egress "
            "through a proxy with SPACE_GATEWAY_UPSTREAM_PROXY");
    if (network && shape_unpack(network,
                                MEMBERS({"allowOut", JSON_ARRAY, false, &allow_out},
                                        {"denyOut", JSON_ARRAY, false, &deny_out},
                                        {"dnsServers", JSON_ARRAY, false, &servers},
                                        {"rules", JSON_OBJECT, false, &rules}),
                                err) < 0)
        return ERR_INVALID;

    AUTO_JSON json_t *allow = NULL, *deny = NULL, *header_rules = NULL;
    if (parse_entries(allow_out, "allowOut", &allow, err) < 0 ||
        parse_entries(deny_out, "denyOut", &deny, err) < 0 ||
        allow_dns_servers(servers, allow, err) < 0 ||
        header_rules_parse(rules, values, &header_rules, err) < 0)
        return ERR_INVALID;
    if (has_names(deny))
        return error_set(err, ERR_INVALID, "denyOut: it takes addresses and ranges, but no names");

    bool allows_all = find_everywhere(allow, false);
    bool denies_all = find_everywhere(deny, !allows_all) || json_is_false(internet);
    bool overlaps = json_array_size(allow) > 0 && json_array_size(deny) > 0;
    AUTO_JSON json_t *notes =
        json_pack("{s:O*, s:O*}", NOTE_INTERNET, json_is_boolean(internet) ? internet : NULL,
                  NOTE_DNS, servers);
    AUTO_JSON json_t *policy = json_pack(
        "{s:{s:s, s:s*, s:O, s:O}, s:O, s:O*}", "egress", "default_action",
        denies_all && !allows_all ? "deny" : "allow", "precedence", overlaps ? "allow" : NULL,
        "allow", allow, "deny", deny, "network_credential_rules", header_rules, "notes",
        json_object_size(notes) > 0 ? notes : NULL);
    return policy_normalize(policy, ret, err) < 0 ? error_wrap(err, "as a policy") : 0;
}

static char *expand_mask(const char *mask, int port)
{
    AUTO_BUF struct buf host = {0};
    for (const char *at; (at = strstr(mask, PORT_VARIABLE)); mask = at + strlen(PORT_VARIABLE))
        buf_printf(&host, "%.*s%d", (int)(at - mask), mask, port);
    buf_puts(&host, mask);
    return buf_take(&host);
}

static int check_tls_ports(const json_t *ports, struct error *err)
{
    if (json_array_size(ports) > TLS_PORTS_MAX)
        return error_set(err, ERR_INVALID, "httpsPorts: there may be at most %d", TLS_PORTS_MAX);
    for (size_t i = 0; i < json_array_size(ports); i++) {
        json_int_t port = json_integer_value(json_array_get(ports, i));
        if (port < 1 || port > UINT16_MAX || port == E2B_ENVD_PORT)
            return error_set(err, ERR_INVALID,
                             "httpsPorts[%zu]: expected a port from 1 to 65535, other than %d", i,
                             E2B_ENVD_PORT);
    }
    return 0;
}

int network_options_ingress(const json_t *network, json_t **ret, struct error *err)
{
    json_t *is_public = NULL, *loopback = NULL, *mask = NULL, *ports = NULL;
    if ((network && shape_unpack(network,
                                 MEMBERS({"allowPublicTraffic", JSON_TRUE, false, &is_public},
                                         {"exposeLocalhostPorts", JSON_TRUE, false, &loopback},
                                         {"maskRequestHost", JSON_STRING, false, &mask},
                                         {"httpsPorts", JSON_ARRAY, false, &ports}),
                                 err) < 0) ||
        check_tls_ports(ports, err) < 0)
        return ERR_INVALID;
    if (json_is_true(is_public) && !settings.preview_public)
        return error_set(err, ERR_INVALID,
                         "allowPublicTraffic: the operator has turned public ports off");
    AUTO_FREE char *longest = expand_mask(json_string_value(mask) ?: "", UINT16_MAX);
    if (*longest && !proxy_host_is_valid(longest))
        return error_set(err, ERR_INVALID,
                         "maskRequestHost: expected a host such as localhost:" PORT_VARIABLE
                         ", of at most %d bytes",
                         HOST_HEADER_MAX);
    *ret =
        json_pack("{s:i, s:b, s:o*, s:O*, s:O*}", "version", 1, "public", !json_is_false(is_public),
                  "skips_loopback", json_is_false(loopback) ? json_true() : NULL, "host_mask",
                  *longest ? mask : NULL, "tls_ports", json_array_size(ports) > 0 ? ports : NULL);
    return 0;
}

bool e2b_ingress_is_public(const json_t *ingress)
{
    return settings.preview_public && json_is_true(json_object_get(ingress, "public"));
}

char *ingress_host(const json_t *ingress, int port)
{
    const char *mask = json_get_text(ingress, "host_mask");
    return mask ? expand_mask(mask, port) : NULL;
}

bool ingress_has_tls(const json_t *ingress, int port)
{
    const json_t *ports = json_object_get(ingress, "tls_ports");
    for (size_t i = 0; i < json_array_size(ports); i++)
        if (json_integer_value(json_array_get(ports, i)) == port)
            return true;
    return false;
}

bool ingress_skips_loopback(const json_t *ingress)
{
    return json_is_true(json_object_get(ingress, "skips_loopback"));
}

static json_t *render_entries(const json_t *rules)
{
    json_t *entries = json_array();
    for (size_t i = 0; i < json_array_size(rules); i++)
        json_array_append_new(entries, json_string(rule_text(json_array_get(rules, i))));
    return entries;
}

static void hide_dns_servers(json_t *entries, const json_t *servers)
{
    for (size_t i = json_array_size(servers); i-- > 0;)
        if (json_equal(json_array_get(servers, i),
                       json_array_get(entries, json_array_size(entries) - 1)))
            json_array_remove(entries, json_array_size(entries) - 1);
}

static json_t *unless_empty(json_t *list)
{
    return json_array_size(list) + json_object_size(list) > 0 ? list : NULL;
}

/* Anyone may have written the notes, and clients are strict about types. */
static json_t *noted_servers(const json_t *notes)
{
    json_t *servers = json_object_get(notes, NOTE_DNS);
    AUTO_JSON json_t *none = json_array();
    struct error err;
    return json_is_array(servers) && allow_dns_servers(servers, none, &err) == 0 ? servers : NULL;
}

void e2b_network_render(const json_t *policy, const json_t *ingress, json_t *details)
{
    const json_t *egress = json_object_get(policy, "egress"),
                 *notes = json_object_get(policy, "notes");
    bool is_open = text_equal(json_get_text(egress, "default_action") ?: "", "allow");
    bool is_cut_off = !is_open && json_is_false(json_object_get(notes, NOTE_INTERNET));
    json_t *servers = noted_servers(notes);
    AUTO_JSON json_t *allow = render_entries(json_object_get(egress, "allow"));
    AUTO_JSON json_t *deny = render_entries(json_object_get(egress, "deny"));
    AUTO_JSON json_t *rules =
        header_rules_render(json_object_get(policy, "network_credential_rules"));
    if (has_names(json_object_get(egress, "allow")))
        hide_dns_servers(allow, servers);
    if (!is_open && !is_cut_off)
        json_array_append_new(deny, json_string(EVERYWHERE));

    if (is_cut_off || json_is_true(json_object_get(notes, NOTE_INTERNET)))
        json_object_set_new(details, "allowInternetAccess", json_boolean(!is_cut_off));
    json_object_set_new(details, "network",
                        json_pack("{s:O*, s:O*, s:O*, s:O*, s:b, s:b, s:O*, s:O*}", "allowOut",
                                  unless_empty(allow), "denyOut", unless_empty(deny), "dnsServers",
                                  servers, "rules", unless_empty(rules), "allowPublicTraffic",
                                  e2b_ingress_is_public(ingress), "exposeLocalhostPorts",
                                  !ingress_skips_loopback(ingress), "maskRequestHost",
                                  json_object_get(ingress, "host_mask"), "httpsPorts",
                                  json_object_get(ingress, "tls_ports")));
}
