#include "base/mem.h"
#include "base/text.h"
#include "files/ledger.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum outcome {
    RAN,
    REPLAYED,
    REFUSED
};

/* A call that runs, succeeds at once, and has written `now_ms` bytes. */
static enum outcome attempt(struct ledger *ledger, const char *key, const char *request,
                            bool replays, int64_t now_ms, struct tally *tally)
{
    struct ledger_entry *entry;
    struct error err;
    if (ledger_begin(ledger, key, request, replays, now_ms, &entry, tally, &err) < 0) {
        assert_int_equal(err.code, ERR_CONFLICT);
        return REFUSED;
    }
    assert_int_equal(ledger_is_running(ledger, key), entry != NULL);
    if (!entry)
        return REPLAYED;
    *tally = (struct tally){1, (uint64_t)now_ms};
    ledger_end(entry, true, *tally, now_ms);
    return RAN;
}

static void any_series_of_calls_follows_the_contract(UNUSED void **state)
{
    static const int64_t gaps_ms[] = {0, 1, 29999, 30000, 60000, 240000, 300000};
    for (unsigned seed = 1; seed <= 50; seed++) {
        AUTO(ledger_free) struct ledger ledger = {0};
        struct {
            bool is_known;
            int request;
            int64_t used_ms, ran_ms;
        } keys[3] = {0};
        unsigned random = seed, seen[3] = {0};
        int64_t now_ms = 0;
        for (int step = 0; step < 500; step++) {
            now_ms += gaps_ms[(size_t)rand_r(&random) % ARRAY_LEN(gaps_ms)];
            int key = rand_r(&random) % 3, request = rand_r(&random) % 4 == 0;
            bool replays = key != 0;
            bool is_bound = keys[key].is_known && now_ms - keys[key].used_ms < 600000;
            enum outcome expected = RAN;
            if (is_bound && request != keys[key].request)
                expected = REFUSED;
            else if (is_bound && replays && now_ms - keys[key].ran_ms < 60000)
                expected = REPLAYED;

            struct tally tally;
            assert_int_equal(attempt(&ledger, (char[]){(char)('a' + key), 0}, request ? "1" : "0",
                                     replays, now_ms, &tally),
                             expected);
            seen[expected]++;
            if (expected == REFUSED)
                continue;
            keys[key].is_known = true;
            keys[key].request = request;
            keys[key].used_ms = now_ms;
            keys[key].ran_ms = expected == RAN ? now_ms : keys[key].ran_ms;
            assert_int_equal(tally.bytes, keys[key].ran_ms);
        }
        assert_true(seen[RAN] && seen[REPLAYED] && seen[REFUSED]);
    }
}

static void a_failure_is_run_again_from_where_it_got_to(UNUSED void **state)
{
    AUTO(ledger_free) struct ledger ledger = {0};
    struct ledger_entry *entry;
    struct tally tally;
    struct error err;
    assert_int_equal(ledger_begin(&ledger, "k", "r", true, 0, &entry, &tally, &err), 0);
    ledger_end(entry, false, (struct tally){2, 10}, 5);
    assert_int_equal(ledger_begin(&ledger, "k", "r", true, 6, &entry, &tally, &err), 0);
    assert_non_null(entry);
    assert_int_equal(tally.entries, 2);
}

static void a_full_ledger_forgets_its_oldest_key_that_is_not_running(UNUSED void **state)
{
    AUTO(ledger_free) struct ledger ledger = {0};
    struct ledger_entry *entry;
    struct tally tally;
    struct error err;
    assert_int_equal(ledger_begin(&ledger, "running", "r", true, 0, &entry, &tally, &err), 0);
    for (int i = 1; i <= LEDGER_KEYS_MAX; i++) {
        char key[16];
        text_format(key, sizeof(key), "%d", i);
        assert_int_equal(attempt(&ledger, key, "r", true, i, &tally), RAN);
    }
    assert_true(ledger_is_running(&ledger, "running"));
    assert_int_equal(attempt(&ledger, "2", "r", true, 5000, &tally), REPLAYED);
    assert_int_equal(attempt(&ledger, "1", "r", true, 5000, &tally), RAN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_series_of_calls_follows_the_contract),
        cmocka_unit_test(a_failure_is_run_again_from_where_it_got_to),
        cmocka_unit_test(a_full_ledger_forgets_its_oldest_key_that_is_not_running),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
