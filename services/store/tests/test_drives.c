/* Drives, and the filesystems of new volumes. */
#include "tests/fixture.h"

#include "drives.h"
#include "snapshots.h"
#include "vms.h"

#include "guest/drives.h"

#include <unistd.h>

#define A "pool/store/vms/" VM_A
#define B "pool/store/vms/" VM_B
#define SPARE_BYTE (MIB(60))

static void make_vm(const char *id)
{
    AUTO_MESSAGE Store__VmFiles *files = NULL;
    assert_ok(boot_vm_with_drives(id, SEED_MIB, DRIVE_COUNT, &files));
    assert_int_equal(files->n_drives, DRIVE_COUNT);
}

static int fill(const char *vm_id, uint32_t drive, uint32_t size_mib, const char *snapshot_id)
{
    Store__FillDriveRequest request = STORE__FILL_DRIVE_REQUEST__INIT;
    request.vm_id = (char *)vm_id;
    request.drive = drive;
    request.size_mib = size_mib;
    request.snapshot_id = (char *)snapshot_id;
    return drives_fill(&pool, &request, &err);
}

static int seal(const char *vm_id, uint32_t drive, uint32_t size_mib, const char *snapshot_id)
{
    Store__SealDriveRequest request = STORE__SEAL_DRIVE_REQUEST__INIT;
    request.vm_id = (char *)vm_id;
    request.drive = drive;
    request.size_mib = size_mib;
    request.snapshot_id = (char *)snapshot_id;
    AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
    return drives_seal(&pool, &request, &snapshot, &err);
}

/* e2fsck is the judge. It insists on a lost+found, so each is given one first. */
static void a_new_filesystem_of_any_size_is_sound_and_takes_little(UNUSED void **state)
{
    uint32_t sizes_mib[24] = {VOLUME_MIN_MIB, 17, 127, 128, 129, 257, 128 * 1024, VOLUME_MAX_MIB};
    unsigned seed = 1;
    make_vm(VM_A);
    for (size_t i = 0; i < ARRAY_LEN(sizes_mib); i++) {
        uint32_t size_mib =
            sizes_mib[i] ?: VOLUME_MIN_MIB + (uint32_t)rand_r(&seed) % (8U << i % 12);
        assert_ok(fill(VM_A, 0, size_mib, ""));
        assert_int_equal(stat_of(A "/drive0").st_size, MIB(size_mib));
        assert_in_range(stat_of(A "/drive0").st_blocks * S_BLKSIZE, 1, MIB(8));
        fixture_run(
            (char *[]){"sh", "-c",
                       "PATH=$PATH:/usr/sbin; debugfs -wR 'mkdir lost+found' $0 2>/dev/null &&"
                       "{ said=$(e2fsck -fn $0 2>&1) && ! echo \"$said\" | grep -q '?' ||"
                       "  { echo \"$said\"; false; }; }",
                       A "/drive0", NULL});
    }
}

static void a_drive_is_a_copy_in_the_file_that_the_vmm_has_open(UNUSED void **state)
{
    make_vm(VM_A);
    make_vm(VM_B);
    assert_ok(fill(VM_A, 1, 64, ""));
    write_at(A "/drive1", SPARE_BYTE, "first");
    assert_ok(seal(VM_A, 1, 64, "one"));

    ino_t opened = stat_of(B "/drive3").st_ino;
    assert_ok(fill(VM_B, 3, 64, "one"));
    assert_int_equal(stat_of(B "/drive3").st_ino, opened);
    assert_text_at(B "/drive3", SPARE_BYTE, "first");
    write_at(B "/drive3", SPARE_BYTE, "later");
    assert_ok(seal(VM_B, 3, 64, "two"));
    assert_text_at("pool/store/snapshots/one/disk", SPARE_BYTE, "first");
    assert_text_at("pool/store/snapshots/two/disk", SPARE_BYTE, "later");

    AUTO_MESSAGE Store__Snapshot *two = NULL;
    assert_ok(snapshots_get(&pool, "two", &two, &err));
    assert_true(two->info->disk_only);
    assert_string_equal(two->lineage, "one");
}

static void what_does_not_fit_is_refused(UNUSED void **state)
{
    make_vm(VM_A);
    assert_int_equal(fill(VM_A, DRIVE_COUNT, 64, ""), ERR_INVALID);
    assert_int_equal(fill(VM_A, 0, VOLUME_MIN_MIB - 1, ""), ERR_INVALID);
    assert_int_equal(fill(VM_A, 0, 64, "missing"), ERR_NOT_FOUND);
    assert_string_equal(err.reason, "snapshot_not_local");
    /* An empty drive must never pass for a volume's new state. */
    assert_int_equal(seal(VM_A, 0, 64, "one"), ERR_NOT_FOUND);
    assert_ok(fill(VM_A, 0, 64, ""));
    assert_ok(seal(VM_A, 0, 64, "one"));
    assert_int_equal(fill(VM_A, 1, 32, "one"), ERR_INVALID);
}

int main(void)
{
    if (!fixture_init())
        return FIXTURE_SKIPPED;
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_new_filesystem_of_any_size_is_sound_and_takes_little),
        STORE_TEST(a_drive_is_a_copy_in_the_file_that_the_vmm_has_open),
        STORE_TEST(what_does_not_fit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
