#include "verbs/resolve.h"

#include "json/json.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define FIRST "sbx_01900000-0000-7000-8000-db0011112222"
#define SECOND "sbx_01900000-0001-7000-8000-abcd33334444"
#define THIRD "sbx_01900000-0002-7000-8000-eeee55556666"

/* The id, or the name of the error. The three sandboxes have these names. */
static const char *lookup(const char *word, const char *first, const char *second,
                          const char *third)
{
    static char id[ID_SIZE];
    AUTO_JSON json_t *items = json_pack("[{ssss?}{ssss?}{ssss?}]", "id", FIRST, "name", first, "id",
                                        SECOND, "name", second, "id", THIRD, "name", third);
    struct error err;
    return resolve_among(&kind_sandbox, items, word, id, &err) == 0 ? id : error_name(err.code);
}

static void ids_may_be_shortened(UNUSED void **state)
{
    const char *words[] = {SECOND, "abcd33334444", "abcd", "sbx_01900000-0001", "01900000-0001"};
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        assert_string_equal(lookup(words[i], NULL, NULL, NULL), SECOND);
}

static void a_short_word_is_never_a_prefix(UNUSED void **state)
{
    const char *words[] = {"", "db", "sbx_", "sbx_db0"};
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        assert_string_equal(lookup(words[i], NULL, NULL, NULL), "not_found");
}

static void a_name_beats_a_prefix_but_not_a_full_id(UNUSED void **state)
{
    assert_string_equal(lookup("abcd", "abcd", NULL, NULL), FIRST);
    assert_string_equal(lookup(SECOND, SECOND, NULL, NULL), SECOND);
}

static void ambiguity_is_an_error(UNUSED void **state)
{
    assert_string_equal(lookup("0190", NULL, NULL, NULL), "conflict");
    assert_string_equal(lookup("twin", "twin", NULL, "twin"), "conflict");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_may_be_shortened),
        cmocka_unit_test(a_short_word_is_never_a_prefix),
        cmocka_unit_test(a_name_beats_a_prefix_but_not_a_full_id),
        cmocka_unit_test(ambiguity_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
