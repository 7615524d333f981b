#include "base/clock.h"
#include "core/node.h"

#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#include <cmocka.h>

#define KEPT "kept\nkept.example.test:7001"

static void channels_to_nodes_that_have_left_are_closed(UNUSED void **state)
{
    node_channel("first\nfirst.example.test:7001");
    struct rpc_channel *kept = node_channel(KEPT);
    node_channel("last\nlast.example.test:7001");

    usleep(2000);
    int64_t since = clock_ms();
    assert_ptr_equal(node_channel(KEPT), kept);
    assert_int_equal(node_close_channels(since), 2);
    assert_ptr_equal(node_channel(KEPT), kept);
    assert_int_equal(node_close_channels(NO_DEADLINE), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(channels_to_nodes_that_have_left_are_closed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
