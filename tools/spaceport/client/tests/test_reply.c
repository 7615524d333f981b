#include "client/reply.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

static bool classify(long status, const char *text, struct error *err)
{
    AUTO_BUF struct buf body = {0};
    buf_puts(&body, text);
    return reply_error(status, &body, err);
}

static void each_error_shape_is_understood(UNUSED void **state)
{
    struct error err;
    assert_false(classify(409,
                          "{\"code\":\"conflict\",\"message\":\"flat\",\"retryable\":false,"
                          "\"details\":[{\"key\":\"reason\",\"value\":\"session_ended\"}]}",
                          &err));
    assert_int_equal(err.code, ERR_CONFLICT);
    assert_string_equal(err.reason, "session_ended");
    assert_string_equal(err.message, "flat");

    assert_true(classify(
        503, "{\"error\":{\"code\":\"not_ready\",\"message\":\"nested\",\"retryable\":true}}",
        &err));
    assert_int_equal(err.code, ERR_UNAVAILABLE);
    assert_string_equal(err.message, "nested");

    assert_false(classify(401, "{\"error\":\"bare\"}", &err));
    assert_int_equal(err.code, ERR_UNAUTHORIZED);
    assert_string_equal(err.message, "bare");
}

static void the_error_page_of_a_proxy_may_pass(UNUSED void **state)
{
    struct error err;
    assert_true(classify(502, "<html>", &err));
    assert_non_null(strstr(err.message, "502"));
}

static void a_full_node_is_not_waited_for(UNUSED void **state)
{
    struct error err;
    assert_false(classify(503, "{\"code\":\"capacity_unavailable\",\"retryable\":true}", &err));
    assert_int_equal(err.code, ERR_CAPACITY);
}

static void messages_lose_their_control_characters(UNUSED void **state)
{
    struct error err;
    classify(400, "{\"message\":\"a\\u001b[2J\\nb\"}", &err);
    assert_string_equal(err.message, "a?[2J?b");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_error_shape_is_understood),
        cmocka_unit_test(the_error_page_of_a_proxy_may_pass),
        cmocka_unit_test(a_full_node_is_not_waited_for),
        cmocka_unit_test(messages_lose_their_control_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
