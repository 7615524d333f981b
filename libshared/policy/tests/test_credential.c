#include "policy/tests/support.h"

#include "base/text.h"

#define ID "0190aaaa-bbbb-7ccc-8ddd-eeeeffff0000"
#define POLICY(rules, more) \
    "{'egress':{'default_action':'allow'},'network_credential_rules':[" rules "]" more "}"
#define RULE(id, destination, bindings, more)                                                     \
    "{'rule_id':'" id "','destination':{" destination "},'credential_header_bindings':[" bindings \
    "]" more "}"
#define HOST "'exact_host':'a.test'"
#define HEADER(name, more) "{'header_name':'" name "','secret_name':'s'" more "}"
#define BINDING(text) POLICY(RULE("r", HOST, text, ""), "")
#define PLAIN RULE("r", HOST, HEADER("a", ""), "")

static void the_canonical_form_is_stable(UNUSED void **state)
{
    AUTO_JSON json_t *written = quoted_json(POLICY(
        RULE("r", "'exact_host':'A.Test.'",
             "{'header_name':'X-Key','format':'raw','credential_reference_id':'" ID "'}", ""),
        ",'credential_rate_limit':{'requests':5,'period':'2m'}"));
    AUTO_JSON json_t *wanted =
        quoted_json("[" RULE("r", HOST ",'port':443",
                             "{'header_name':'x-key','credential_reference_id':'" ID "'}", "") "]");
    AUTO_JSON json_t *once = NULL, *twice = NULL;
    AUTO(credentials_release) struct credentials *credentials = NULL;
    struct error err;
    assert_int_equal(policy_normalize(written, &once, &err), 0);
    assert_true(json_equal(json_object_get(once, "network_credential_rules"), wanted));
    assert_int_equal(policy_normalize(once, &twice, &err), 0);
    assert_true(json_equal(once, twice));
    assert_int_equal(credentials_read(once, &credentials, &err), 0);
    assert_int_equal(credentials->limit_seconds, 120);
}

static void an_error_names_its_place(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {POLICY("7", ""), "network_credential_rules[0]: expected an object"},
        {POLICY(PLAIN "," PLAIN, ""), "[1].rule_id: r is repeated"},
        {POLICY(RULE("r", "'exact_host':'*.a.test'", "", ""), ""), "[0].destination.exact_host: "},
        {POLICY(RULE("r", "'exact_host':'192.0.2.1'", "", ""), ""), ".exact_host: "},
        {POLICY(RULE("r", HOST ",'port':0", "", ""), ""), ".destination.port: "},
        {POLICY(RULE("r", HOST ",'path_prefix':'/a/..'", "", ""), ""), ".path_prefix: "},
        {POLICY(RULE("r", HOST, HEADER("a", ""), ",'supported_http_methods':[]"), ""),
         "_methods: "},
        {POLICY(RULE("r", HOST, HEADER("a", ""), ",'supported_http_methods':['TRACE']"), ""),
         "_methods[0]: TRACE"},
        {BINDING(""), ".credential_header_bindings: "},
        {BINDING(HEADER("Host", "")), "[0].header_name: host cannot"},
        {BINDING(HEADER("content_length", "")), "cannot carry"},
        {BINDING(HEADER("x-space-a", "")), "cannot carry"},
        {BINDING(HEADER("a\\r\\nb", "")), ".header_name: "},
        {BINDING(HEADER("a", "") "," HEADER("A", "")), "[1].header_name: a is repeated"},
        {BINDING("{'header_name':'a'}"), "[0]: expected exactly one"},
        {BINDING("{'header_name':'a','credential_reference_id':'x'}"), "expected a UUID"},
        {BINDING(HEADER("a", ",'value':'x'")), "[0].value: unknown field"},
        {BINDING(HEADER("a", ",'format':'digest'")), ".format: "},
        {BINDING(HEADER("a", ",'prefix':'a\\nb'")), ".prefix: "},
        {BINDING(HEADER("a", ",'username':'u'")), ".username: only"},
        {BINDING(HEADER("a", ",'format':'basic','username':'u:v'")), ".username: "},
        {BINDING(HEADER("a", ",'placeholder_env':'A=B'")), ".placeholder_env: "},
        {POLICY(PLAIN, ",'tls_interception':'off'"), "cannot work with"},
        {POLICY(PLAIN, ",'tls_interception_exemptions':[{'domain':'a.test'}]"), "passes through"},
        {POLICY("", ",'credential_rate_limit':{'requests':0,'period':'1s'}"), ".requests: "},
        {POLICY("", ",'credential_rate_limit':{'requests':1,'period':'25h'}"), ".period: "},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *input = quoted_json(cases[i][0]), *output = NULL;
        struct error err = {0};
        if (policy_normalize(input, &output, &err) != ERR_INVALID ||
            !strstr(err.message, cases[i][1]))
            fail_msg("%s gave \"%s\"", cases[i][0], err.message);
    }
}

static void a_host_gets_a_bounded_number_of_headers(UNUSED void **state)
{
    AUTO_JSON json_t *policy = quoted_json(POLICY("", ""));
    for (int i = 0; i <= CREDENTIAL_HEADERS_MAX; i++) {
        AUTO_FREE char *rule = xasprintf(RULE("r%d", HOST, HEADER("h%d", ""), ""), i, i);
        json_array_append_new(json_object_get(policy, "network_credential_rules"),
                              quoted_json(rule));
        AUTO(credentials_release) struct credentials *credentials = NULL;
        struct error err;
        assert_int_equal(credentials_read(policy, &credentials, &err),
                         i < CREDENTIAL_HEADERS_MAX ? 0 : ERR_INVALID);
    }
}

static void each_header_comes_from_the_first_rule_that_matches(UNUSED void **state)
{
    AUTO_JSON json_t *policy = quoted_json(POLICY(
        RULE("narrow", HOST ",'path_prefix':'/p'", HEADER("a", ""),
             ",'supported_http_methods':['GET']") "," RULE("wide", HOST,
                                                           HEADER("a", "") "," HEADER("b", ""), ""),
        ""));
    AUTO(credentials_release) struct credentials *credentials = NULL;
    struct error err;
    assert_int_equal(credentials_read(policy, &credentials, &err), 0);
    static const char *const cases[][3] = {
        {"GET", "/p", "narrow"},     {"GET", "/p/x?y=%2f/../", "narrow"},
        {"GET", "/p?", "narrow"},    {"PUT", "/p", "wide"},
        {"get", "/p", "wide"},       {"GET", "/pq", "wide"},
        {"GET", "/P", "wide"},       {"GET", "", "wide"},
        {"GET", "/p/../x", "wide"},  {"GET", "/p/%2e%2e/x", "wide"},
        {"GET", "/p/..;/x", "wide"}, {"GET", "/p//x", "wide"},
        {"GET", "/p/\\x", "wide"},   {"GET", "/p#x", "wide"},
    };
    const struct credential_header *found[CREDENTIAL_HEADERS_MAX];
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(
            credentials_match(credentials, "a.test", 443, cases[i][0], cases[i][1], found), 2);
        assert_string_equal(found[0]->rule->id, cases[i][2]);
        assert_string_equal(found[1]->name, "b");
    }
    assert_int_equal(credentials_match(credentials, "a.test", 443, "TRACE", "/", found), 0);
    assert_int_equal(credentials_match(credentials, "a.test", 8443, "GET", "/", found), 0);
    assert_int_equal(credentials_match(credentials, "x.a.test", 443, "GET", "/", found), 0);
}

static void a_rule_turns_interception_on_and_allows_nothing(UNUSED void **state)
{
    struct platform *platform;
    struct error err;
    assert_int_equal(load_platform((struct operator_settings){0}, &platform, &err), 0);
    for (int is_open = 0; is_open <= 1; is_open++) {
        AUTO_FREE char *written = xasprintf("{'policy':{'egress':{'default_action':'%s'},"
                                            "'network_credential_rules':[" PLAIN "]}}",
                                            is_open ? "allow" : "deny");
        AUTO_FREE char *text = requote(written);
        struct policy *policy;
        assert_int_equal(policy_compile(platform, text, &policy, &err), 0);
        struct verdict verdict;
        policy_decide(policy, "a.test", NULL, TRANSPORT_TCP, 443, &verdict);
        assert_true(verdict.allowed == is_open && verdict.intercept);
        policy_decide(policy, "b.test", NULL, TRANSPORT_TCP, 443, &verdict);
        assert_false(verdict.allowed && verdict.intercept);
        policy_free(policy);
    }
    platform_free(platform);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_canonical_form_is_stable),
        cmocka_unit_test(an_error_names_its_place),
        cmocka_unit_test(a_host_gets_a_bounded_number_of_headers),
        cmocka_unit_test(each_header_comes_from_the_first_rule_that_matches),
        cmocka_unit_test(a_rule_turns_interception_on_and_allows_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
