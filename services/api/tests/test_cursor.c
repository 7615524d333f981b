#include "dialect/cursor.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void a_cursor_opens_only_its_own_collection(UNUSED void **state)
{
    AUTO_FREE char *cursor = cursor_encode("sandboxes", "after?>\xc3\xa9");
    AUTO_FREE char *position = cursor_decode("sandboxes", cursor);
    assert_string_equal(position, "after?>\xc3\xa9");
    assert_null(cursor_decode("sessions", cursor));
}

static void any_damage_is_noticed(UNUSED void **state)
{
    AUTO_FREE char *cursor = cursor_encode("sandboxes", "a position");
    for (size_t at = 0; cursor[at]; at++) {
        char original = cursor[at];
        for (int c = 0; c < 256; c++) {
            cursor[at] = (char)c;
            if (cursor[at] != original)
                assert_null(cursor_decode("sandboxes", cursor));
        }
        cursor[at] = original;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cursor_opens_only_its_own_collection),
        cmocka_unit_test(any_damage_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
