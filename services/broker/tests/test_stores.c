#include "locator.h"
#include "seal.h"
#include "store_reply.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define ARN "arn:aws:secretsmanager:eu-west-1:123456789012:secret:"
#define ORG "0190a000-0000-7000-8000-000000000001"
#define OTHER_ORG "0190a000-0000-7000-8000-000000000002"

static struct error err;

static void a_locator_cannot_change_the_request_that_it_is_put_in(UNUSED void **state)
{
    const char *arns[] = {"",
                          "name",
                          ARN,
                          ARN "a\"b",
                          ARN "a:b",
                          "arn:aws:s3:eu-west-1:1:secret:a",
                          "arn:aws:secretsmanager:a.test/:1:secret:a"};
    for (size_t i = 0; i < ARRAY_LEN(arns); i++)
        assert_int_equal(locator_check(PROVIDER_AWS, arns[i], &err), ERR_INVALID);
    const char *paths[] = {"", "/a", "a/", "a//b", "a/../b", "a/..", "./a", "a%2fb", "a?b", "a b"};
    for (size_t i = 0; i < ARRAY_LEN(paths); i++)
        assert_int_equal(locator_check(PROVIDER_VAULT, paths[i], &err), ERR_INVALID);
    assert_int_equal(locator_check("other", "a", &err), ERR_INVALID);

    char region[REGION_SIZE];
    assert_int_equal(locator_check(PROVIDER_VAULT, "kv/data/..a/b.c", &err), 0);
    assert_int_equal(locator_check(PROVIDER_AWS, ARN "a/b=c-AbCdEf", &err), 0);
    locator_region(ARN "a", region);
    assert_string_equal(region, "eu-west-1");
}

static void the_list_permits_by_prefix_and_by_organization(UNUSED void **state)
{
    const char *list = " vault:kv/{org}/* ,\r\n" ORG "=" ARN "a=b/*,, vault:kv/one";
    assert_int_equal(locator_check_list(list, &err), 0);
    assert_true(locator_is_permitted(list, ORG, PROVIDER_VAULT, "kv/" ORG "/a"));
    assert_false(locator_is_permitted(list, OTHER_ORG, PROVIDER_VAULT, "kv/" ORG "/a"));
    assert_true(locator_is_permitted(list, ORG, PROVIDER_AWS, ARN "a=b/c"));
    assert_false(locator_is_permitted(list, OTHER_ORG, PROVIDER_AWS, ARN "a=b/c"));
    assert_true(locator_is_permitted(list, OTHER_ORG, PROVIDER_VAULT, "kv/one"));
    assert_false(locator_is_permitted(list, ORG, PROVIDER_VAULT, "kv/one/more"));
    assert_false(locator_is_permitted("", ORG, PROVIDER_VAULT, "kv/one"));

    const char *bad[] = {"*", "kv/*", "team=vault:kv/*", "vault:*/a", "vault:{user}/*", (ORG "=")};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_int_equal(locator_check_list(bad[i], &err), ERR_INVALID);
}

static void the_list_binds_locators_to_hosts(UNUSED void **state)
{
    const char *list = "vault:kv/*, vault:kv/a/* A.test.\t *.b.test \r\n"
                       "vault:kv/a/one a.test c.test," OTHER_ORG "=vault:kv/* other.test";
    const struct {
        const char *path, *host;
        bool may;
    } cases[] = {
        {"kv/free", "any.test", true}, {"elsewhere", "a.test", false},
        {"kv/a/x", "a.test", true},    {"kv/a/x", "x.a.test", false},
        {"kv/a/x", "*.a.test", false}, {"kv/a/x", "x.y.b.test", true},
        {"kv/a/x", "*.b.test", true},  {"kv/a/x", "b.test", false},
        {"kv/a/x", "xb.test", false},  {"kv/a/x", "", false},
        {"kv/a/one", "a.test", true},  {"kv/a/one", "x.b.test", false},
        {"kv/a/one", "c.test", false},
    };
    assert_int_equal(locator_check_list(list, &err), 0);
    assert_true(locator_is_permitted(list, ORG, PROVIDER_VAULT, "kv/a/x"));
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_int_equal(locator_may_go_to(list, ORG, PROVIDER_VAULT, cases[i].path, cases[i].host),
                         cases[i].may);

    const char *bad[] = {"vault:a *", "vault:a *.test", "vault:a vault:b", "vault:a a.test:443",
                         "vault:a a.test, b.test"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_int_equal(locator_check_list(bad[i], &err), ERR_INVALID);
}

static void replies_give_a_value_or_say_whether_to_try_again(UNUSED void **state)
{
    const struct {
        const char *provider, *body, *field;
        int status, result;
    } cases[] = {
        {PROVIDER_AWS, "{\"SecretString\":\"hush\\r\\n\"}", NULL, 200, 0},
        {PROVIDER_AWS, "{\"SecretBinary\":\"aHVzaA==\"}", NULL, 200, 0},
        {PROVIDER_AWS, "{\"SecretString\":\"{\\\"a\\\":\\\"hush\\\"}\"}", "a", 200, 0},
        {PROVIDER_AWS, "{\"SecretString\":\"hush\"}", "a", 200, ERR_NOT_FOUND},
        {PROVIDER_AWS, "{\"SecretString\":\"hush\\nx: y\"}", NULL, 200, ERR_NOT_FOUND},
        {PROVIDER_AWS, "{\"__type\":\"a#ResourceNotFoundException\"}", NULL, 400, ERR_NOT_FOUND},
        {PROVIDER_AWS, "{\"__type\":\"ThrottlingException\"}", NULL, 400, ERR_UNAVAILABLE},
        {PROVIDER_AWS, "{\"SecretString\":hush", NULL, 200, ERR_UNAVAILABLE},
        {PROVIDER_VAULT, "{\"data\":{\"data\":\"hush\"}}", NULL, 200, 0},
        {PROVIDER_VAULT, "{\"data\":{\"data\":{\"a\":\"hush\"},\"metadata\":{}}}", "a", 200, 0},
        {PROVIDER_VAULT, "{\"data\":{\"data\":null,\"metadata\":{}}}", NULL, 200, ERR_NOT_FOUND},
        {PROVIDER_VAULT, "{\"data\":{\"a\":\"hush\",\"b\":\"c\"}}", NULL, 200, ERR_NOT_FOUND},
        {PROVIDER_VAULT, "{\"data\":{\"a\":1}}", "a", 200, ERR_NOT_FOUND},
        {PROVIDER_VAULT, "", NULL, 404, ERR_NOT_FOUND},
        {PROVIDER_VAULT, "", NULL, 307, ERR_UNAVAILABLE},
        {PROVIDER_VAULT, "{\"errors\":[\"Vault is sealed\"]}", NULL, 503, ERR_UNAVAILABLE},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_BUF struct buf body = {0};
        AUTO_SECRET struct buf value = {0};
        buf_puts(&body, cases[i].body);
        assert_int_equal(store_reply_read(cases[i].provider, cases[i].status, &body, cases[i].field,
                                          &value, &err),
                         cases[i].result);
        assert_string_equal(buf_text(&value), cases[i].result == 0 ? "hush" : "");
        assert_null(strstr(err.message, "hush"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_locator_cannot_change_the_request_that_it_is_put_in),
        cmocka_unit_test(the_list_permits_by_prefix_and_by_organization),
        cmocka_unit_test(the_list_binds_locators_to_hosts),
        cmocka_unit_test(replies_give_a_value_or_say_whether_to_try_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
