#include "envelope.h"
#include "keyring.h"

#include "base/fs.h"
#include "crypto/base64.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#define DIGITS_62 "000102030405060708090a0b0c0d0e0f101112131415161718191A1B1C1D1E"

static const struct seal_key key = {{1}}, other_key = {{2}};
static struct error err;

static void a_value_opens_only_with_its_key_and_context(UNUSED void **state)
{
    AUTO_FREE char *sealed = seal(&key, "row 1", "se\0cret", 7);
    AUTO_FREE char *again = seal(&key, "row 1", "se\0cret", 7);
    assert_string_not_equal(sealed, again);

    AUTO_SECRET struct buf secret = {0};
    assert_int_equal(unseal(&key, "row 2", sealed, &secret, &err), ERR_PRECONDITION);
    assert_int_equal(unseal(&other_key, "row 1", sealed, &secret, &err), ERR_PRECONDITION);
    assert_string_equal(err.reason, "wrong_master_key");
    assert_null(secret.data);
    assert_int_equal(unseal(&key, "row 1", sealed, &secret, &err), 0);
    assert_int_equal(secret.length, 7);
    assert_memory_equal(secret.data, "se\0cret", 7);
}

static int unseal_bytes(const char *bytes, size_t length)
{
    AUTO_BUF struct buf text = {0};
    AUTO_SECRET struct buf secret = {0};
    base64_encode(&text, bytes, length);
    return unseal(&key, "row", buf_text(&text), &secret, &err);
}

static void any_changed_or_missing_byte_is_noticed(UNUSED void **state)
{
    AUTO_FREE char *sealed = seal(&key, "row", "secret", 6);
    AUTO_BUF struct buf bytes = {0};
    assert_true(base64_decode(&bytes, sealed, strlen(sealed)));
    for (size_t i = 0; i < bytes.length; i++) {
        assert_int_equal(unseal_bytes(bytes.data, i), ERR_PRECONDITION);
        bytes.data[i] ^= 2;
        assert_int_equal(unseal_bytes(bytes.data, bytes.length), ERR_PRECONDITION);
        assert_true(i > 0 || strstr(err.message, "version 3"));
        bytes.data[i] ^= 2;
    }
    assert_int_equal(unseal_bytes(bytes.data, bytes.length), 0);
}

static int make_directory(void **state)
{
    *state = xstrdup("/tmp/test_seal.XXXXXX");
    return mkdtemp(*state) ? 0 : -1;
}

static int remove_directory(void **state)
{
    AUTO_FREE char *directory = *state;
    return fs_remove_tree(AT_FDCWD, directory, &err);
}

static void a_missing_key_file_is_made_once(void **state)
{
    AUTO_FREE char *path = xasprintf("%s/new/broker.key", (char *)*state);
    struct keyring first, second;
    struct stat status;
    assert_int_equal(keyring_load(path, &first, &err), 0);
    assert_int_equal(keyring_load(path, &second, &err), 0);
    assert_memory_equal(&first, &second, sizeof(first));
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    assert_int_equal(status.st_nlink, 1);
}

static int load_text(const char *directory, const char *text, struct keyring *ret)
{
    AUTO_FREE char *path = xasprintf("%s/typed.key", directory);
    assert_int_equal(fs_replace(AT_FDCWD, path, text, strlen(text), 0600, FS_CACHED, &err), 0);
    return keyring_load(path, ret, &err);
}

static void a_key_file_may_be_typed_and_is_never_quoted(void **state)
{
    struct keyring typed;
    assert_int_equal(load_text(*state, "\xef\xbb\xbf " DIGITS_62 "1f\r\n", &typed), 0);
    for (size_t i = 0; i < sizeof(typed.keys[0].key.bytes); i++)
        assert_int_equal(typed.keys[0].key.bytes[i], i);

    const char *bad[] = {"", DIGITS_62, DIGITS_62 "1g", DIGITS_62 "1f20"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        assert_int_equal(load_text(*state, bad[i], &typed), ERR_INVALID);
        assert_non_null(strstr(err.message, "typed.key must hold 64 hex digits"));
        assert_null(strstr(err.message, "000102"));
    }
}

static void later_keys_of_a_file_still_open_what_they_sealed(void **state)
{
    struct keyring old, both;
    const struct master_key *found;
    assert_int_equal(load_text(*state, DIGITS_62 "1F", &old), 0);
    assert_int_equal(load_text(*state, DIGITS_62 "00\r\n\r\n " DIGITS_62 "1f\r\n", &both), 0);
    assert_int_equal(keyring_find(&both, old.keys[0].id, &found, &err), 0);
    assert_ptr_equal(found, &both.keys[1]);
    assert_int_equal(keyring_find(&old, both.keys[0].id, &found, &err), ERR_PRECONDITION);

    AUTO_FREE char *sealed = seal(&old.keys[0].key, "row", "secret", 6);
    AUTO_SECRET struct buf secret = {0};
    assert_int_equal(keyring_unseal(&both, "row", sealed, &secret, &err), 0);
    assert_string_equal(secret.data, "secret");

    AUTO_BUF struct buf many = {0};
    for (int count = 1; count <= 50; count++) {
        buf_puts(&many, DIGITS_62 "00\n");
        assert_int_equal(load_text(*state, many.data, &both), count <= 8 ? 0 : ERR_INVALID);
    }
}

static void an_envelope_opens_only_in_its_row_and_survives_a_new_key(UNUSED void **state)
{
    const struct owner owner = {"org", "id"};
    AUTO_FREE char *data_key = NULL, *value = NULL, *later_key = NULL, *later = NULL, *moved = NULL;
    envelope_seal(&key, owner, "secret", 6, &data_key, &value);
    envelope_seal(&key, owner, "second", 6, &later_key, &later);

    AUTO_SECRET struct buf out = {0};
    assert_true(envelope_open(&key, (struct owner){"org", "di"}, data_key, value, &out, &err) < 0);
    assert_true(envelope_open(&key, (struct owner){"gro", "id"}, data_key, value, &out, &err) < 0);
    assert_true(envelope_open(&key, owner, later_key, value, &out, &err) < 0);
    assert_true(envelope_open(&other_key, owner, data_key, value, &out, &err) < 0);

    assert_int_equal(envelope_move(&key, &other_key, owner, data_key, &moved, &err), 0);
    assert_true(envelope_open(&key, owner, moved, value, &out, &err) < 0);
    assert_int_equal(envelope_open(&other_key, owner, moved, value, &out, &err), 0);
    assert_string_equal(out.data, "secret");
}

static void a_value_must_fit_in_a_header(UNUSED void **state)
{
    const char *bad[] = {"", "a\r\nb: c", "a\tb", " a", "a ", "\xff", "a\x7f", "a\xc2\x85"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_int_equal(value_check(bad[i], strlen(bad[i]), &err), ERR_INVALID);
    assert_int_equal(value_check("a\0b", 3, &err), ERR_INVALID);
    assert_int_equal(value_check("Bearer \xc3\xa9", 9, &err), 0);

    static char big[VALUE_MAX_BYTES + 1];
    memset(big, 'a', sizeof(big));
    assert_int_equal(value_check(big, VALUE_MAX_BYTES, &err), 0);
    assert_int_equal(value_check(big, sizeof(big), &err), ERR_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_value_opens_only_with_its_key_and_context),
        cmocka_unit_test(any_changed_or_missing_byte_is_noticed),
        cmocka_unit_test(a_missing_key_file_is_made_once),
        cmocka_unit_test(a_key_file_may_be_typed_and_is_never_quoted),
        cmocka_unit_test(later_keys_of_a_file_still_open_what_they_sealed),
        cmocka_unit_test(an_envelope_opens_only_in_its_row_and_survives_a_new_key),
        cmocka_unit_test(a_value_must_fit_in_a_header),
    };
    return cmocka_run_group_tests(tests, make_directory, remove_directory);
}
