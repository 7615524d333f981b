#include "base/text.h"
#include "core/explain.h"
#include "settings/settings.h"
#include "tests/random.h"
#include "json/tests/quoted.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static int load_platform(UNUSED void **state)
{
    struct error err;
    setenv("SPACE_EGRESS_PROFILES",
           "{\"mirror\":{\"allow\":[{\"domain\":\"mirror.example.test\"}]}}", 1);
    return settings_load(FOR_API, &err) ?: platform_load(&core.platform, &err);
}

static int free_platform(UNUSED void **state)
{
    platform_free(core.platform);
    return 0;
}

static void a_url_gives_the_host_and_port_that_a_client_would_use(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {" HTTPS://A.Example.Test./x y?q=|#f\r\n", "a.example.test 443"},
        {"http://a.example.test:pw@b.example.test:8080", "b.example.test 8080"},
        {"ssh://git@a.example.test/repo", "a.example.test 22"},
        {"udp://[::ffff:192.0.2.1]:7", "192.0.2.1 7"},
        {"dns://a.example.test", "a.example.test 0"},
        {"a.example.test", NULL},
        {"ftp://a.example.test", NULL},
        {"tcp://a.example.test", NULL},
        {"http://a.example.test:0", NULL},
        {"http://a.example.test:65536", NULL},
        {"http://0x7f.1/", NULL},
        {"http:///x", NULL},
        {"dns://192.0.2.1", NULL},
        {"udp://192.0.2.1:53", NULL},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct attempt attempt;
        struct error err;
        bool parsed = explain_parse_url(cases[i][0], &attempt, &err) == 0;
        AUTO_FREE char *text = parsed ? xasprintf("%s %d", attempt.host, attempt.port) : NULL;
        if (!text_equal(text ?: "", cases[i][1] ?: ""))
            fail_msg("%s: %s", cases[i][0], text ?: err.message);
    }
}

static bool is_allowed(const json_t *network, const struct attempt *attempt)
{
    AUTO_JSON json_t *verdict = NULL;
    struct error err;
    assert_int_equal(explain_attempt(network, attempt, &verdict, &err), 0);
    return json_is_true(json_object_get(verdict, "allowed"));
}

static size_t count_allowed(const json_t *network, const struct attempt *attempts, size_t count)
{
    size_t allowed = 0;
    for (size_t i = 0; i < count; i++)
        allowed += is_allowed(network, &attempts[i]);
    return allowed;
}

static void a_suggestion_allows_all_that_can_be_and_needs_each_rule(UNUSED void **state)
{
    static const struct {
        const char *host;
        bool is_address, can_be_allowed;
    } hosts[] = {
        {"a.example.test", false, true},
        {"b.example.test", false, true},
        {"mirror.example.test", false, true},
        {"denied.example.test", false, false},
        {"tenant.example.test", false, false},
        {"intranet", false, false},
        {"192.0.2.1", true, true},
        {"169.254.0.1", true, false},
        {"10.0.0.1", true, false},
    };
    static const uint16_t ports[] = {22, 443, 8443};
    uint64_t seed = 1;
    for (int round = 0; round < 100; round++) {
        struct attempt attempts[ARRAY_LEN(hosts) * 2 * ARRAY_LEN(ports)];
        size_t count = 0, possible = 0;
        for (size_t i = 0; i < ARRAY_LEN(attempts); i++) {
            if (random_below(&seed, 4) != 0)
                continue;
            size_t host = i / (2 * ARRAY_LEN(ports));
            bool udp = i / ARRAY_LEN(ports) % 2;
            uint16_t port = ports[i % ARRAY_LEN(ports)];
            attempts[count] = (struct attempt){"", port, udp ? TRANSPORT_UDP : TRANSPORT_TCP,
                                               .is_opaque = udp || port == 22};
            text_copy(attempts[count++].host, NAME_SIZE, hosts[host].host);
            possible += hosts[host].can_be_allowed && (hosts[host].is_address || !udp);
        }

        AUTO_JSON json_t *network =
            quoted_json("{'policy':{'egress':{'default_action':'allow','deny':[{'domain':'denied."
                        "example.test'}]}},"
                        "'profiles':['mirror'],'tenant_deny':[{'domain':'tenant.example.test'}]}");
        AUTO_JSON json_t *suggestion = NULL;
        struct error err;
        assert_int_equal(explain_suggest(network, attempts, count, &suggestion, &err), 0);
        json_t *policy = json_object_get(suggestion, "policy");
        json_object_set(network, "policy", policy);
        assert_int_equal(count_allowed(network, attempts, count), possible);
        assert_int_equal(json_array_size(json_object_get(suggestion, "left_out")) > 0,
                         possible < count);
        assert_false(is_allowed(
            network, &(struct attempt){"a.example.test", 80, .transport = TRANSPORT_TCP}));

        json_t *allow = json_object_get(json_object_get(policy, "egress"), "allow");
        for (size_t i = 0; i < json_array_size(allow); i++) {
            json_t *rule = json_incref(json_array_get(allow, i));
            json_array_remove(allow, i);
            assert_true(count_allowed(network, attempts, count) < possible);
            json_array_insert_new(allow, i, rule);
        }
    }
}

static void a_scan_of_many_ports_becomes_one_range(UNUSED void **state)
{
    struct attempt attempts[33];
    for (size_t i = 0; i < ARRAY_LEN(attempts); i++)
        attempts[i] = (struct attempt){"192.0.2.1", (uint16_t)(1000 + 2 * i), TRANSPORT_TCP,
                                       .is_opaque = true};
    AUTO_JSON json_t *network = json_object(), *suggestion = NULL;
    struct error err;
    assert_int_equal(explain_suggest(network, attempts, ARRAY_LEN(attempts), &suggestion, &err), 0);
    AUTO_FREE char *text = json_format(suggestion);
    assert_non_null(strstr(text, "\"ports\":[\"1000-1064\"]"));
}

#define BY_PATH                                                                                  \
    "{'policy':{'egress':{'default_action':'deny','allow':[{'wildcard_domain':'*.example.test'," \
    "'path_prefix':'/v1'}]},'tls_interception_exemptions':[{'domain':'pinned.example.test'}]}}"

static void a_check_honours_paths(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"https://a.example.test/v1?x=/../..", "allowed"},
        {" https://a.example.test/v1\r\n", "allowed"},
        {"http://pinned.example.test/x/../v1/y#z", "allowed"},
        {"dns://a.example.test", "allowed"},
        {"https://a.example.test", "path_denied"},
        {"https://a.example.test?/v1", "path_denied"},
        {"https://a.example.test/v10", "path_denied"},
        {"wss://a.example.test/v1/../x", "path_denied"},
        {"https://a.example.test/v1/%2e%2e/x", "ambiguous_path"},
        {"https://pinned.example.test/v1", "path_unreadable"},
        {"ssh://a.example.test/v1", "unknown_protocol"},
    };
    AUTO_JSON json_t *network = quoted_json(BY_PATH);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct attempt attempt;
        struct error err;
        AUTO_JSON json_t *verdict = NULL;
        assert_int_equal(explain_parse_url(cases[i][0], &attempt, &err), 0);
        assert_int_equal(explain_attempt(network, &attempt, &verdict, &err), 0);
        assert_string_equal(json_get_text(verdict, "reason"), cases[i][1]);
        assert_int_equal(is_allowed(network, &attempt), text_equal(cases[i][1], "allowed"));
    }
}

static void a_suggestion_keeps_a_host_to_paths(UNUSED void **state)
{
    static const char *const urls[] = {
        "dns://a.example.test",          "tcp://a.example.test:22",
        "tls://a.example.test:443",      "https://a.example.test/v1/%2e",
        "https://a.example.test/v1/a",   "https://a.example.test/v1/b",
        "https://a.example.test/v2/./c", "dns://b.example.test",
    };
    struct attempt attempts[ARRAY_LEN(urls)];
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(urls); i++)
        assert_int_equal(explain_parse_url(urls[i], &attempts[i], &err), 0);
    AUTO_JSON json_t *network = quoted_json(BY_PATH), *suggestion = NULL;
    assert_int_equal(explain_suggest(network, attempts, ARRAY_LEN(urls), &suggestion, &err), 0);
    AUTO_JSON json_t *wanted =
        quoted_json("{'default_action':'deny','allow':["
                    "{'domain':'a.example.test','ports':[443],'path_prefix':'/v1'},"
                    "{'domain':'a.example.test','ports':[443],'path_prefix':'/v2/c'},"
                    "{'domain':'b.example.test','path_prefix':'/v1'}]}");
    assert_true(
        json_equal(json_object_get(json_object_get(suggestion, "policy"), "egress"), wanted));
    assert_int_equal(json_array_size(json_object_get(suggestion, "left_out")), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_url_gives_the_host_and_port_that_a_client_would_use),
        cmocka_unit_test(a_suggestion_allows_all_that_can_be_and_needs_each_rule),
        cmocka_unit_test(a_scan_of_many_ports_becomes_one_range),
        cmocka_unit_test(a_check_honours_paths),
        cmocka_unit_test(a_suggestion_keeps_a_host_to_paths),
    };
    return cmocka_run_group_tests(tests, load_platform, free_platform);
}
