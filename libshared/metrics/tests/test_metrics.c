#include "base/clock.h"
#include "metrics/metrics.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

METRIC_COUNTER(calls, "calls_total", "Calls.", "verb", "result");
METRIC_GAUGE(untouched, "untouched", "Never set.");
METRIC_HISTOGRAM(waits, "wait_seconds", "Waits.");

static void metrics_render_in_the_exposition_format(UNUSED void **state)
{
    metric_add(&calls, 1, "get", "ok");
    metric_add(&calls, 2, "get", "ok");
    metric_add(&calls, 1, "get", "a\"b");
    metric_since(&waits, clock_us() - 20000000);
    metric_since(&waits, clock_us() - 100000000);

    AUTO_BUF struct buf text = {0};
    metrics_render(&text);
    const char *lines[] = {
        "# TYPE calls_total counter\n",
        "\ncalls_total{verb=\"get\",result=\"ok\"} 3\n",
        "\ncalls_total{verb=\"get\",result=\"a_b\"} 1\n",
        "\nuntouched 0\n",
        "\nwait_seconds_bucket{le=\"15\"} 0\n",
        "\nwait_seconds_bucket{le=\"60\"} 1\n",
        "\nwait_seconds_bucket{le=\"+Inf\"} 2\n",
        "\nwait_seconds_count 2\n",
    };
    for (size_t i = 0; i < ARRAY_LEN(lines); i++)
        if (!strstr(text.data, lines[i]))
            fail_msg("no %s in %s", lines[i], text.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(metrics_render_in_the_exposition_format)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
