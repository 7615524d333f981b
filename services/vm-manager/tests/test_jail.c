/* The helper's checks on the files that it is asked to put in a jail, in a scratch pool. */
#include "base/fs.h"
#include "base/tests/scratch.h"
#include "base/text.h"
#include "helper/jail.h"
#include "settings/settings.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#define SKIPPED 77
#define STORE_UID 70001

static struct error err;

static void make_file(const char *path, uid_t owner)
{
    assert_int_equal(fs_replace(AT_FDCWD, path, "x", 1, 0660, FS_CACHED, &err), 0);
    assert_int_equal(chown(path, owner, owner), 0);
}

static int make_pool(void **state)
{
    if (scratch_enter(state) < 0 || settings_load(0, &err) < 0 ||
        fs_make_dirs(AT_FDCWD, "store/vms", 0700, &err) < 0 ||
        chown("store", STORE_UID, STORE_UID) < 0)
        return -1;
    settings.pool_dir = scratch;
    return jail_init(&err);
}

static int jail_with(enum jail_file file, const char *path)
{
    struct helper_files files = {.vm.slot = 3};
    uuid_generate(files.vm.id);
    text_copy(files.paths[file], sizeof(files.paths[file]), path);
    return jail_make(&files, &err);
}

static uid_t owner_of(const char *path)
{
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status.st_uid;
}

static void a_vms_file_is_given_away_once(UNUSED void **state)
{
    make_file("store/vms/disk", STORE_UID);
    assert_int_equal(jail_with(JAIL_DISK, "vms/disk"), 0);
    assert_int_equal(owner_of("store/vms/disk"), settings.vm_uid_base + 3);
    assert_int_equal(jail_with(JAIL_DISK, "vms/disk"), ERR_FORBIDDEN);
    assert_int_equal(jail_with(JAIL_KERNEL, "vms/disk"), ERR_FORBIDDEN);
}

static void a_shared_file_is_never_given_away(UNUSED void **state)
{
    make_file("store/shared", STORE_UID);
    assert_int_equal(jail_with(JAIL_DISK, "shared"), ERR_FORBIDDEN);
    assert_true(jail_with(JAIL_DISK, "vms/../shared") < 0);
    assert_int_equal(jail_with(JAIL_MAPPED_MEMORY, "shared"), 0);
    assert_int_equal(jail_with(JAIL_MAPPED_MEMORY, "shared"), 0);
    assert_int_equal(owner_of("store/shared"), STORE_UID);
}

static void nothing_comes_from_outside_the_store(UNUSED void **state)
{
    make_file("outside", STORE_UID);
    make_file("store/vms/roots", 0);
    assert_int_equal(symlink("../../outside", "store/vms/link"), 0);
    AUTO_FREE char *absolute = xasprintf("%s/outside", scratch);
    const char *paths[] = {"vms/../../outside", absolute, "vms/link", "vms/roots", "vms"};
    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        assert_true(jail_with(JAIL_DISK, paths[i]) < 0);
        assert_true(jail_with(JAIL_KERNEL, paths[i]) < 0);
    }
    assert_int_equal(owner_of("outside"), STORE_UID);
}

int main(void)
{
    if (geteuid() != 0) {
        puts("SKIPPED: the jail tests change files' owners, which needs root");
        return SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_vms_file_is_given_away_once),
        cmocka_unit_test(a_shared_file_is_never_given_away),
        cmocka_unit_test(nothing_comes_from_outside_the_store),
    };
    return cmocka_run_group_tests(tests, make_pool, scratch_remove);
}
