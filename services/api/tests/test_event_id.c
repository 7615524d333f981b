#include "base/mem.h"
#include "native/event_id.h"
#include "tests/random.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define SEQ_MAX ((UINT64_C(1) << 35) - 1)

static void assert_resumes(int64_t id, uint8_t epoch, uint64_t expected_seq)
{
    struct event_ids ids;
    uint64_t after_seq;
    assert_true(event_ids_start(&ids, id, epoch, &after_seq));
    assert_int_equal(after_seq, expected_seq);
}

/* Clients that read, lose their place, reconnect, and live through rollbacks. */
static void ids_rise_stay_safe_for_javascript_and_say_where_to_resume(UNUSED void **state)
{
    uint64_t seed = 1;
    for (int client = 0; client < 1000; client++) {
        int64_t last = client % 2 ? 0 : (int64_t)random_below(&seed, UINT64_C(1) << 52);
        uint8_t epoch = 0;
        for (int connection = 0; connection < 8; connection++) {
            epoch += random_below(&seed, 4) == 0;
            struct event_ids ids;
            uint64_t seq;
            bool lost = !event_ids_start(&ids, last, epoch, &seq);
            for (int i = 0; i < 20; i++) {
                int64_t id;
                if (lost || random_below(&seed, 10) == 0) {
                    seq = lost ? 0 : random_below(&seed, SEQ_MAX - 1000) >> random_below(&seed, 36);
                    id = event_ids_resync(&ids, seq + 1);
                    lost = false;
                } else {
                    id = event_ids_output(&ids, ++seq);
                }
                assert_true(id > last && id < INT64_C(1) << 53);
                assert_resumes(id, epoch, seq);
                last = id;
            }
        }
    }
}

static void a_resumed_stream_has_the_ids_of_an_unbroken_one(UNUSED void **state)
{
    struct event_ids unbroken, resumed;
    uint64_t seq;
    assert_true(event_ids_start(&unbroken, 0, 0, &seq));
    assert_true(event_ids_start(&resumed, event_ids_output(&unbroken, 1), 0, &seq));
    assert_int_equal(event_ids_output(&resumed, SEQ_MAX), event_ids_output(&unbroken, SEQ_MAX));
}

static void foreign_ids_are_told_from_ours(UNUSED void **state)
{
    struct event_ids ids;
    uint64_t seq;
    event_ids_start(&ids, 0, 3, &seq);
    const int64_t foreign[] = {1, 12345, INT64_C(1) << 62, event_ids_output(&ids, 9)};
    for (size_t i = 0; i < ARRAY_LEN(foreign); i++) {
        assert_false(event_ids_start(&ids, foreign[i], 0, &seq));
        assert_int_equal(seq, 0);
        assert_true(event_ids_resync(&ids, 1) > foreign[i]);
    }
    assert_false(event_ids_start(&ids, INT64_MAX, 0, &seq));
    assert_int_equal(event_ids_resync(&ids, 1), SSE_NO_ID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_rise_stay_safe_for_javascript_and_say_where_to_resume),
        cmocka_unit_test(a_resumed_stream_has_the_ids_of_an_unbroken_one),
        cmocka_unit_test(foreign_ids_are_told_from_ours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
