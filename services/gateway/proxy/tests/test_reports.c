/* With a broker that is a counter. */
#include "proxy/reports.h"

#include "metrics/metrics.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static uint64_t delivered;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name */
__typeof__(rpc_call) __wrap_rpc_call;

int __wrap_rpc_call(UNUSED struct rpc_channel *channel, UNUSED const char *method,
                    const void *request, UNUSED void *ret, UNUSED int64_t deadline,
                    UNUSED struct error *err)
{
    const Broker__UseReportList *list = request;
    for (size_t i = 0; i < list->n_reports; i++)
        delivered += list->reports[i]->count;
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void refusals_wait_for_the_broker_up_to_16384(UNUSED void **state)
{
    const struct credential_rule rule = {.id = "rule"};
    const struct credential_header header = {.rule = &rule, .secret_name = "secret"};
    const struct use use = {.headers = {&header}, .count = 1};
    for (int i = 0; i < 16384 + 1000000; i++)
        reports_add(&use, "/path", "refused", 1, "");
    reports_stop();

    AUTO_BUF struct buf metrics = {0};
    metrics_render(&metrics);
    assert_int_equal(delivered, 16384);
    assert_non_null(strstr(buf_text(&metrics), "space_injection_reports_dropped_total 1000000\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(refusals_wait_for_the_broker_up_to_16384)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
