#include "crypto/base64.h"
#include "crypto/sha256.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void sha256_gives_the_published_digest_whole_or_in_pieces(UNUSED void **state)
{
    const char *expected = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    char digest[DIGEST_SIZE];
    sha256_hex("abc", 3, digest);
    assert_string_equal(digest, expected);

    struct sha256 *hash = sha256_new();
    sha256_update(hash, "a", 1);
    sha256_update(hash, "bc", 2);
    sha256_finish(hash, digest);
    sha256_free(hash);
    assert_string_equal(digest, expected);
}

static void base64_pads_and_its_url_form_does_not(UNUSED void **state)
{
    static const char *const cases[][3] = {
        {"", "", ""}, {"f", "Zg==", "Zg"}, {"foo", "Zm9v", "Zm9v"}, {"\xfb\xff", "+/8=", "-_8"}};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_BUF struct buf standard = {0}, url = {0}, plain = {0};
        base64_encode(&standard, cases[i][0], strlen(cases[i][0]));
        base64url_encode(&url, cases[i][0], strlen(cases[i][0]));
        assert_string_equal(buf_text(&standard), cases[i][1]);
        assert_string_equal(buf_text(&url), cases[i][2]);
        assert_true(base64_decode(&plain, standard.data, standard.length));
        assert_int_equal(plain.length, strlen(cases[i][0]));
        assert_string_equal(buf_text(&plain), cases[i][0]);
    }
}

static void malformed_base64_is_refused(UNUSED void **state)
{
    static const char *const texts[] = {"Zg", "Zg=", "Z===", "====", "Zg==Zg==", " Zg=", "-_8="};
    AUTO_BUF struct buf out = {0};
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        assert_false(base64_decode(&out, texts[i], strlen(texts[i])));
    assert_false(base64url_decode(&out, "Z", 1));
    assert_false(base64url_decode(&out, "+/8", 3));
    assert_int_equal(out.length, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sha256_gives_the_published_digest_whole_or_in_pieces),
        cmocka_unit_test(base64_pads_and_its_url_form_does_not),
        cmocka_unit_test(malformed_base64_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
