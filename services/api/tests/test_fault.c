/* What a client is shown of an error, above all of one that a guest chose. */
#include "core/core.h"
#include "core/node.h"
#include "native/fault.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static int clean(void *err)
{
    return node_error(err);
}

static struct error from_guest(int code, const char *reason, const char *message)
{
    struct error err;
    error_fill(&err, code, reason, "%s", message);
    loop_run(clean, &err);
    return err;
}

static void assert_details(const struct error *err, const char *expected)
{
    AUTO_JSON json_t *details = fault_details(err, "");
    AUTO_FREE char *text = json_format(details);
    assert_string_equal(text, expected);
}

static void a_spawn_failure_keeps_its_reason(UNUSED void **state)
{
    struct error err = from_guest(ERR_NOT_FOUND, "exec_failed", "no \xff\x1b[0m such");
    struct fault fault = fault_from(&err, PLANE_DATA);
    assert_int_equal(fault.status, 404);
    assert_false(fault.retryable);
    assert_string_equal(fault.message, "no ??[0m such");
    assert_details(&err, "[{\"key\":\"reason\",\"value\":\"exec_failed\"}]");
}

static void a_guest_cannot_choose_the_status_or_void_a_credential(UNUSED void **state)
{
    struct error err = from_guest(ERR_INVALID, REASON_STATUS(200), "fine");
    assert_int_equal(fault_from(&err, PLANE_MANAGEMENT).status, 400);
    err = from_guest(ERR_CONFLICT, REASON_STATE_PREFIX "deleted", "gone");
    assert_details(&err, "[]");
    err = from_guest(ERR_UNAUTHORIZED, "", "log in again");
    assert_int_equal(fault_from(&err, PLANE_DATA).status, 502);
}

static void a_node_that_is_away_is_retryable_and_its_address_stays_private(UNUSED void **state)
{
    struct error err = from_guest(ERR_UNAVAILABLE, "", "connect to unix:/secret");
    struct fault fault = fault_from(&err, PLANE_DATA);
    assert_string_equal(fault.code, "stream_unavailable");
    assert_true(fault.status == 503 && fault.retryable);
    assert_null(strstr(fault.message, "secret"));
}

static void internal_errors_show_no_detail(UNUSED void **state)
{
    struct error err;
    error_fill(&err, ERR_INTERNAL, "", "relation secret does not exist");
    struct fault fault = fault_from(&err, PLANE_MANAGEMENT);
    assert_int_equal(fault.status, 500);
    assert_null(strstr(fault.message, "secret"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_spawn_failure_keeps_its_reason),
        cmocka_unit_test(a_guest_cannot_choose_the_status_or_void_a_credential),
        cmocka_unit_test(a_node_that_is_away_is_retryable_and_its_address_stays_private),
        cmocka_unit_test(internal_errors_show_no_detail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
