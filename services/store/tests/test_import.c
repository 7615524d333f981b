/* Start-up: the format, templates and boot sets. */
#include "tests/fixture.h"

#include "boot.h"
#include "files.h"
#include "vms.h"

#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void a_template_is_sparse_sealed_and_named_by_its_contents(UNUSED void **state)
{
    AUTO_BUF struct buf contents = {0};
    assert_ok(fs_read(AT_FDCWD, "images/seed.ext4", MIB(SEED_MIB), &contents, &err));
    char digest[DIGEST_SIZE];
    sha256_hex(contents.data, contents.length, digest);

    AUTO_MESSAGE Store__Description *description = describe();
    assert_int_equal(description->n_templates, 1);
    assert_string_equal(description->templates[0]->name, "seed");
    assert_string_equal(description->templates[0]->digest, digest);
    assert_int_equal(description->templates[0]->size_bytes, MIB(SEED_MIB));
    assert_true(description->templates[0]->current);

    AUTO_FREE char *image = xasprintf("pool/store/templates/%s/rootfs.ext4", digest);
    assert_text_at(image, MIB(SEED_MIB) - 4, "tail");
    assert_true(stat_of(image).st_blocks * 512 <= (blkcnt_t)MIB(2));
    assert_int_equal(chmod(image, 0600), -1);
    assert_int_equal(errno, EROFS);
}

static void the_initramfs_is_the_modules_then_the_agent_aligned(UNUSED void **state)
{
    AUTO_FREE char *path = xasprintf("pool/store/boot/%s/" BOOT_INITRAMFS, pool.boot_digest);
    AUTO_BUF struct buf initramfs = {0};
    assert_ok(fs_read(AT_FDCWD, path, 100, &initramfs, &err));
    assert_int_equal(initramfs.length, 13);
    assert_memory_equal(initramfs.data, "modules\0agent", 13);
    assert_int_equal(stat_of(path).st_mode & 0777, 0444);
}

static void unchanged_images_are_not_imported_again(UNUSED void **state)
{
    ino_t name = stat_of("pool/store/names/seed.name").st_ino;
    ino_t boot = stat_of("pool/store/BOOT").st_ino;
    assert_ok(fixture_restart());
    assert_int_equal(stat_of("pool/store/names/seed.name").st_ino, name);
    assert_int_equal(stat_of("pool/store/BOOT").st_ino, boot);
}

static void a_new_release_takes_the_name_and_the_old_one_stays(UNUSED void **state)
{
    AUTO_MESSAGE Store__Description *before = describe();
    write_at("images/seed.ext4", 0, "HEAD");
    assert_int_equal(symlink("seed.ext4", "images/twin.ext4"), 0);
    assert_int_equal(symlink("nowhere", "images/broken.ext4"), 0);
    write_at("images/no good.ext4", 0, "x");
    assert_ok(fixture_restart());

    AUTO_MESSAGE Store__Description *after = describe();
    assert_int_equal(after->n_templates, 3);
    Store__Template *seed = after->templates[0], *twin = after->templates[1],
                    *old = after->templates[2];
    assert_true(seed->current && twin->current && !old->current);
    assert_string_equal(twin->name, "twin");
    assert_string_equal(twin->digest, seed->digest);
    assert_string_equal(old->name, "seed");
    assert_string_equal(old->digest, before->templates[0]->digest);
}

static void an_old_boot_set_stays_only_while_a_vm_uses_it(UNUSED void **state)
{
    AUTO_MESSAGE Store__VmFiles *first = NULL;
    AUTO_MESSAGE Store__VmFiles *again = NULL;
    assert_ok(boot_vm(VM_A, 64, &first));
    write_at("images/agent.cpio", 0, "a later agent");
    assert_ok(fixture_restart());
    assert_null(strstr(first->kernel, pool.boot_digest));
    assert_ok(boot_vm(VM_A, 64, &again));
    assert_string_equal(again->kernel, first->kernel);
    assert_int_equal(count_entries("pool/store/boot"), 2);

    assert_ok(vms_delete(&pool, VM_A, &err));
    assert_ok(boot_sweep(&pool, &err));
    assert_int_equal(count_entries("pool/store/boot"), 1);
}

static void missing_images_matter_only_to_a_pool_without_them(UNUSED void **state)
{
    AUTO_FREE char *digest = xstrdup(pool.boot_digest);
    assert_ok(fs_remove_tree(AT_FDCWD, "images", &err));
    assert_ok(fixture_restart());
    assert_string_equal(pool.boot_digest, digest);

    assert_int_equal(unlink("pool/store/names/seed.name"), 0);
    assert_int_equal(fixture_restart(), ERR_PRECONDITION);
    assert_non_null(strstr(err.message, "seed.ext4"));
    assert_int_equal(unlink("pool/store/BOOT"), 0);
    assert_int_equal(fixture_restart(), ERR_PRECONDITION);
    assert_non_null(strstr(err.message, "vmlinux"));
    assert_non_null(strstr(err.message, "deploy/guest/build-images"));
}

static void an_image_that_is_no_file_or_changes_midway_is_refused(UNUSED void **state)
{
    struct images *images = NULL;
    assert_ok(images_open("images", &images, &err));
    write_at("images/vmlinux", 6, " grows");
    AUTO_CLOSE int fd = files_create(pool.fd, "copy", 0600, &err);
    assert_int_equal(images_copy(&images->kernel, fd, NULL, &err), ERR_BUSY);
    images_close(images);

    assert_int_equal(mkfifo("images/pipe.ext4", 0600), 0);
    assert_int_equal(fixture_restart(), ERR_INVALID);
    assert_non_null(strstr(err.message, "pipe.ext4"));
}

static void a_later_format_is_refused_before_anything_is_swept(UNUSED void **state)
{
    assert_int_equal(mkdir("pool/store/vms/future", 0700), 0);
    write_at("pool/store/FORMAT", 0, "2\n");
    assert_int_equal(fixture_restart(), ERR_UNSUPPORTED);
    assert_non_null(strstr(err.message, "later release"));
    assert_int_equal(unlink("pool/store/FORMAT"), 0);
    assert_int_equal(fixture_restart(), ERR_PRECONDITION);
    assert_int_equal(count_entries("pool/store/vms"), 1);

    write_at("pool/store/FORMAT", 0, "\xef\xbb\xbf 1\r\n");
    assert_ok(fixture_restart());
}

static void other_filesystems_are_refused(UNUSED void **state)
{
    assert_ok(pool_check_filesystem("pool", &err));
    assert_int_equal(pool_check_filesystem("images", &err), ERR_PRECONDITION);
}

static void appending_copies_any_pattern_of_holes(UNUSED void **state)
{
    unsigned seed = 1;
    for (int round = 0; round < 12; round++) {
        AUTO_CLOSE int from = open("pool", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
        AUTO_CLOSE int to = open("pool", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
        size_t size = 1 + (size_t)rand_r(&seed) % MIB(5), start = (size_t)round;
        assert_ok(files_resize(from, size, &err));
        assert_ok(files_resize(to, start, &err));
        AUTO_FREE char *expected = xcalloc(size, 1);
        for (int spot = 0; spot < round; spot++) {
            size_t offset = (size_t)rand_r(&seed) % size;
            expected[offset] = 'x';
            assert_int_equal(pwrite(from, "x", 1, (off_t)offset), 1);
        }

        assert_ok(files_append(from, to, NULL, &err));
        AUTO_FREE char *copied = xmalloc(size + 1);
        assert_int_equal(pread(to, copied, size + 1, (off_t)start), size);
        assert_int_equal(memcmp(copied, expected, size), 0);
    }
}

int main(void)
{
    if (!fixture_init())
        return FIXTURE_SKIPPED;
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_template_is_sparse_sealed_and_named_by_its_contents),
        STORE_TEST(the_initramfs_is_the_modules_then_the_agent_aligned),
        STORE_TEST(unchanged_images_are_not_imported_again),
        STORE_TEST(a_new_release_takes_the_name_and_the_old_one_stays),
        STORE_TEST(an_old_boot_set_stays_only_while_a_vm_uses_it),
        STORE_TEST(missing_images_matter_only_to_a_pool_without_them),
        STORE_TEST(an_image_that_is_no_file_or_changes_midway_is_refused),
        STORE_TEST(a_later_format_is_refused_before_anything_is_swept),
        STORE_TEST(other_filesystems_are_refused),
        STORE_TEST(appending_copies_any_pattern_of_holes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
