#include "digest.h"

#include "base/mem.h"
#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define SIZE_MAX_BYTES MIB(1)

static void digest_of(int fd, char out[DIGEST_SIZE])
{
    struct task task = {0};
    struct error err;
    uint64_t size_bytes = 0;
    assert_int_equal(digest_disk(fd, &task, out, &size_bytes, &err), 0);
    assert_int_equal(size_bytes, lseek(fd, 0, SEEK_END));
}

static int sparse_file(size_t size)
{
    int fd = memfd_create("disk", MFD_CLOEXEC);
    assert_int_equal(ftruncate(fd, (off_t)size), 0);
    return fd;
}

static void put(int fd, const void *data, size_t length, size_t offset)
{
    assert_int_equal(pwrite(fd, data, length, (off_t)offset), length);
}

static void only_the_bytes_count_and_each_of_them(UNUSED void **state)
{
    for (unsigned round = 0, seed = 1; round < 100; round++) {
        size_t size = 1 + (size_t)rand_r(&seed) % SIZE_MAX_BYTES;
        AUTO_FREE uint8_t *bytes = xcalloc(size, 1);
        AUTO_CLOSE int sparse = sparse_file(size), dense = sparse_file(size);
        for (int count = rand_r(&seed) % 8; count > 0; count--) {
            size_t at = (size_t)rand_r(&seed) % size;
            bytes[at] = (uint8_t)rand_r(&seed);
            put(sparse, bytes + at, 1, at);
        }
        put(dense, bytes, size, 0);
        char first[DIGEST_SIZE], second[DIGEST_SIZE];
        digest_of(sparse, first);
        digest_of(dense, second);
        assert_string_equal(first, second);

        size_t at = (size_t)rand_r(&seed) % size;
        put(sparse, &(uint8_t){bytes[at] ^ 1U}, 1, at);
        digest_of(sparse, second);
        assert_string_not_equal(first, second);
        put(dense, "", 1, size);
        digest_of(dense, second);
        assert_string_not_equal(first, second);
    }
}

/* Releases are named by it. */
static void the_definition_stands(UNUSED void **state)
{
    AUTO_CLOSE int fd = sparse_file(0);
    put(fd, "x", 1, KIB(64));
    char digest[DIGEST_SIZE];
    digest_of(fd, digest);
    assert_string_equal(digest, "06bef18b907a7097238caf282e591f64c0e4db4191f28aa070061d032723d65d");
}

static void it_can_be_canceled(UNUSED void **state)
{
    AUTO_CLOSE int fd = sparse_file(0);
    put(fd, "x", 1, 0);
    struct task task = {.canceled = true};
    struct error err;
    char digest[DIGEST_SIZE];
    assert_int_equal(digest_disk(fd, &task, digest, &(uint64_t){0}, &err), ERR_CANCELED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_bytes_count_and_each_of_them),
        cmocka_unit_test(the_definition_stands),
        cmocka_unit_test(it_can_be_canceled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
