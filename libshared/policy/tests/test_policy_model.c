/* The engine against a model that reads every rule in turn, as docs/egress.md words it. Names,
 * addresses and ports come from small sets, so that rules overlap in every way. */
#include "policy/tests/support.h"

#include "base/text.h"

#define ROUNDS 800
#define QUERIES 200
#define LIST_MAX 40

struct target {
    char name[32]; /* empty for an address */
    struct ip address;
};

struct model_rule {
    struct target target;
    bool wildcard;
    unsigned bits;
    const char *protocol;
    unsigned ports[3][2];
    size_t port_count;
    char prefix[32]; /* empty for none */
};

struct list {
    const char *place;
    struct model_rule rules[LIST_MAX];
    size_t count;
};

struct model {
    bool default_allow, has_profile;
    const char *interception;
    struct list platform_deny, platform_exempt, private_ranges, tenant_deny, deny, allow, exempt,
        profile_allow, profile_exempt;
};

struct probe {
    const char *name;
    const struct ip *address;
    bool udp;
    unsigned port;
    bool by_path;     /* only rules with paths count; otherwise only the others */
    const char *path; /* NULL for a connection */
};

/* Rules end at these, and probes go to them and to their neighbours. */
static const unsigned edge_ports[] = {1, 22, 23, 80, 443, 444, 8000, 65535};
static unsigned short seed[3];

static unsigned below(size_t bound)
{
    return nrand48(seed) % bound;
}

static void pick_name(char name[32])
{
    static const char *const labels[] = {"a.", "b.", "ab."};
    AUTO_BUF struct buf text = {0};
    for (unsigned left = 1 + below(3); left > 0; left--)
        buf_puts(&text, labels[below(ARRAY_LEN(labels))]);
    text_format(name, 32, "%stest", text.data);
}

static void pick_path(char path[32], unsigned segments)
{
    static const char *const names[] = {"/a", "/ab", "/b"};
    AUTO_BUF struct buf text = {0};
    for (; segments > 0; segments--)
        buf_puts(&text, names[below(ARRAY_LEN(names))]);
    text_format(path, 32, "%s%s", buf_text(&text), text.length && below(4) ? "" : "/");
}

static struct ip pick_address(void)
{
    static const char *const bases[] = {"192.0.2.0",  "192.0.2.0",  "198.51.100.0", "10.0.0.0",
                                        "2001:db8::", "2001:db8::", "fd12::",       "127.0.0.0"};
    struct ip ip;
    assert_true(ip_parse(bases[below(ARRAY_LEN(bases))], &ip));
    ip.bytes[15] = below(2) ? below(8) : below(256);
    return ip;
}

static bool bit_of(const struct ip *ip, unsigned bit)
{
    return ip->bytes[bit / 8] >> (7 - bit % 8) & 1;
}

enum {
    NAMES = 1,
    WILDCARDS = 2,
    PORTS = 4,
    PROTOCOLS = 8,
    ANY = NAMES | WILDCARDS | PORTS | PROTOCOLS,
};

static struct model_rule pick_rule(unsigned features)
{
    struct model_rule rule = {.bits = 128};
    if ((features & NAMES) && below(2)) {
        pick_name(rule.target.name);
        rule.wildcard = (features & WILDCARDS) && below(3) == 0;
    } else {
        rule.target.address = pick_address();
        unsigned width = ip_is_v4(&rule.target.address) ? 32 : 128;
        rule.bits -= below(20) ? below(9) : below(2) ? width : below(33);
        for (unsigned bit = rule.bits; bit < 128; bit++)
            rule.target.address.bytes[bit / 8] &= ~(0x80 >> bit % 8);
    }
    if ((features & PROTOCOLS) && below(3) == 0)
        rule.protocol = rule.target.name[0] || below(2) ? "tcp" : "udp";
    rule.port_count = (features & PORTS) && below(2) ? 1 + below(3) : 0;
    for (size_t i = 0; i < rule.port_count; i++) {
        unsigned a = below(ARRAY_LEN(edge_ports)), b = below(2) ? a : below(ARRAY_LEN(edge_ports));
        rule.ports[i][0] = edge_ports[MIN(a, b)];
        rule.ports[i][1] = edge_ports[MAX(a, b)];
    }
    return rule;
}

static void fill(struct list *list, const char *place, size_t count, unsigned features)
{
    list->place = place;
    list->count = count;
    for (size_t i = 0; i < count; i++)
        list->rules[i] = pick_rule(features);
}

static void pick_model(struct model *model)
{
    static const char *const modes[] = {NULL, "on", "off"};
    model->default_allow = below(3) == 0;
    model->has_profile = below(2);
    model->interception = modes[below(3)];
    fill(&model->platform_deny, "SPACE_EGRESS_DENY", below(3), NAMES | WILDCARDS);
    fill(&model->platform_exempt, "", below(3), NAMES | WILDCARDS);
    fill(&model->private_ranges, "", below(10), 0);
    fill(&model->tenant_deny, "tenant_deny", below(4), ANY);
    fill(&model->deny, "egress.deny", below(12), ANY);
    fill(&model->allow, "egress.allow", below(LIST_MAX), ANY);
    for (size_t i = 0; i < model->allow.count && !model->default_allow; i++)
        if (model->allow.rules[i].target.name[0] && below(2))
            pick_path(model->allow.rules[i].prefix, below(3));
    fill(&model->exempt, "", below(5), ANY & ~PROTOCOLS);
    fill(&model->profile_allow, "profiles.p.allow", 1 + below(6), ANY & ~WILDCARDS);
    fill(&model->profile_exempt, "", below(3), NAMES | PORTS);
}

/* Returns the rule's key in JSON. */
static const char *write_target(const struct model_rule *rule, struct buf *out)
{
    if (rule->target.name[0]) {
        buf_printf(out, "%s%s%s", rule->wildcard ? "*." : "", rule->target.name,
                   below(2) ? "." : "");
        return rule->wildcard ? "wildcard_domain" : "domain";
    }
    char address[IP_TEXT_SIZE];
    ip_format(&rule->target.address, address);
    buf_puts(out, address);
    if (rule->bits == 128 && below(2))
        return "ip";
    buf_printf(out, "/%u", rule->bits - (ip_is_v4(&rule->target.address) ? 96 : 0));
    return "cidr";
}

static char *as_setting(const struct list *list)
{
    struct buf text = {0};
    for (size_t i = 0; i < list->count; i++) {
        buf_puts(&text, i ? "," : "");
        write_target(&list->rules[i], &text);
    }
    return buf_take(&text);
}

static json_t *as_json(const struct list *list)
{
    json_t *array = json_array();
    for (const struct model_rule *rule = list->rules; rule < list->rules + list->count; rule++) {
        AUTO_BUF struct buf target = {0};
        const char *key = write_target(rule, &target);
        json_t *ports = rule->port_count ? json_array() : NULL;
        for (size_t i = 0; i < rule->port_count; i++)
            json_array_append_new(ports,
                                  json_sprintf("%u-%u", rule->ports[i][0], rule->ports[i][1]));
        json_array_append_new(array, json_pack("{ss ss* so* ss*}", key, target.data, "protocol",
                                               rule->protocol, "ports", ports, "path_prefix",
                                               rule->prefix[0] ? rule->prefix : NULL));
    }
    return array;
}

/* By way of the canonical form, as in production. */
static void build(const struct model *model, struct platform **platform, struct policy **policy)
{
    struct error err = {0};
    AUTO_JSON json_t *profiles =
        json_pack("{s{so so}}", "p", "allow", as_json(&model->profile_allow),
                  "tls_interception_exemptions", as_json(&model->profile_exempt));
    AUTO_FREE char *profiles_text = json_format(profiles),
                   *deny = as_setting(&model->platform_deny);
    AUTO_FREE char *exempt = as_setting(&model->platform_exempt);
    AUTO_FREE char *private_cidrs = as_setting(&model->private_ranges);
    AUTO_JSON json_t *written = json_pack(
        "{s{ss so so} ss* so}", "egress", "default_action", model->default_allow ? "allow" : "deny",
        "allow", as_json(&model->allow), "deny", as_json(&model->deny), "tls_interception",
        model->interception, "tls_interception_exemptions", as_json(&model->exempt));
    json_t *canonical = NULL;
    if (load_platform((struct operator_settings){profiles_text, deny, exempt, private_cidrs},
                      platform, &err) < 0 ||
        policy_normalize(written, &canonical, &err) < 0)
        fail_msg("%s", err.message);

    AUTO_JSON json_t *network =
        json_pack("{so s[s] so}", "policy", canonical, "profiles",
                  model->has_profile ? "p" : "gone", "tenant_deny", as_json(&model->tenant_deny));
    AUTO_FREE char *text = json_format(network);
    assert_int_equal(policy_compile(*platform, text, policy, &err), 0);
}

static bool covers_target(const struct model_rule *rule, const struct probe *probe, bool by_name)
{
    if (by_name != (rule->target.name[0] != '\0') || (by_name ? !probe->name : !probe->address))
        return false;
    if (by_name && !rule->wildcard)
        return text_equal(probe->name, rule->target.name);
    if (by_name) {
        for (const char *dot = probe->name; (dot = strchr(dot, '.')); dot++)
            if (text_equal(dot + 1, rule->target.name))
                return true;
        return false;
    }
    for (unsigned bit = rule->bits; bit > 0; bit--)
        if (bit_of(probe->address, bit - 1) != bit_of(&rule->target.address, bit - 1))
            return false;
    return ip_is_v4(probe->address) == ip_is_v4(&rule->target.address);
}

static bool covers_service(const struct model_rule *rule, const struct probe *probe)
{
    bool covered = rule->port_count == 0;
    for (size_t i = 0; i < rule->port_count; i++)
        covered |= rule->ports[i][0] <= probe->port && probe->port <= rule->ports[i][1];
    return covered && (!rule->protocol || text_equal(rule->protocol, probe->udp ? "udp" : "tcp"));
}

static bool covers_path(const struct model_rule *rule, const struct probe *probe)
{
    if (probe->by_path != (rule->prefix[0] != '\0'))
        return false;
    if (!probe->path || text_equal(probe->path, rule->prefix))
        return true;
    const char *rest = text_after(probe->path, rule->prefix);
    return rest && (rest[0] == '/' || rest[-1] == '/');
}

/* In one list or two, rules with ports first. Writes the rule's place to *out. */
static const struct model_rule *search(const struct list *a, const struct list *b,
                                       const struct probe *probe, bool by_name, struct verdict *out)
{
    for (int with_ports = 1; with_ports >= 0; with_ports--) {
        for (const struct list *list = a; list; list = list == a ? b : NULL) {
            for (size_t i = 0; i < list->count; i++) {
                const struct model_rule *rule = &list->rules[i];
                if ((rule->port_count > 0) != with_ports || !covers_service(rule, probe) ||
                    !covers_target(rule, probe, by_name) || !covers_path(rule, probe))
                    continue;
                text_format(out->rule, sizeof(out->rule), "%s[%zu] ", list->place, i);
                out->by_wildcard = rule->wildcard;
                return rule;
            }
        }
    }
    return NULL;
}

static bool holds(const struct list *list, const struct probe *probe, struct verdict *out)
{
    return search(list, NULL, probe, true, out) || search(list, NULL, probe, false, out);
}

static const char *refusal(const struct model *model, const struct probe *probe,
                           struct verdict *out)
{
    struct verdict unused;
    enum ip_class class = probe->address ? ip_classify(probe->address) : IP_PUBLIC;
    if (class == IP_BLOCKED)
        return "blocked_address";
    if (class == IP_PRIVATE && !holds(&model->private_ranges, probe, &unused))
        return "private_address";
    if (holds(&model->platform_deny, probe, out))
        return "platform_denied";
    if (holds(&model->tenant_deny, probe, out))
        return "tenant_denied";
    return holds(&model->deny, probe, out) ? "denied" : NULL;
}

static bool intercepts(const struct model *model, const struct probe *probe,
                       const struct verdict *verdict)
{
    struct verdict unused;
    const char *mode = model->interception ?: "";
    if (probe->udp || text_equal(mode, "off") || holds(&model->exempt, probe, &unused) ||
        holds(&model->platform_exempt, probe, &unused) ||
        (model->has_profile && holds(&model->profile_exempt, probe, &unused)))
        return false;
    if (!verdict->allowed)
        return probe->name;
    return verdict->grant == GRANT_NAME || text_equal(mode, "on");
}

static struct verdict predict(const struct model *model, const struct probe *probe)
{
    struct verdict out = {0};
    if ((out.reason = refusal(model, probe, &out))) {
        out.intercept = intercepts(model, probe, &out);
        return out;
    }

    const struct list *profile = model->has_profile ? &model->profile_allow : NULL;
    const struct model_rule *rule =
        probe->udp ? NULL : search(&model->allow, profile, probe, true, &out);
    struct probe any_path = *probe;
    any_path.by_path = true;
    out.by_wildcard &= !model->default_allow;
    bool by_address = !rule && search(&model->allow, profile, probe, false, &out);
    out.by_path =
        !rule && !by_address && !probe->udp && search(&model->allow, NULL, &any_path, true, &out);
    if (rule || out.by_path)
        out.grant = GRANT_NAME;
    else if (by_address)
        out.grant = GRANT_ADDRESS;
    else if (model->default_allow)
        out.grant = GRANT_DEFAULT;
    out.allowed = out.grant != GRANT_NONE;
    out.reason = !out.allowed                 ? "default_deny"
                 : out.grant == GRANT_DEFAULT ? "default_allow"
                                              : "allowed";
    out.opaque = rule && !model->default_allow
                     ? rule->port_count > 0 && probe->port != 80 && probe->port != 443
                     : out.allowed && !out.by_path;

    out.intercept = intercepts(model, probe, &out);
    return out;
}

static bool predict_lookup(const struct model *model, const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(edge_ports); i++)
        for (unsigned port = edge_ports[i]; port <= MIN(edge_ports[i] + 1, 65535); port++)
            if (predict(model, &(struct probe){.name = name, .port = port}).allowed)
                return true;
    return false;
}

/* Another spelling of an IPv4 address, now and then. */
static struct ip respell(struct ip ip)
{
    struct ip nat64 = {{0x00, 0x64, 0xff, 0x9b}}, six_to_four = {{0x20, 0x02, [15] = 1}};
    memcpy(nat64.bytes + 12, ip.bytes + 12, 4);
    memcpy(six_to_four.bytes + 2, ip.bytes + 12, 4);
    return !ip_is_v4(&ip) || below(2) ? ip : below(2) ? nat64 : six_to_four;
}

/* The engine gets the path by a detour, as a guest might write it. */
static const char *compare_a_request(const struct model *model, const struct policy *policy,
                                     struct probe probe, struct verdict got, int round)
{
    char path[32];
    pick_path(path, below(4));
    AUTO_FREE char *written = xasprintf("%s/./..%s", below(2) ? "/%61" : "/b", path);
    AUTO_BUF struct buf normal = {0};
    struct error err;
    assert_int_equal(path_normalize(written, strlen(written), &normal, &err), 0);
    policy_decide_path(policy, probe.name, probe.port, normal.data, &got);

    probe.by_path = true;
    probe.path = path;
    struct verdict wanted = {0};
    const struct model_rule *rule = search(&model->allow, NULL, &probe, true, &wanted);
    if (got.allowed != (rule != NULL) || got.opaque || !text_after(got.rule, wanted.rule) ||
        !text_equal(got.path_prefix ?: "", rule ? rule->prefix : ""))
        fail_msg("round %d: %s is %s by %s", round, written, got.reason, got.rule);
    return rule ? "allowed by path" : got.reason;
}

/* Returns the reason that both gave. */
static const char *compare_a_flow(const struct model *model, const struct policy *policy, int round)
{
    struct target target = {.address = pick_address()};
    pick_name(target.name);
    struct ip spelled = respell(target.address);
    unsigned form = below(3), port = edge_ports[below(ARRAY_LEN(edge_ports))] + below(3) - 1;
    struct probe probe = {form != 0 ? target.name : NULL, form != 1 ? &target.address : NULL,
                          below(4) == 0, .port = MIN(port, 65535)};

    struct verdict got, wanted = predict(model, &probe);
    policy_decide(policy, probe.name, probe.address ? &spelled : NULL,
                  probe.udp ? TRANSPORT_UDP : TRANSPORT_TCP, probe.port, &got);
    if (got.allowed != wanted.allowed || got.grant != wanted.grant ||
        got.by_path != wanted.by_path || got.intercept != wanted.intercept ||
        got.opaque != wanted.opaque || got.by_wildcard != wanted.by_wildcard ||
        !text_equal(got.reason, wanted.reason) || !text_after(got.rule, wanted.rule))
        fail_msg("round %d, port %u: %s by %s, but the model says %s by %s", round, probe.port,
                 got.reason, got.rule, wanted.reason, wanted.rule);
    return got.by_path ? compare_a_request(model, policy, probe, got, round) : got.reason;
}

static void the_engine_agrees_with_the_model(UNUSED void **state)
{
    AUTO_FREE struct model *model = xcalloc(1, sizeof(*model));
    AUTO_JSON json_t *reasons = json_object();
    for (int round = 0; round < ROUNDS; round++) {
        memcpy(seed, (unsigned short[]){round, 7, round}, sizeof(seed));
        pick_model(model);
        struct platform *platform = NULL;
        struct policy *policy = NULL;
        build(model, &platform, &policy);

        for (int i = 0; i < QUERIES; i++)
            json_object_set(reasons, compare_a_flow(model, policy, round), json_true());
        for (int i = 0; i < QUERIES / 10; i++) {
            char name[32];
            struct verdict got;
            pick_name(name);
            policy_decide_lookup(policy, name, &got);
            if (got.allowed != predict_lookup(model, name))
                fail_msg("round %d: the lookup of %s is %s", round, name, got.reason);
        }
        policy_free(policy);
        platform_free(platform);
    }
    assert_int_equal(json_object_size(reasons), 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_engine_agrees_with_the_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
