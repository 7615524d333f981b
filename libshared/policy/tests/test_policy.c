/* Decisions, by example. test_policy_model.c covers their combinations. */
#include "policy/tests/support.h"

static struct error err;
static struct platform *platform;
static struct policy *policy;
static struct verdict verdict;

static int set_up(UNUSED void **state)
{
    struct operator_settings given = {
        .profiles = "{'mirror':{'allow':[{'domain':'mirror.test'},{'domain':'banned.test'}],"
                    "'tls_interception_exemptions':[{'domain':'mirror.test','port':8443}]}}",
        .deny = " banned.test ,*.bad.test,\r\n203.0.113.0/24, 2001:db8::bad,",
        .exempt = "pinned.a.test",
        .private_cidrs = "10.0.0.0/9, 127.0.0.0/8",
    };
    return load_platform(given, &platform, &err);
}

static int tear_down(UNUSED void **state)
{
    policy_free(policy);
    platform_free(platform);
    return 0;
}

static int compile(const char *text)
{
    AUTO_FREE char *real = requote(text);
    policy_free(take(&policy));
    return policy_compile(platform, real, &policy, &err);
}

static void use(const char *action, const char *allow, const char *deny)
{
    AUTO_FREE char *text =
        xasprintf("{'policy':{'egress':{'default_action':'%s','allow':[%s],'deny':[%s]}},"
                  "'profiles':['gone','mirror'],'tenant_deny':[{'domain':'rival.test'}]}",
                  action, allow, deny);
    assert_int_equal(compile(text), 0);
}

static const struct verdict *flow(const char *name, const char *address, enum transport transport,
                                  uint16_t port)
{
    struct ip ip;
    assert_true(!address || ip_parse(address, &ip));
    policy_decide(policy, name, address ? &ip : NULL, transport, port, &verdict);
    return &verdict;
}

static const struct verdict *https(const char *name, const char *address)
{
    return flow(name, address, TRANSPORT_TCP, 443);
}

static bool resolves(const char *name)
{
    policy_decide_lookup(policy, name, &verdict);
    return verdict.allowed;
}

static void no_policy_allows_nothing(UNUSED void **state)
{
    const char *texts[] = {"", "{}", "{'policy':null,'profiles':[],'tenant_deny':[]}"};
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        assert_int_equal(compile(texts[i]), 0);
        assert_string_equal(https("mirror.test", NULL)->rule, "egress.default_action deny");
        assert_false(https(NULL, "192.0.2.1")->allowed);
        assert_false(https(NULL, NULL)->allowed);
        assert_false(resolves("a.test"));
    }
}

static void what_is_not_understood_does_not_compile(UNUSED void **state)
{
    const char *texts[] = {"{",
                           "[]",
                           "{'later_deny':[]}",
                           "{'profiles':[1]}",
                           "{'tenant_deny':[{}]}",
                           "{'policy':{}}"};
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        assert_int_equal(compile(texts[i]), ERR_INVALID);
}

static void a_wildcard_matches_whole_labels_below_its_name(UNUSED void **state)
{
    use("deny", "{'domain':'b.test'},{'wildcard_domain':'*.a.test'}", "");
    assert_string_equal(https("x.y.a.test", NULL)->rule,
                        "egress.allow[1] wildcard_domain *.a.test");
    assert_true(verdict.by_wildcard);
    const char *others[] = {"a.test", "xa.test", "x.a.test.c.test", "x.b.test", "b.tes", "test"};
    for (size_t i = 0; i < ARRAY_LEN(others); i++)
        assert_false(https(others[i], NULL)->allowed || resolves(others[i]));
}

static void every_deny_beats_every_allow(UNUSED void **state)
{
    use("allow", "{'domain':'rival.test'},{'domain':'x.bad.test'},{'cidr':'0.0.0.0/0'}",
        "{'domain':'mirror.test'},{'ip':'192.0.2.9','ports':[22,'440-450']}");
    assert_string_equal(https("banned.test", NULL)->rule,
                        "SPACE_EGRESS_DENY[0] domain banned.test");
    assert_string_equal(https("x.bad.test", NULL)->reason, "platform_denied");
    assert_string_equal(https(NULL, "2001:db8::bad")->reason, "platform_denied");
    assert_string_equal(https("rival.test", NULL)->rule, "tenant_deny[0] domain rival.test");
    assert_string_equal(https("mirror.test", "192.0.2.1")->reason, "denied");
    assert_string_equal(https("a.test", "64:ff9b::192.0.2.9")->rule,
                        "egress.deny[1] ip 192.0.2.9 ports 22,440-450");
    assert_true(flow("a.test", "192.0.2.9", TRANSPORT_TCP, 451)->allowed);
}

static void no_rule_opens_what_the_operator_has_not(UNUSED void **state)
{
    use("allow", "{'domain':'a.test'},{'cidr':'0.0.0.0/0'}", "");
    assert_true(https("a.test", "10.1.0.1")->allowed);
    assert_string_equal(https("a.test", "10.128.0.1")->reason, "private_address");
    assert_string_equal(https(NULL, "10.128.0.1")->reason, "private_address");
    assert_string_equal(https("a.test", "127.0.0.1")->reason, "blocked_address");
    assert_string_equal(https(NULL, "10.12.0.2")->reason, "blocked_address");
}

static void a_name_rule_gives_no_address_no_udp_and_only_listed_opaque_ports(UNUSED void **state)
{
    use("deny", "{'domain':'a.test'},{'domain':'a.test','ports':[22,80,443]}", "");
    assert_false(https(NULL, "192.0.2.1")->allowed);
    assert_false(flow("a.test", "192.0.2.1", TRANSPORT_UDP, 443)->allowed);
    assert_true(flow("a.test", NULL, TRANSPORT_TCP, 22)->opaque);
    const uint16_t checked[] = {23, 80, 443};
    for (size_t i = 0; i < ARRAY_LEN(checked); i++) {
        assert_true(flow("a.test", NULL, TRANSPORT_TCP, checked[i])->allowed);
        assert_false(verdict.opaque);
    }
}

static void an_exemption_stops_interception_and_grants_nothing(UNUSED void **state)
{
    use("deny", "", "");
    assert_false(https("pinned.a.test", NULL)->allowed);
    assert_true(https("mirror.test", NULL)->intercept);
    assert_string_equal(verdict.rule, "profiles.mirror.allow[0] domain mirror.test");
    assert_false(flow("mirror.test", NULL, TRANSPORT_TCP, 8443)->intercept);
    use("deny", "{'wildcard_domain':'*.a.test'}", "");
    assert_true(https("pinned.a.test", NULL)->allowed);
    assert_false(verdict.intercept);
}

static void a_name_resolves_only_if_a_port_is_left(UNUSED void **state)
{
    use("deny", "{'wildcard_domain':'*.a.test','ports':[22,65535]}",
        "{'wildcard_domain':'*.a.test','ports':[22]},{'domain':'x.a.test','ports':[65535]}");
    assert_true(resolves("y.a.test"));
    assert_false(resolves("x.a.test"));
}

static void a_lookup_tries_256_stretches_of_ports(UNUSED void **state)
{
    static const int counts[] = {250, 260, 9000};
    for (size_t i = 0; i < ARRAY_LEN(counts); i++) {
        AUTO_BUF struct buf denies = {0};
        for (int port = 1; port <= counts[i]; port++)
            buf_printf(&denies, "{'domain':'a.test','ports':[%d]},", port);
        buf_puts(&denies, "{'domain':'a.test','ports':[443]}");
        use("deny", "{'domain':'a.test','ports':['1-65535']}", denies.data);
        assert_int_equal(resolves("a.test"), i == 0);
    }
}

static void a_profiles_name_has_63_characters(UNUSED void **state)
{
    static const int lengths[] = {63, 64, 100000};
    for (size_t i = 0; i < ARRAY_LEN(lengths); i++) {
        AUTO_FREE char *text = xasprintf("{'%0*d':{'allow':[{'domain':'a.test'}]}}", lengths[i], 0);
        struct platform *loaded = NULL;
        int result = load_platform((struct operator_settings){.profiles = text}, &loaded, &err);
        assert_int_equal(result, i == 0 ? 0 : ERR_INVALID);
        assert_true(result == 0 || strstr(err.message, "63"));
        platform_free(loaded);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_policy_allows_nothing),
        cmocka_unit_test(what_is_not_understood_does_not_compile),
        cmocka_unit_test(a_wildcard_matches_whole_labels_below_its_name),
        cmocka_unit_test(every_deny_beats_every_allow),
        cmocka_unit_test(no_rule_opens_what_the_operator_has_not),
        cmocka_unit_test(a_name_rule_gives_no_address_no_udp_and_only_listed_opaque_ports),
        cmocka_unit_test(an_exemption_stops_interception_and_grants_nothing),
        cmocka_unit_test(a_name_resolves_only_if_a_port_is_left),
        cmocka_unit_test(a_lookup_tries_256_stretches_of_ports),
        cmocka_unit_test(a_profiles_name_has_63_characters),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
