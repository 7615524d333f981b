#include "format.h"
#include "keys.h"
#include "site.h"

#include "base/fs.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static const char *const files[] = {
    BACKUP_DESCRIPTION,
    BACKUP_DUMP,
    BACKUP_KEYS,
    "objects/chunks/aa/aa01",
    "objects/chunks/bb/bb01",
    "objects/snapshots/one",
    BACKUP_SUMS,
};

static char dir[] = "/tmp/spaceport-backup-XXXXXX";
static int dir_fd = -1;
static struct error err;

static void put(const char *path, const char *data, size_t length)
{
    assert_int_equal(fs_replace(dir_fd, path, data, length, 0600, FS_CACHED, &err), 0);
}

static int make_backup(UNUSED void **state)
{
    assert_non_null(mkdtemp(dir));
    dir_fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    fs_make_dirs(dir_fd, "objects/chunks/aa", 0700, &err);
    fs_make_dirs(dir_fd, "objects/chunks/bb", 0700, &err);
    fs_make_dirs(dir_fd, "objects/snapshots", 0700, &err);
    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        put(files[i], files[i], strlen(files[i]));
    return backup_finish(dir_fd, &(struct backup){.schema_version = 7, .api_port = 81}, &err);
}

static int remove_backup(UNUSED void **state)
{
    close_fd(&dir_fd);
    return fs_remove_tree(AT_FDCWD, dir, &err);
}

static void assert_refused(const char *words)
{
    struct backup backup;
    assert_true(backup_verify(dir_fd, &backup, &err) < 0);
    if (!strstr(err.message, words))
        fail_msg("'%s' is not in '%s'", words, err.message);
}

static void any_file_that_is_cut_changed_or_missing_is_refused(UNUSED void **state)
{
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        AUTO_BUF struct buf whole = {0};
        assert_int_equal(fs_read(dir_fd, files[i], KIB(64), &whole, &err), 0);
        for (size_t length = 0; length < whole.length; length++) {
            put(files[i], whole.data, length);
            assert_refused(files[i]);
            whole.data[length] ^= 1;
            put(files[i], whole.data, whole.length);
            assert_refused("");
            whole.data[length] ^= 1;
        }
        unlinkat(dir_fd, files[i], 0);
        assert_refused(files[i]);
        put(files[i], whole.data, whole.length);
    }
    struct backup backup;
    assert_int_equal(backup_verify(dir_fd, &backup, &err), 0);
    assert_true(backup.schema_version == 7 && backup.api_port == 81);
}

static void an_added_object_or_a_link_is_refused(UNUSED void **state)
{
    put("objects/snapshots/more", "", 0);
    assert_refused("objects/snapshots/more is not in");
    unlinkat(dir_fd, "objects/snapshots/more", 0);
    assert_int_equal(symlinkat("one", dir_fd, "objects/snapshots/link"), 0);
    assert_refused("objects/snapshots/link");
    unlinkat(dir_fd, "objects/snapshots/link", 0);
}

static void checksums_over_4_gib_are_refused(UNUSED void **state)
{
    AUTO_CLOSE int fd = openat(dir_fd, BACKUP_SUMS, O_WRONLY | O_CLOEXEC);
    off_t size_bytes = lseek(fd, 0, SEEK_END);
    const off_t larger[] = {MIB(4096) + 1, MIB(1) << 20};
    for (size_t i = 0; i < ARRAY_LEN(larger); i++) {
        assert_int_equal(ftruncate(fd, larger[i]), 0);
        assert_refused(BACKUP_SUMS " is larger than 4294967296 bytes");
    }
    assert_int_equal(ftruncate(fd, size_bytes), 0);
}

static void a_later_or_foreign_format_is_told_apart(UNUSED void **state)
{
    static const char later[] = "{\"format\": \"spaceport-backup\", \"version\": 2}";
    static const char foreign[] = "{\"format\": \"other\", \"version\": 2}";
    struct backup backup;
    assert_int_equal(backup_decode(later, strlen(later), &backup, &err), ERR_UNSUPPORTED);
    assert_int_equal(backup_decode(foreign, strlen(foreign), &backup, &err), ERR_PROTOCOL);
}

static void sealed_keys_open_only_with_their_passphrase(UNUSED void **state)
{
    static const char typed[] = "\xef\xbb\xbf a long passphrase \r\nmore";
    AUTO_FREE char *path = xasprintf("%s/passphrase", dir);
    AUTO_KEYS struct keys keys = {0}, opened = {0}, short_one = {0};
    put("passphrase", "short\n", 6);
    assert_int_equal(keys_read_passphrase(&short_one, path, &err), ERR_INVALID);
    put("passphrase", typed, strlen(typed));
    assert_int_equal(keys_read_passphrase(&keys, path, &err), 0);
    keys_set_file(&keys, KEY_FILE_BROKER, "the master key\n");
    AUTO_BUF struct buf sealed = {0};
    assert_int_equal(keys_encode(&keys, &sealed, &err), 0);
    assert_null(memmem(sealed.data, sealed.length, "master", 6));

    assert_int_equal(keys_decode(&opened, sealed.data, sealed.length, &err), ERR_FORBIDDEN);
    opened.passphrase = xstrdup("b long passphrase");
    assert_int_equal(keys_decode(&opened, sealed.data, sealed.length, &err), ERR_FORBIDDEN);
    opened.passphrase[0] = 'a';
    assert_int_equal(keys_decode(&opened, sealed.data, sealed.length, &err), 0);
    assert_string_equal(keys_file(&opened, KEY_FILE_BROKER), "the master key\n");
}

static void only_settings_are_taken_from_the_running_store(UNUSED void **state)
{
    AUTO_SITE struct site site = {.stack.config.uid_base = 1000};
    AUTO(words_free) struct words claimed = {0};
    WORDS_ADD(&claimed, "SPACE_USER=0:0", "NO_SETTING=1", "SPACE_S3_BUCKET=ours", "junk");
    site_describe_store(&site, &claimed);
    uint32_t user = unit_user(&site.stack, UNIT_STORE);
    AUTO_FREE char *expected = xasprintf("%u:%u", user, user);
    assert_string_equal(env_get(&site.store_env, "SPACE_USER"), expected);
    assert_string_equal(env_get(&site.store_env, "SPACE_S3_BUCKET"), "ours");
    assert_null(env_get(&site.store_env, "NO_SETTING"));
}

static uid_t owner_of(const char *path)
{
    struct stat status;
    assert_int_equal(fstatat(dir_fd, path, &status, 0), 0);
    return status.st_uid;
}

static void what_lies_beside_the_objects_keeps_its_owner(UNUSED void **state)
{
    if (geteuid() != 0) {
        print_message("only root can give files away\n");
        skip();
    }
    AUTO_FREE char *objects = xasprintf("%s/" BACKUP_OBJECTS, dir);
    put("objects/another's", "", 0);
    assert_int_equal(site_give_objects(objects, 4321, &err), 0);
    assert_int_equal(owner_of("objects/chunks/aa/aa01"), 4321);
    assert_int_equal(owner_of("objects/snapshots/one"), 4321);
    assert_int_equal(owner_of("objects/another's"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_file_that_is_cut_changed_or_missing_is_refused),
        cmocka_unit_test(an_added_object_or_a_link_is_refused),
        cmocka_unit_test(checksums_over_4_gib_are_refused),
        cmocka_unit_test(a_later_or_foreign_format_is_told_apart),
        cmocka_unit_test(sealed_keys_open_only_with_their_passphrase),
        cmocka_unit_test(only_settings_are_taken_from_the_running_store),
        cmocka_unit_test(what_lies_beside_the_objects_keeps_its_owner),
    };
    return cmocka_run_group_tests(tests, make_backup, remove_backup);
}
