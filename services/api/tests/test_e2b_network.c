/* E2B's network options, as the policy engine then decides them. No packet is sent. */
#include "base/text.h"
#include "crypto/base64.h"
#include "e2b/network.h"
#include "e2b/network_options.h"
#include "e2b/port_host.h"
#include "policy/tests/support.h"
#include "tests/random.h"
#include "json/tests/quoted.h"

#define ROUNDS 1500
#define ENTRIES_MAX 5
#define FIRST_ADDRESS 0xcb007100 /* 203.0.113.0 */
#define ADDRESSES 32

static const char *const names[] = {"a.test",  "x.a.test",        "y.x.a.test",   "b.test",
                                    "xa.test", "platform.a.test", "tenant.a.test"};
static const char *const patterns[] = {"a.test", "*.a.test",        "*.x.a.test",
                                       "B.test", "platform.a.test", "tenant.a.test"};

struct entry {
    const char *pattern; /* or NULL for addresses */
    uint32_t address;
    unsigned bits;
};

struct list {
    struct entry entries[ENTRIES_MAX];
    size_t count;
};

static json_t *draw_list(uint64_t *seed, bool has_names, struct list *list)
{
    json_t *texts = json_array();
    list->count = random_below(seed, ENTRIES_MAX);
    for (size_t i = 0; i < list->count; i++) {
        struct entry *entry = &list->entries[i];
        *entry =
            (struct entry){NULL, FIRST_ADDRESS + (uint32_t)random_below(seed, ADDRESSES),
                           random_below(seed, 9) == 0 ? 0 : 27 + (unsigned)random_below(seed, 6)};
        if (has_names && random_below(seed, 2))
            entry->pattern = patterns[random_below(seed, ARRAY_LEN(patterns))];
        unsigned last = entry->address & 0xff;
        json_array_append_new(texts, entry->pattern ? json_string(entry->pattern)
                                     : entry->bits == 32
                                         ? json_sprintf("203.0.113.%u", last)
                                         : json_sprintf("203.0.113.%u/%u", last, entry->bits));
    }
    return texts;
}

static bool list_has(const struct list *list, const char *name, uint32_t address)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct entry *entry = &list->entries[i];
        if (!entry->pattern) {
            if (((uint64_t)(entry->address ^ address) >> (32 - entry->bits)) == 0)
                return true;
        } else if (name) {
            const char *tail = text_after(entry->pattern, "*");
            if (tail ? strlen(name) > strlen(tail) &&
                           text_equal(name + strlen(name) - strlen(tail), tail)
                     : strcasecmp(name, entry->pattern) == 0)
                return true;
        }
    }
    return false;
}

static struct policy *compile(const struct platform *platform, json_t *document)
{
    AUTO_JSON json_t *network =
        quoted_json("{'tenant_deny':[{'domain':'tenant.a.test'},{'ip':'203.0.113.9'}]}");
    json_object_set(network, "policy", document);
    AUTO_FREE char *text = json_format(network);
    struct policy *policy = NULL;
    struct error err;
    assert_int_equal(policy_compile(platform, text, &policy, &err), 0);
    return policy;
}

static json_t *translate(const json_t *options, const json_t *internet, json_t *values)
{
    json_t *document = NULL;
    struct error err;
    if (network_options_policy(options, internet, values, &document, &err) < 0)
        fail_msg("%s", err.message);
    return document;
}

static void check_against_model(const struct policy *policy, const struct list *allow,
                                const struct list *deny, bool is_cut_off)
{
    struct verdict verdict;
    for (size_t n = 0; n <= ARRAY_LEN(names); n++) {
        const char *name = n < ARRAY_LEN(names) ? names[n] : NULL;
        for (uint32_t last = 0; last <= ADDRESSES; last++) {
            uint32_t address = FIRST_ADDRESS + last;
            bool is_forbidden = last == 5 || last == 9 || text_after(name ?: "", "platform.") ||
                                text_after(name ?: "", "tenant.");
            bool is_denied = is_cut_off || list_has(deny, NULL, address);
            struct ip ip = ip_from_v4(address);
            policy_decide(policy, name, &ip, TRANSPORT_TCP, 443, &verdict);
            assert_int_equal(verdict.allowed,
                             !is_forbidden && (list_has(allow, name, address) || !is_denied));
            policy_decide(policy, name, &ip, TRANSPORT_UDP, 443, &verdict);
            assert_int_equal(verdict.allowed,
                             !is_forbidden && (list_has(allow, NULL, address) || !is_denied));
        }
        /* An address beyond every range but 0.0.0.0/0 tells whether all is denied, or allowed. */
        if (name && !text_after(name, "platform.") && !text_after(name, "tenant.")) {
            policy_decide_lookup(policy, name, &verdict);
            assert_int_equal(verdict.allowed,
                             list_has(allow, name, 1) || !(is_cut_off || list_has(deny, NULL, 1)));
        }
    }
    static const char *const never[] = {"169.254.169.254", "127.0.0.1", "10.0.0.1"};
    for (size_t i = 0; i < ARRAY_LEN(never); i++) {
        struct ip ip;
        assert_true(ip_parse(never[i], &ip));
        policy_decide(policy, "a.test", &ip, TRANSPORT_TCP, 443, &verdict);
        assert_false(verdict.allowed);
    }
}

static void allows_beat_denies_but_not_the_platform_s_or_the_tenant_s(UNUSED void **state)
{
    struct platform *platform = NULL;
    struct error err;
    assert_int_equal(
        load_platform((struct operator_settings){.deny = "platform.a.test,203.0.113.5"}, &platform,
                      &err),
        0);
    uint64_t seed = 0x9e3779b97f4a7c15;
    for (int round = 0; round < ROUNDS; round++) {
        struct list allow, deny;
        AUTO_JSON json_t *options = json_pack("{s:o}", "allowOut", draw_list(&seed, true, &allow));
        json_object_set_new(options, "denyOut", draw_list(&seed, false, &deny));
        bool is_cut_off = random_below(&seed, 5) == 0;
        AUTO_JSON json_t *document = translate(options, json_boolean(!is_cut_off), NULL);

        /* What is shown means the same when it is sent back. */
        AUTO_JSON json_t *details = json_object();
        e2b_network_render(document, NULL, details);
        AUTO_JSON json_t *again = translate(json_object_get(details, "network"),
                                            json_object_get(details, "allowInternetAccess"), NULL);
        struct policy *policy = compile(platform, round % 3 ? document : again);
        check_against_model(policy, &allow, &deny, is_cut_off);
        policy_free(policy);
    }
    platform_free(platform);
}

static void options_are_shown_as_they_were_given(UNUSED void **state)
{
    AUTO_JSON json_t *options =
        quoted_json("{'allowOut':['a.test','192.0.2.1'],'denyOut':['192.0.2.0/24','0.0.0.0/"
                    "0'],'dnsServers':['192.0.2.53'],"
                    "'rules':{'a.test':[{'transform':{'headers':{'x':'a ${e2b.secrets.k} b "
                    "${e2b.secrets.j}!'}}}]},"
                    "'allowPublicTraffic':false,'exposeLocalhostPorts':false,'maskRequestHost':'${"
                    "PORT}.x:${PORT}','httpsPorts':[3000]}");
    AUTO_JSON json_t *document = translate(options, NULL, NULL), *ingress = NULL,
                     *details = json_object();
    struct error err;
    assert_int_equal(network_options_ingress(options, &ingress, &err), 0);
    e2b_network_render(document, ingress, details);
    assert_true(json_equal(json_object_get(details, "network"), options));
    assert_int_equal(json_array_size(json_object_get(json_object_get(document, "egress"), "allow")),
                     3);
    AUTO_FREE char *host = ingress_host(ingress, 81);
    assert_string_equal(host, "81.x:81");
}

static void only_the_rules_that_fit_a_host_best_apply(UNUSED void **state)
{
    AUTO_JSON json_t *options = quoted_json(
        "{'rules':{'*.test':[{'transform':{'headers':{'Wide':'first-value'}}},{'transform':{'"
        "headers':{'wide':'hidden-value'}}}],"
        "'*.A.test':[{'transform':{'headers':{'near':'${e2b.secrets.k}:${e2b.secrets.j}'}}}],"
        "'x.a.test':[{'transform':{'headers':{'exact':'${e2b.secrets.k}'}}}],'quiet.a.test':[]}}");
    AUTO_JSON json_t *values = json_array();
    AUTO_JSON json_t *document = translate(options, NULL, values);
    AUTO_FREE char *text = json_format(document);
    assert_null(strstr(text, "-value"));
    assert_int_equal(json_array_size(values), 1);
    assert_string_equal(json_get_text(json_array_get(values, 0), "value"), "hidden-value");

    AUTO(credentials_release) struct credentials *credentials = NULL;
    struct error err;
    assert_int_equal(credentials_read(document, &credentials, &err), 0);
    static const char *const cases[][2] = {{"a.test", "wide "},          {"xa.test", "wide "},
                                           {"y.x.a.test", "near near "}, {"x.a.test", "exact "},
                                           {"quiet.a.test", ""},         {"test", ""},
                                           {"a.test.invalid", ""}};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        const struct credential_header *headers[CREDENTIAL_HEADERS_MAX];
        size_t count = credentials_match(credentials, cases[i][0], 443, "GET", "/", headers);
        AUTO_BUF struct buf found = {0};
        for (size_t k = 0; k < count; k++)
            buf_printf(&found, "%s ", headers[k]->name);
        assert_string_equal(buf_text(&found), cases[i][1]);
    }
}

#define HEADERS(text) "{'rules':{'a.test':[{'transform':{'headers':{" text "}}}]}}"
#define THRICE(text) text text text

static void bad_options_are_refused_by_name(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"{'egressProxy':{'address':'proxy.test:1080'}}", "`egressProxy`"},
        {"{'allowOut':['a.test','https://b.test/']}", "allowOut[1].domain: expected a bare name"},
        {"{'allowOut':[7]}", "allowOut[0]: expected a string"},
        {"{'allowOut':'a.test'}", "allowOut"},
        {"{'denyOut':['192.0.2.0/33']}", "denyOut[0].cidr"},
        {"{'denyOut':['a.test']}", "no names"},
        {"{'dnsServers':['::1']}", "dnsServers[0]"},
        {"{'httpsPorts':[49983]}", "httpsPorts[0]"},
        {"{'maskRequestHost':'a\\r\\nb: c'}", "maskRequestHost"},
        {"{'rules':{'*':[]}}", "rules: *: expected a name"},
        {"{'rules':{'a.test':[{'transform':{'body':1}}]}}", "body"},
        {HEADERS("'Host':'x'"), "host cannot carry a secret"},
        {HEADERS("'x':' '"), "rules: a.test: x: expected a string"},
        {HEADERS("'x':'${e2b.secrets.k'"), "and then a }"},
        {HEADERS("'x':'${e2b.identity.tokens.aws}'"), "`iam`"},
        {HEADERS("'x':'" THRICE(THRICE("${e2b.secrets.k}")) "'"), "1 to 8"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *options = quoted_json(cases[i][0]), *values = json_array(),
                         *document = NULL, *ingress = NULL;
        struct error err;
        assert_int_equal(network_options_ingress(options, &ingress, &err)
                             ?: network_options_policy(options, NULL, values, &document, &err),
                         ERR_INVALID);
        if (!strstr(err.message, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], err.message);
    }
}

static bool is_host_login(const char *login)
{
    AUTO_BUF struct buf header = {0};
    buf_puts(&header, "Basic ");
    base64_encode(&header, login, strlen(login));
    char name[PORT_HOST_SIZE];
    return port_host_from_login(header.data, name);
}

#define LABEL "80-0123456789abcdef0123456789abcdef"

static void only_a_port_s_own_name_counts_as_a_login(UNUSED void **state)
{
    assert_true(is_host_login(LABEL ".sandbox.localhost:"));
    assert_false(is_host_login(LABEL ".sandbox.localhost:password"));
    assert_false(is_host_login(LABEL ".example.test/.sandbox.localhost:"));
    assert_false(is_host_login("user:"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(allows_beat_denies_but_not_the_platform_s_or_the_tenant_s),
        cmocka_unit_test(options_are_shown_as_they_were_given),
        cmocka_unit_test(only_the_rules_that_fit_a_host_best_apply),
        cmocka_unit_test(bad_options_are_refused_by_name),
        cmocka_unit_test(only_a_port_s_own_name_counts_as_a_login),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
