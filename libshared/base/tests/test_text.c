#include "base/address.h"
#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "base/rfc3339.h"
#include "base/text.h"
#include "base/trace.h"

#include <errno.h>
#include <jansson.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void numbers_are_digits_within_bounds(UNUSED void **state)
{
    uint64_t value = 7;
    const char *bad[] = {"", "+1", "-1", " 1", "1 ", "0x1", "1e3", "18446744073709551616"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_false(text_to_u64(bad[i], UINT64_MAX, &value));
    assert_false(text_to_u64("11", 10, &value));
    assert_int_equal(value, 7);
    assert_true(text_to_u64("18446744073709551615", UINT64_MAX, &value));
    assert_true(value == UINT64_MAX);
}

static void trimming_drops_a_bom_and_line_ends(UNUSED void **state)
{
    assert_string_equal(text_trim((char[]){"\xef\xbb\xbf  a b \r\n"}), "a b");
    assert_string_equal(text_trim((char[]){" \t"}), "");
}

static void lower_case_changes_ascii_letters_alone(UNUSED void **state)
{
    assert_string_equal(text_lower((char[]){"@AZ[`az{ \xc3\x89"}), "@az[`az{ \xc3\x89");
}

/* Bytes that often make up characters, and near misses. */
static void random_text(char *out, size_t length, unsigned *seed)
{
    static const char bytes[] =
        "a\"\\\n\x1b\x7f\x80\x8f\x9b\xa0\xbf\xc0\xc2\xe0\xed\xef\xf0\xf4\xf5";
    for (size_t i = 0; i < length; i++)
        out[i] = bytes[(size_t)rand_r(seed) % (sizeof(bytes) - 1)];
    out[length] = '\0';
}

static void any_text_is_judged_quoted_and_sanitized_as_jansson_expects(UNUSED void **state)
{
    unsigned seed = 1, valid_count = 0;
    for (int i = 0; i < 50000; i++) {
        char text[6];
        random_text(text, 1 + i % 5, &seed);
        json_t *reference = json_string(text);
        assert_int_equal(text_is_utf8(text, strlen(text)), reference != NULL);
        valid_count += reference != NULL;

        AUTO_BUF struct buf quoted = {0};
        log_quote(&quoted, text);
        assert_null(strpbrk(quoted.data, "\n\x1b\x7f"));
        json_t *parsed = json_loads(quoted.data, JSON_DECODE_ANY, NULL);
        assert_non_null(parsed);
        assert_true(!reference || json_equal(reference, parsed));
        json_decref(parsed);
        json_decref(reference);

        text_sanitize(text);
        assert_true(text_is_utf8(text, strlen(text)));
        assert_null(strpbrk(text, "\n\x1b\x7f"));
        assert_null(strstr(text, "\xc2\x9b"));
    }
    assert_in_range(valid_count, 1000, 49000);
}

static void uuids_are_version_7_and_rise(UNUSED void **state)
{
    char previous[UUID_SIZE] = "", id[UUID_SIZE];
    for (int i = 0; i < 20000; i++) {
        uuid_generate(id);
        assert_true(uuid_is_valid(id) && id[14] == '7' && strchr("89ab", id[19]));
        assert_true(strcmp(previous, id) < 0);
        memcpy(previous, id, sizeof(id));
    }
    id[35] = '\0';
    assert_false(uuid_is_valid(id));
    assert_false(uuid_is_valid("../../../../../../../../../../../etc"));
}

static void times_are_rfc_3339_whatever_they_are(UNUSED void **state)
{
    char text[RFC3339_SIZE];
    clock_format(1000000000123, text);
    assert_string_equal(text, "2001-09-09T01:46:40.123Z");
    clock_format(INT64_MAX, text);
    assert_string_equal(text, "9999-12-31T23:59:59.999Z");

    int64_t unix_us;
    assert_true(rfc3339_parse("2001-09-09T03:46:40.1234567+02:00", &unix_us));
    assert_int_equal(unix_us, 1000000000123456);
    assert_false(rfc3339_parse("2001-09-09T01:46:40", &unix_us));
    assert_false(rfc3339_parse("2001-09-09T01:46:40Z ", &unix_us));
}

static void addresses_take_three_forms(UNUSED void **state)
{
    struct error err;
    struct address address;
    assert_int_equal(address_parse("[::1]:80", &address, &err), 0);
    assert_string_equal(address.host, "::1");
    assert_int_equal(address_parse("db.example.test:5432", &address, &err), 0);
    assert_int_equal(address.port, 5432);
    assert_int_equal(address_parse("unix:/run/a.sock", &address, &err), 0);
    assert_string_equal(address.path, "/run/a.sock");
    const char *bad[] = {"", "host", ":80", "host:", "host:65536", "::1:80", "unix:a", "a b:1"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_int_equal(address_parse(bad[i], &address, &err), ERR_INVALID);
}

static void errors_gain_context_and_keep_their_cause(UNUSED void **state)
{
    struct error err;
    assert_int_equal(error_errno(&err, ENOSPC, "write %s", "a"), ERR_CAPACITY);
    assert_int_equal(error_wrap(&err, "save"), ERR_CAPACITY);
    assert_string_equal(err.message, "save: write a: No space left on device");
    assert_string_equal(err.reason, "disk_full");
    error_fill(&err, ERR_BUSY, "", "(%.4s)", err.message);
    assert_string_equal(err.message, "(save)");
    for (int code = ERR_INTERNAL; code >= ERR_UNSUPPORTED; code--)
        assert_int_equal(error_from_name(error_name(code)), code);
}

#define TRACE_ID "0123456789abcdef0123456789abcdef"
#define PARENT_ID "00f067aa0ba902b7"
#define IDS "-" TRACE_ID "-" PARENT_ID "-"

static void a_traceparent_is_taken_only_in_its_exact_form(UNUSED void **state)
{
    char out[TRACEPARENT_LENGTH + 1];
    assert_true(trace_parse_parent("00" IDS "03", out));
    assert_string_equal(out, "00" IDS "03");
    assert_true(trace_parse_parent("c1" IDS "ff-and-more", out));
    assert_string_equal(out, "00" IDS "01");

    static const char *const malformed[] = {
        "",
        "00",
        "00-" TRACE_ID,
        "00" IDS,
        "00" IDS "1",
        "00" IDS "011",
        "00" IDS "0A",
        "00" IDS "01-",
        "00" IDS "01 ",
        " 00" IDS "01",
        "ff" IDS "01",
        "0" IDS "01",
        "01" IDS "01.",
        "00-0123456789ABCDEF0123456789abcdef-" PARENT_ID "-01",
        "00-00000000000000000000000000000000-" PARENT_ID "-01",
        "00-" TRACE_ID "-0000000000000000-01",
        "00-" TRACE_ID "0-" PARENT_ID "-01",
    };
    for (size_t i = 0; i < ARRAY_LEN(malformed); i++)
        if (trace_parse_parent(malformed[i], out))
            fail_msg("accepted '%s'", malformed[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_digits_within_bounds),
        cmocka_unit_test(trimming_drops_a_bom_and_line_ends),
        cmocka_unit_test(lower_case_changes_ascii_letters_alone),
        cmocka_unit_test(any_text_is_judged_quoted_and_sanitized_as_jansson_expects),
        cmocka_unit_test(uuids_are_version_7_and_rise),
        cmocka_unit_test(times_are_rfc_3339_whatever_they_are),
        cmocka_unit_test(a_traceparent_is_taken_only_in_its_exact_form),
        cmocka_unit_test(addresses_take_three_forms),
        cmocka_unit_test(errors_gain_context_and_keep_their_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
