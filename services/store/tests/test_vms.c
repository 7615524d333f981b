/* VMs and snapshots. */
#include "tests/fixture.h"

#include "record.h"
#include "snapshots.h"
#include "vms.h"

#include <btrfsutil.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define A "pool/store/vms/" VM_A
#define B "pool/store/vms/" VM_B

static int capture(const char *snapshot_id, const char *vm_id, uint64_t epoch)
{
    Common__Shape shape = COMMON__SHAPE__INIT;
    Store__SnapshotInfo info = STORE__SNAPSHOT_INFO__INIT;
    info.shape = &shape;
    info.epoch = epoch;
    Store__CreateSnapshotRequest request = STORE__CREATE_SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)snapshot_id;
    request.vm_id = (char *)vm_id;
    request.info = &info;
    AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
    int result = snapshots_create(&pool, &request, &snapshot, &err);
    return result < 0 ? result : (int)snapshot->info->epoch;
}

static int restore(const char *vm_id, const char *snapshot_id, bool writable)
{
    Store__CreateVmRequest request = STORE__CREATE_VM_REQUEST__INIT;
    request.vm_id = (char *)vm_id;
    request.source_case = STORE__CREATE_VM_REQUEST__SOURCE_SNAPSHOT_ID;
    request.snapshot_id = (char *)snapshot_id;
    request.writable_mapping = writable;
    AUTO_MESSAGE Store__VmFiles *files = NULL;
    return vms_create(&pool, &request, &files, &err);
}

static size_t count_snapshots(void)
{
    AUTO_MESSAGE Store__SnapshotList *list = NULL;
    assert_ok(snapshots_list(&pool, &list, &err));
    return list->n_snapshots;
}

static void a_vm_to_boot_has_its_sizes_and_exact_modes(UNUSED void **state)
{
    AUTO_MESSAGE Store__VmFiles *files = NULL;
    assert_ok(boot_vm(VM_A, 8192, &files));
    assert_text_at(A "/disk", 0, "head");
    const struct {
        const char *path;
        size_t size;
        mode_t mode;
    } expected[] = {
        {files->disk, MIB(8192), 0660}, {files->memory, MIB(128), 0660}, {files->state, 0, 0660},
        {files->kernel, 6, 0444},       {files->initramfs, 13, 0444},
    };
    for (size_t i = 0; i < ARRAY_LEN(expected); i++) {
        AUTO_FREE char *path = xasprintf("pool/store/%s", expected[i].path);
        assert_int_equal(stat_of(path).st_size, expected[i].size);
        assert_int_equal(stat_of(path).st_mode & 0777, expected[i].mode);
        assert_int_equal(link(path, "pool/jailed"), 0);
        assert_int_equal(unlink("pool/jailed"), 0);
    }
}

static void repeating_a_create_keeps_what_the_vm_wrote(UNUSED void **state)
{
    assert_ok(boot_vm(VM_A, 64, NULL));
    write_at(A "/disk", 0, "work");
    assert_ok(fixture_restart());
    assert_ok(boot_vm(VM_A, 64, NULL));
    assert_int_equal(boot_vm(VM_A, 65, NULL), ERR_CONFLICT);
    assert_int_equal(restore(VM_A, "other", false), ERR_CONFLICT);
    assert_text_at(A "/disk", 0, "work");
}

static void bad_requests_leave_nothing(UNUSED void **state)
{
    assert_int_equal(boot_vm(VM_A, SEED_MIB - 1, NULL), ERR_INVALID);
    assert_non_null(strstr(err.message, "needs 24 MiB"));
    assert_int_equal(boot_vm("../boot", 64, NULL), ERR_INVALID);
    assert_int_equal(vms_delete(&pool, "..", &err), ERR_INVALID);
    assert_int_equal(restore(VM_A, "../templates", false), ERR_INVALID);
    assert_int_equal(restore(VM_A, "absent", false), ERR_NOT_FOUND);
    assert_int_equal(capture("s", VM_A, 1), ERR_NOT_FOUND);
    assert_int_equal(capture("", VM_A, 1), ERR_INVALID);
    assert_int_equal(snapshots_delete(&pool, "", &err), ERR_INVALID);
    assert_int_equal(count_entries("pool/store/vms") + count_entries("pool/store/snapshots"), 0);
}

static void a_snapshot_has_what_a_mapping_wrote_and_never_changes(UNUSED void **state)
{
    assert_ok(boot_vm(VM_A, 64, NULL));
    AUTO_CLOSE int fd = open(A "/memory", O_RDWR | O_CLOEXEC);
    char *memory = mmap(NULL, MIB(128), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    memory[MIB(100)] = '1';
    write_at(A "/state", 0, "devices");

    /* As in a jail: the files have another owner, and the store reads them through its group. */
    uid_t store_user = geteuid();
    assert_int_equal(seteuid(0), 0);
    assert_int_equal(chown(A "/memory", 12345, (gid_t)-1), 0);
    assert_int_equal(seteuid(store_user), 0);

    assert_int_equal(capture("s", VM_A, 7), 7);
    memory[MIB(100)] = '2';
    assert_int_equal(capture("s", VM_A, 8), 7);
    munmap(memory, MIB(128));
    assert_int_equal(unlink("pool/store/snapshots/s/memory"), -1);
    assert_int_equal(errno, EROFS);

    assert_ok(vms_delete(&pool, VM_A, &err));
    assert_ok(restore(VM_B, "s", false));
    assert_text_at(B "/memory", MIB(100), "1");
    assert_text_at("pool/store/mapped/s", MIB(100), "1");
    assert_text_at(B "/state", 0, "devices");
}

/* A copy of the device is what a power cut would leave. */
static void a_snapshot_is_on_the_device_when_its_call_returns(UNUSED void **state)
{
    assert_ok(boot_vm(VM_A, 64, NULL));
    write_at(A "/disk", 8, "unsynced");
    write_at(A "/state", 0, "devices");
    assert_int_equal(capture("s", VM_A, 7), 7);

    uid_t store_user = geteuid();
    assert_int_equal(seteuid(0), 0);
    assert_int_equal(mkdir("saved", 0700), 0);
    fixture_run((char *[]){"cp", "pool.img", "saved/pool.img", NULL});
    fixture_run((char *[]){"btrfs", "--quiet", "restore", "saved/pool.img", "saved", NULL});
    assert_text_at("saved/store/snapshots/s/disk", 8, "unsynced");
    assert_text_at("saved/store/snapshots/s/state", 0, "devices");
    AUTO_MESSAGE Store__Snapshot *meta = NULL;
    assert_ok(record_read(AT_FDCWD, "saved/store/snapshots/s/meta", &store__snapshot__descriptor,
                          &meta, &err));
    assert_int_equal(meta->info->epoch, 7);
    assert_ok(fs_remove_tree(AT_FDCWD, "saved", &err));
    assert_int_equal(seteuid(store_user), 0);
}

static void vms_share_one_mapped_file_and_outlive_their_snapshot(UNUSED void **state)
{
    assert_ok(boot_vm(VM_A, 64, NULL));
    assert_ok(capture("s", VM_A, 1));
    assert_ok(vms_delete(&pool, VM_A, &err));
    assert_ok(restore(VM_A, "s", false));
    struct stat mapped = stat_of("pool/store/mapped/s");
    assert_int_equal(mapped.st_mode & 0777, 0444);
    assert_ok(restore(VM_B, "s", true));
    assert_int_equal(stat_of("pool/store/mapped/s").st_ino, mapped.st_ino);
    assert_int_equal(stat_of("pool/store/mapped/s").st_mode & 0777, 0666);

    write_at(A "/disk", 0, "mine");
    assert_ok(snapshots_delete(&pool, "s", &err));
    assert_ok(snapshots_delete(&pool, "s", &err));
    assert_int_equal(count_entries("pool/store/mapped") + count_entries("pool/store/snapshots"), 0);
    assert_text_at(B "/disk", 0, "head");
}

static void half_made_things_are_invisible_and_then_swept(UNUSED void **state)
{
    assert_ok(boot_vm(VM_A, 64, NULL));
    assert_ok(capture("whole", VM_A, 1));
    assert_ok(capture("half", VM_A, 1));
    assert_ok(restore(VM_B, "half", false));
    assert_int_equal(btrfs_util_set_subvolume_read_only("pool/store/snapshots/half", false), 0);
    assert_int_equal(btrfs_util_create_subvolume("pool/store/templates/half", 0, NULL, NULL), 0);
    assert_int_equal(unlink(B "/origin"), 0);
    assert_int_equal(mkdir("pool/store/boot/draft", 0700), 0);
    write_at("pool/store/mapped/whole.tmp", 0, "x");
    write_at("pool/store/names/seed.name.tmp", 0, "x");
    assert_int_equal(count_snapshots(), 1);
    assert_int_equal(capture("s", VM_B, 1), ERR_NOT_FOUND);

    assert_ok(fixture_restart());
    const char *const kinds[] = {"snapshots", "templates", "vms", "boot", "names"};
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        AUTO_FREE char *path = xasprintf("pool/store/%s", kinds[i]);
        assert_int_equal(count_entries(path), 1);
    }
    assert_int_equal(count_entries("pool/store/mapped"), 0);
    assert_ok(restore(VM_B, "whole", false));
}

static void fill_pool(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    AUTO_FREE char *block = xcalloc(1, KIB(64));
    for (size_t i = 0; i < MIB(512) / KIB(64) && write(fd, block, KIB(64)) > 0; i++)
        continue;
    assert_int_equal(errno, ENOSPC);
    assert_int_equal(fsync(fd), 0);
}

static void a_full_pool_refuses_creates_until_a_delete_frees_it(UNUSED void **state)
{
    assert_ok(boot_vm(VM_A, 1024, NULL));
    assert_ok(capture("s", VM_A, 1));
    fill_pool(A "/disk");
    assert_int_equal(restore(VM_B, "s", false), ERR_CAPACITY);
    assert_string_equal(err.reason, "disk_full");
    assert_ok(boot_vm(VM_A, 1024, NULL));

    assert_ok(snapshots_delete(&pool, "s", &err));
    assert_ok(vms_delete(&pool, VM_A, &err));
    assert_ok(boot_vm(VM_B, 1024, NULL));
}

static void a_full_pool_starts_with_the_images_that_it_has(UNUSED void **state)
{
    AUTO_FREE char *boot_digest = xstrdup(pool.boot_digest);
    assert_ok(boot_vm(VM_A, 1024, NULL));
    fill_pool(A "/disk");
    write_at("images/seed.ext4", 0, "HEAD");
    write_at("images/vmlinux", MIB(1) - 1, "K");
    assert_ok(fixture_restart());
    assert_string_equal(pool.boot_digest, boot_digest);
    assert_int_equal(count_entries("pool/store/templates"), 1);

    assert_ok(vms_delete(&pool, VM_A, &err));
    assert_ok(fixture_restart());
    assert_string_not_equal(pool.boot_digest, boot_digest);
    assert_int_equal(count_entries("pool/store/templates"), 2);
}

int main(void)
{
    if (!fixture_init())
        return FIXTURE_SKIPPED;
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_vm_to_boot_has_its_sizes_and_exact_modes),
        STORE_TEST(repeating_a_create_keeps_what_the_vm_wrote),
        STORE_TEST(bad_requests_leave_nothing),
        STORE_TEST(a_snapshot_has_what_a_mapping_wrote_and_never_changes),
        STORE_TEST(a_snapshot_is_on_the_device_when_its_call_returns),
        STORE_TEST(vms_share_one_mapped_file_and_outlive_their_snapshot),
        STORE_TEST(half_made_things_are_invisible_and_then_swept),
        STORE_TEST(a_full_pool_refuses_creates_until_a_delete_frees_it),
        STORE_TEST(a_full_pool_starts_with_the_images_that_it_has),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
