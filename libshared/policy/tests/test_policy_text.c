/* What users and operators write: its canonical form, and its errors. */
#include "policy/tests/support.h"

#include "base/text.h"

static struct error err;

static void expect_json(const json_t *value, const char *expected)
{
    AUTO_FREE char *got = json_format(value), *real = requote(expected);
    assert_string_equal(got, real);
}

static void expect_error(int result, const char *input, const char *start)
{
    if (result != ERR_INVALID || !text_after(err.message, start))
        fail_msg("%s gave: %s", input, result < 0 ? err.message : "no error");
}

static void a_policy_gets_its_canonical_form(UNUSED void **state)
{
    const char *cases[][2] = {
        {"{'egress':{'default_action':'deny','allow':null},'tls_interception':null,"
         "'tls_interception_exemptions':[],'network_credential_rules':[]}",
         "{'version':'v1','egress':{'default_action':'deny','allow':[],'deny':[]}}"},
        {"{'tls_interception':'off','tls_interception_exemptions':[{'domain':'A.test','port':8443}]"
         ","
         "'egress':{'deny':[{'ip':'192.0.2.1'}],'default_action':'allow'},'version':'v1'}",
         "{'version':'v1','egress':{'default_action':'allow','allow':[],'deny':[{'ip':'192.0.2.1'}]"
         "},"
         "'tls_interception':'off','tls_interception_exemptions':[{'domain':'a.test','port':8443}]"
         "}"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *input = quoted_json(cases[i][0]), *output = NULL;
        assert_int_equal(policy_normalize(input, &output, &err), 0);
        expect_json(output, cases[i][1]);
    }
}

static void rules_get_their_canonical_form(UNUSED void **state)
{
    const char *cases[][2] = {
        {"[{'domain':' PKG.Example.test.\\r\\n','ip':null}]", "[{'domain':'pkg.example.test'}]"},
        {"[{'wildcard_domain':'*.CDN.test.'}]", "[{'wildcard_domain':'*.cdn.test'}]"},
        {"[{'ip':'2001:DB8:0::1'}]", "[{'ip':'2001:db8::1'}]"},
        {"[{'ip':'64:ff9b::c000:201'}]", "[{'ip':'192.0.2.1'}]"},
        {"[{'cidr':'::ffff:192.0.2.0/120'}]", "[{'cidr':'192.0.2.0/24'}]"},
        {"[{'cidr':'0.0.0.0/0'},{'cidr':'::/0'}]", "[{'cidr':'0.0.0.0/0'},{'cidr':'::/0'}]"},
        {"[{'ports':[443,'90 - 99','22',443,'80-95'],'protocol':'udp','ip':'192.0.2.1'}]",
         "[{'ip':'192.0.2.1','protocol':'udp','ports':[22,'80-99',443]}]"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *input = quoted_json(cases[i][0]), *output = NULL;
        assert_int_equal(policy_normalize_rules(input, &output, &err), 0);
        expect_json(output, cases[i][1]);
    }
}

static void a_bad_rule_names_its_place(UNUSED void **state)
{
    const char *cases[][2] = {
        {"'a.test'", ": expected an object"},
        {"{}", ": expected exactly one"},
        {"{'domain':'a.test','ip':'192.0.2.1'}", ": expected exactly one"},
        {"{'domain':'a.test','port':22}", ".port: unknown field; expected one of"},
        {"{'\\u001b[2J':1}", ".?[2J: unknown field"},
        {"{'domain':'a.test','path_prefix':1}", ".path_prefix: expected a string"},
        {"{'domain':'a.test','path_prefix':'/a/../b'}", ".path_prefix: the path has a dot segment"},
        {"{'ip':'192.0.2.1','path_prefix':'/a'}", ".path_prefix: only a domain"},
        {"{'domain':1}", ".domain: expected a string"},
        {"{'domain':'localhost'}", ".domain: expected at least two labels"},
        {"{'domain':'https://a.test/'}", ".domain: expected a bare name"},
        {"{'domain':'*.a.test'}", ".domain: '*' may only"},
        {"{'domain':'192.0.2.1'}", ".domain: this is an address"},
        {"{'domain':'\\u00e9.test'}", ".domain: the name is not ASCII"},
        {"{'wildcard_domain':'*a.test'}", ".wildcard_domain: expected a form"},
        {"{'wildcard_domain':'*.test'}", ".wildcard_domain: expected at least two labels"},
        {"{'wildcard_domain':'*.*.a.test'}", ".wildcard_domain: '*' may only"},
        {"{'ip':'192.0.2.01'}", ".ip: expected an IPv4"},
        {"{'ip':'192.0.2.0/24'}", ".ip: this is a range"},
        {"{'cidr':'192.0.2.0'}", ".cidr: expected a range"},
        {"{'cidr':'192.0.2.0/33'}", ".cidr: expected a range"},
        {"{'cidr':'192.0.2.9/24'}",
         ".cidr: bits are set after the prefix; the range is 192.0.2.0/24"},
        {"{'cidr':'2002:c000:200::/40'}", ".cidr: this range embeds IPv4"},
        {"{'domain':'a.test','ports':[]}", ".ports: expected an array"},
        {"{'domain':'a.test','ports':[1,0]}", ".ports[1]: "},
        {"{'domain':'a.test','ports':[65536]}", ".ports[0]: "},
        {"{'domain':'a.test','ports':[-1]}", ".ports[0]: "},
        {"{'domain':'a.test','ports':[1.5]}", ".ports[0]: "},
        {"{'domain':'a.test','ports':['9-8']}", ".ports[0]: "},
        {"{'domain':'a.test','protocol':'udp'}", ".protocol: UDP needs"},
        {"{'ip':'192.0.2.1','protocol':'icmp'}", ".protocol: expected"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *text = xasprintf(
            "{'egress':{'default_action':'deny','allow':[{'domain':'a.test'},%s]}}", cases[i][0]);
        AUTO_FREE char *start = xasprintf("egress.allow[1]%s", cases[i][1]);
        AUTO_JSON json_t *input = quoted_json(text), *output = NULL;
        expect_error(policy_normalize(input, &output, &err), cases[i][0], start);
    }
}

#define CLOSED "{'egress':{'default_action':'deny'},"

static void a_bad_policy_names_its_place(UNUSED void **state)
{
    const char *cases[][2] = {
        {"[]", "expected an object"},
        {"{}", "egress: required"},
        {"{'egress':{}}", "egress.default_action: "},
        {"{'egress':{'default_action':'Deny'}}", "egress.default_action: "},
        {"{'egress':{'default_action':'allow','denny':[]}}", "egress.denny: unknown field"},
        {"{'egress':{'default_action':'allow','deny':{}}}", "egress.deny: expected an array"},
        {"{'egress':{'default_action':'deny','deny':[{'domain':'a.test','path_prefix':'/a'}]}}",
         "egress.deny[0].path_prefix: only a domain"},
        {"{'egress':{'default_action':'allow','allow':[{'domain':'a.test','path_prefix':'/a'}]}}",
         "egress.allow[0].path_prefix: it would limit nothing"},
        {CLOSED "'tls_interception_exemptions':[{'domain':'a.test','path_prefix':'/a'}]}",
         "tls_interception_exemptions[0].path_prefix: only a domain"},
        {CLOSED "'ingress':{}}", "ingress: unknown field"},
        {CLOSED "'version':'v2'}", "version: "},
        {CLOSED "'tls_interception':true}", "tls_interception: "},
        {CLOSED "'tls_interception_exemptions':[{'domain':'a.test','port':0}]}",
         "tls_interception_exemptions[0].port: "},
        {CLOSED "'network_credential_rules':[{}]}", "network_credential_rules[0].rule_id: "},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *input = quoted_json(cases[i][0]), *output = NULL;
        expect_error(policy_normalize(input, &output, &err), cases[i][0], cases[i][1]);
    }
}

static void a_list_has_its_limit(UNUSED void **state)
{
    AUTO_JSON json_t *rule = quoted_json("{'domain':'a.test'}"), *rules = json_array(),
                     *output = NULL;
    for (int i = 0; i < POLICY_RULES_MAX; i++)
        json_array_append(rules, rule);
    assert_int_equal(policy_normalize_rules(rules, &output, &err), 0);
    json_array_append(rules, rule);
    expect_error(policy_normalize_rules(rules, &output, &err), "one too many",
                 "expected an array of at most 10000");
}

#define ALLOW "'allow':[{'domain':'a.test'}]"
#define PROFILES "SPACE_EGRESS_PROFILES: "

static void a_bad_setting_names_its_place(UNUSED void **state)
{
    const struct {
        struct operator_settings given;
        const char *start;
    } cases[] = {
        {{.profiles = "{'a':\n{,"}, PROFILES "malformed JSON at line 2, column 2"},
        {{.profiles = "[]"}, PROFILES "expected an object"},
        {{.profiles = "{'mirror':{},'mirror':{}}"},
         PROFILES "line 1, column 21: duplicate object key near '\"mirror\"'"},
        {{.profiles = "{'Big':{" ALLOW "}}"}, PROFILES "profiles.Big: a name has"},
        {{.profiles = "{'a':{" ALLOW ",'deny':[]}}"}, PROFILES "profiles.a.deny: unknown field"},
        {{.profiles = "{'a':{" ALLOW ",'default':1}}"}, PROFILES "profiles.a.default: "},
        {{.profiles = "{'a':{'allow':[]}}"}, PROFILES "profiles.a.allow: expected at least one"},
        {{.profiles = "{'a':{'allow':[{'wildcard_domain':'*.a.test'}]}}"},
         PROFILES "profiles.a.allow[0].wildcard_domain: a profile cannot hold wildcards"},
        {{.profiles = "{'a':{" ALLOW ",'tls_interception_exemptions':[{'domain':'*.a.test'}]}}"},
         PROFILES "profiles.a.tls_interception_exemptions[0].domain: a profile cannot"},
        {{.deny = "a.test, 192.0.2.300"}, "SPACE_EGRESS_DENY[1] (192.0.2.300): expected an IPv4"},
        {{.deny = "a.test b.test"}, "SPACE_EGRESS_DENY[0] (a.test b.test): the name holds a space"},
        {{.exempt = "a.test:443"}, "SPACE_EGRESS_TLS_EXEMPT[0] (a.test:443): expected a bare name"},
        {{.private_cidrs = "10.0.0.0/8,a.test"}, "SPACE_GATEWAY_PRIVATE_CIDRS[1] (a.test): "},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct platform *platform = NULL;
        expect_error(load_platform(cases[i].given, &platform, &err), cases[i].start,
                     cases[i].start);
    }
}

static void the_header_changes_the_default_profiles(UNUSED void **state)
{
    struct platform *platform = NULL;
    const char *profiles = "\xef\xbb\xbf{'z':{'default':true," ALLOW "},\r\n'm':{" ALLOW "},"
                           "'a':{'default':true," ALLOW "}}\r\n";
    assert_int_equal(
        load_platform((struct operator_settings){.profiles = profiles}, &platform, &err), 0);
    assert_true(platform_has_profile(platform, "m"));
    assert_false(platform_has_profile(platform, "n"));

    const char *good[][2] = {
        {NULL, "['a','z']"}, {"+m", "['a','m','z']"}, {"-z +a -m", "['a']"}, {"-a -z", "[]"}};
    for (size_t i = 0; i < ARRAY_LEN(good); i++) {
        AUTO_JSON json_t *names = NULL;
        assert_int_equal(platform_choose_profiles(platform, good[i][0], &names, &err), 0);
        expect_json(names, good[i][1]);
    }
    const char *bad[] = {"", "m", "+", "+M", "+m  -a", "+m,-a", "+m\t-a", "+m +m", "+m -m", "-n"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        json_t *names = NULL;
        expect_error(platform_choose_profiles(platform, bad[i], &names, &err), bad[i],
                     "X-Space-Egress-Profiles: ");
    }
    platform_free(platform);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_policy_gets_its_canonical_form),
        cmocka_unit_test(rules_get_their_canonical_form),
        cmocka_unit_test(a_bad_rule_names_its_place),
        cmocka_unit_test(a_bad_policy_names_its_place),
        cmocka_unit_test(a_list_has_its_limit),
        cmocka_unit_test(a_bad_setting_names_its_place),
        cmocka_unit_test(the_header_changes_the_default_profiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
