/* Paths, hosts, ids, tokens, signatures, and the bodies about sandboxes. */
#include "base/text.h"
#include "e2b/call.h"
#include "e2b/sandbox_body.h"
#include "e2b/signature.h"
#include "settings/settings.h"
#include "json/tests/quoted.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define UUID "01234567-89ab-7def-8123-456789abcdef"
#define ID "0123456789ab7def8123456789abcdef"

static struct error err;

static void a_path_is_split_before_it_is_decoded(UNUSED void **state)
{
    char segments[E2B_SEGMENTS_MAX][E2B_SEGMENT_SIZE];
    const char *path = e2b_path_of("http://a.example.test:80/t/t%2Fs%3Adefault/b/x+y?q=/1");
    assert_true(e2b_path_matches("/t/{a}/b/{c}", path));
    assert_int_equal(e2b_path_capture("/t/{a}/b/{c}", path, segments, &err), 0);
    assert_string_equal(segments[0], "t/s:default");
    assert_string_equal(segments[1], "x+y");

    assert_int_equal(e2b_path_capture("/t/{a}", "/t/a%00b", segments, &err), ERR_INVALID);
    assert_int_equal(e2b_path_capture("/t/{a}", "/t/%ff", segments, &err), ERR_INVALID);
    assert_false(e2b_path_matches("/t/{a}", "/t/") || e2b_path_matches("/t/{a}", "/t/a/b") ||
                 e2b_path_matches("/t/*", "/ta") || e2b_path_matches("/t", ""));
    assert_true(e2b_path_matches("/t/*", "/t") && e2b_path_matches("/t/*", "/t/a/b"));
}

/* A pattern's own text is a path that it matches. */
static void no_route_is_shadowed_or_also_refused(UNUSED void **state)
{
    for (const struct e2b_route *route = e2b_routes; route->path; route++) {
        assert_non_null(text_after(route->name, "e2b_"));
        assert_null(text_after(route->path, "/v1/")); /* e2b_owns() relies on it */
        for (const struct e2b_route *other = e2b_routes; other < route; other++) {
            assert_string_not_equal(other->name, route->name);
            assert_false(text_equal(other->method, route->method) &&
                         e2b_path_matches(other->path, route->path));
        }
        for (const struct e2b_refusal *refusal = e2b_refusals; refusal->path; refusal++)
            assert_false(e2b_path_matches(refusal->path, route->path));
    }
}

static void hosts_and_ids_name_a_sandbox(UNUSED void **state)
{
    int port = 0;
    char uuid[UUID_SIZE];
    assert_true(e2b_host_parse("8080-" ID ".example.test:443", &port, uuid));
    assert_int_equal(port, 8080);
    assert_string_equal(uuid, UUID);
    const char *bad[] = {"0-" ID ".a", "65536-" ID ".a", "80-" ID, "80-" UUID ".a", ID ".a", "",
                         "-."};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_false(e2b_host_parse(bad[i], &port, uuid));

    assert_true(e2b_id_parse("sbx_" UUID, uuid) && e2b_id_parse(UUID, uuid));
    assert_false(e2b_id_parse(ID "0", uuid) || e2b_id_parse("", uuid));
}

static void a_token_serves_one_id_and_one_purpose(UNUSED void **state)
{
    char token[TOKEN_SIZE], uuid[UUID_SIZE];
    token_make(TOKEN_ACCESS, UUID, token);
    assert_true(token_is_for(TOKEN_ACCESS, token, UUID));
    assert_false(token_is_for(TOKEN_ACCESS, token, UUID_ABOVE_ALL));
    assert_false(token_read(TOKEN_TRAFFIC, token, uuid) || token_read(TOKEN_ACCESS, NULL, uuid));
    for (size_t i = 0; i < TOKEN_SIZE - 1; i++) {
        char changed[TOKEN_SIZE];
        text_copy(changed, sizeof(changed), token);
        changed[i] = changed[i] == '0' ? '1' : '0';
        assert_false(token_read(TOKEN_ACCESS, changed, uuid));
    }
}

static bool is_signed(const char *target, const char *operation)
{
    AUTO(url_free) struct url url = {0};
    assert_int_equal(url_parse(target, &url, &err), 0);
    return signature_matches(&url, operation, "token");
}

static void a_signature_covers_path_operation_user_and_expiry(UNUSED void **state)
{
#define SIGNED "/?signature=v1_zGkAasYa7yWoMHpXk2ajY5bm3KiKV8eQFu6HFCgN3%2Fo"
    assert_true(is_signed(SIGNED "&path=/a&username=u&signature_expiration=9", "read"));
    assert_false(is_signed(SIGNED "&path=/a&username=u&signature_expiration=9", "write"));
    assert_false(is_signed(SIGNED "&path=/b&username=u&signature_expiration=9", "read"));
    assert_false(is_signed(SIGNED "&path=/a&username=v&signature_expiration=9", "read"));
    assert_false(is_signed(SIGNED "&path=/a&username=u", "read"));
    assert_false(is_signed("/?signature=v1_&path=/a", "read"));
}

static void a_metadata_filter_is_unescaped_twice(UNUSED void **state)
{
    AUTO_JSON json_t *filter = NULL, *expected = quoted_json("{'k k':'a&b=+','e':''}");
    assert_int_equal(e2b_metadata_filter("k%2520k=a%2526b%253D%252B&e=", &filter, &err), 0);
    assert_true(json_equal(filter, expected));
    assert_int_equal(e2b_metadata_filter("k", &filter, &err), ERR_INVALID);
    assert_int_equal(e2b_metadata_filter("k=1&k=2", &filter, &err), ERR_INVALID);
    assert_int_equal(e2b_metadata_filter("k=%2500", &filter, &err), ERR_INVALID);
}

/* Returns the deadline's action, or else the message. */
static const char *create(const char *fields)
{
    AUTO_FREE char *text = xasprintf("{'templateID':'base',%s}", fields);
    AUTO_JSON json_t *body = quoted_json(text);
    AUTO(sandbox_spec_free) struct sandbox_spec spec = {0};
    const char *source;
    return e2b_body_sandbox(body, 15, &spec, &source, &err) == 0 ? spec.term.action : err.message;
}

static void a_create_says_what_is_wrong_with_it(UNUSED void **state)
{
    settings.max_vcpus = 4;
    settings.max_memory_mib = 1024;
    assert_string_equal(create("'mcp':null,'iam':{'tokens':{}},'later':1"), "delete");
    assert_string_equal(create("'autoPause':true"), "suspend");
    assert_string_equal(create("'autoPause':true,'autoPauseMemory':false"), "stop");
    const char *refused[][2] = {
        {"'mcp':{}", "`mcp`"},
        {"'iam':{'tokens':{'a':{}}}", "`iam`"},
        {"'timeout':-1", "`timeout`"},
        {"'timeout':'5'", "`timeout`"},
        {"'cpuCount':5", "`cpuCount`"},
        {"'memoryMB':64", "`memoryMB`"},
        {"'pausedRetentionSeconds':3599", "`pausedRetentionSeconds`"},
        {"'envVars':{'a=b':''}", "envVars"},
        {"'autoPause':true,'autoPauseMemory':false,'autoResume':{'enabled':true}", "`autoResume`"},
    };
    for (size_t i = 0; i < ARRAY_LEN(refused); i++)
        assert_non_null(strstr(create(refused[i][0]), refused[i][1]));
}

static void a_snapshot_is_named_by_id_or_alias(UNUSED void **state)
{
    struct e2b_snapshot_name name;
    assert_true(e2b_snapshot_name_parse(ID ":default", &name));
    assert_string_equal(name.id, UUID);
    assert_true(e2b_snapshot_name_parse("team/a", &name) && !name.has_tag);
    assert_string_equal(name.alias, "a:default");
    assert_false(e2b_snapshot_name_parse(ID ":v1", &name) ||
                 e2b_snapshot_name_parse("a b", &name) || e2b_snapshot_name_parse("a:", &name) ||
                 e2b_snapshot_name_parse("", &name));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_is_split_before_it_is_decoded),
        cmocka_unit_test(no_route_is_shadowed_or_also_refused),
        cmocka_unit_test(hosts_and_ids_name_a_sandbox),
        cmocka_unit_test(a_token_serves_one_id_and_one_purpose),
        cmocka_unit_test(a_signature_covers_path_operation_user_and_expiry),
        cmocka_unit_test(a_metadata_filter_is_unescaped_twice),
        cmocka_unit_test(a_create_says_what_is_wrong_with_it),
        cmocka_unit_test(a_snapshot_is_named_by_id_or_alias),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
