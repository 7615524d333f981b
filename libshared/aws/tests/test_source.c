#include "aws/source.h"

#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct error err;

static int parse(const char *id, const char *token, const char *time, struct aws_key *ret)
{
    AUTO_BUF struct buf reply = {0};
    buf_printf(&reply,
               "{\"AccessKeyId\":%s,\"SecretAccessKey\":\"hush\",\"Token\":%s,\"Expiration\":%s}",
               id, token, time);
    return aws_key_parse(&reply, ret, &err);
}

static void a_reply_gives_a_key_and_its_end_in_any_zone(UNUSED void **state)
{
    const char *times[] = {"\"2030-01-02T03:04:05Z\"", "\"2030-01-02T03:04:05.123456789Z\"",
                           "\"2030-01-02T05:34:05+02:30\""};
    for (size_t i = 0; i < ARRAY_LEN(times); i++) {
        AUTO(aws_key_free) struct aws_key key = {0};
        assert_int_equal(parse("\"ASIA1\"", "\"a/b+c=\"", times[i], &key), 0);
        assert_string_equal(key.id, "ASIA1");
        assert_string_equal(key.secret, "hush");
        assert_string_equal(key.session_token, "a/b+c=");
        assert_int_equal(key.expires_unix_ms, INT64_C(1893553445000));
    }
}

static void a_bad_reply_is_named_and_not_quoted(UNUSED void **state)
{
    const char *time = "\"2030-01-02T03:04:05Z\"";
    const char *cases[][4] = {
        {"\"a\\r\\nHost: b\"", "\"t\"", time, "AccessKeyId"},
        {"7", "\"t\"", time, "AccessKeyId"},
        {"\"a\"", "\"t\\nX: y\"", time, "Token"},
        {"\"a\"", "null", time, "Token"},
        {"\"a\"", "\"t\"", "\"2030-01-02T03:04:05\"", "Expiration"},
        {"\"a\"", "\"t\"", "1893553445", "Expiration"},
        {"\"a\"", "hush", time, "not JSON"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO(aws_key_free) struct aws_key key = {0};
        assert_int_equal(parse(cases[i][0], cases[i][1], cases[i][2], &key), ERR_PROTOCOL);
        assert_non_null(strstr(err.message, cases[i][3]));
        assert_null(strstr(err.message, "hush"));
    }
}

/* Opening sends nothing. */
static int try_url(const char *url)
{
    struct aws_source *source = NULL;
    int result = aws_source_open(&(struct aws_source_config){.url = url}, &source, &err);
    aws_source_close(source);
    return result;
}

static void plain_http_stays_on_the_machine(UNUSED void **state)
{
    const char *good[] = {"http://169.254.170.23/v1/credentials", "http://[fd00:ec2::23]/v1",
                          "http://127.0.0.9:81/", "http://localhost/a", "https://example.test/a"};
    for (size_t i = 0; i < ARRAY_LEN(good); i++)
        assert_int_equal(try_url(good[i]), 0);
    const char *bad[] = {"",
                         "127.0.0.1",
                         "http://example.test/",
                         "http://192.0.2.1/",
                         "http://127.0.0.1.example.test/",
                         "http://127.0.0.1@example.test/",
                         "file://localhost/a"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        assert_int_equal(try_url(bad[i]), ERR_INVALID);
        assert_non_null(text_after(err.message, "AWS_CONTAINER_CREDENTIALS_FULL_URI"));
    }
}

static void a_fixed_key_wins_over_the_endpoint(UNUSED void **state)
{
    struct aws_source *source = NULL;
    AUTO(aws_key_free) struct aws_key key = {0};
    const struct aws_source_config config = {.id = "id", .secret = "hush", .url = "no URL"};
    assert_int_equal(aws_source_open(&config, &source, &err), 0);
    assert_int_equal(aws_source_get(source, &key, &err), 0);
    assert_string_equal(key.secret, "hush");
    assert_string_equal(key.session_token, "");
    aws_source_close(source);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_gives_a_key_and_its_end_in_any_zone),
        cmocka_unit_test(a_bad_reply_is_named_and_not_quoted),
        cmocka_unit_test(plain_http_stays_on_the_machine),
        cmocka_unit_test(a_fixed_key_wins_over_the_endpoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
