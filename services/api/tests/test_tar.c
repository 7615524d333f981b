#include "base/text.h"
#include "tests/random.h"
#include "tests/tar_source.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#define ENTRY_COUNT 20

struct sample {
    Guest__FileEntry entry;
    Guest__FileTime modified;
    struct buf path, target;
};

/* Bytes at random, or of the text that a conversion would change. */
static char *make_name(uint64_t *seed, struct buf *out)
{
    static const char *const parts[] = {"a",
                                        "\n",
                                        "e\xcc\x81",
                                        "\xc3\xa9",
                                        "\xe2\x84\xaa",
                                        "\\",
                                        "=",
                                        " ",
                                        "\xed\xa0\xbd\xed\xb8\x80"};
    uint64_t kind = random_below(seed, 3);
    for (uint64_t left = 1 + random_below(seed, 150); left > 0; left--) {
        char byte = (char)(1 + random_below(seed, 255));
        if (kind == 0)
            buf_append(out, byte == '/' ? "_" : &byte, 1);
        else
            buf_puts(out, parts[random_below(seed, ARRAY_LEN(parts) - (kind - 1))]);
    }
    return out->data;
}

static void make_sample(uint64_t *seed, struct sample *sample)
{
    static const mode_t types[] = {S_IFREG, S_IFREG, S_IFLNK, S_IFIFO};
    *sample = (struct sample){GUEST__FILE_ENTRY__INIT, GUEST__FILE_TIME__INIT, {0}, {0}};
    Guest__FileEntry *entry = &sample->entry;
    entry->path = make_name(seed, &sample->path);
    entry->mode = types[random_below(seed, ARRAY_LEN(types))] | random_below(seed, 010000);
    entry->modified = &sample->modified;
    sample->modified.seconds = (int64_t)random_below(seed, INT64_C(1) << 34);
    sample->modified.nanoseconds = random_below(seed, 1000000000);
    if (S_ISLNK(entry->mode))
        entry->symlink_target = make_name(seed, &sample->target);
    if (S_ISREG(entry->mode))
        entry->data_bytes = random_below(seed, sample->path.length);
}

static void expect_sample(struct tar_reader *reader, const Guest__FileEntry *sent)
{
    const Guest__FileEntry *entry;
    struct error err;
    assert_int_equal(tar_next(reader, &entry, &err), 1);
    assert_string_equal(entry->path, sent->path);
    assert_string_equal(entry->symlink_target, sent->symlink_target);
    assert_int_equal(entry->mode, sent->mode);
    assert_int_equal(entry->modified->seconds, sent->modified->seconds);
    assert_int_equal(entry->modified->nanoseconds, sent->modified->nanoseconds);
    AUTO_BUF struct buf bytes = {0};
    const char *data;
    for (ssize_t got; (got = tar_read(reader, &data, &err)) > 0;)
        buf_append(&bytes, data, (size_t)got);
    assert_int_equal(bytes.length, sent->data_bytes);
    assert_memory_equal(buf_text(&bytes), sent->path, bytes.length);
}

static void any_entries_survive_being_packed_and_unpacked(UNUSED void **state)
{
    for (uint64_t round = 1; round <= 100; round++) {
        uint64_t seed = round * 0x9e3779b97f4a7c15;
        struct sample samples[ENTRY_COUNT];
        struct error err;
        AUTO_BUF struct buf out = {0};
        AUTO(tar_writer_free) struct tar_writer *writer = tar_writer_new(&out);
        for (size_t i = 0; i < ENTRY_COUNT; i++) {
            make_sample(&seed, &samples[i]);
            assert_int_equal(tar_add(writer, &samples[i].entry, &err), 0);
            tar_write(writer, samples[i].path.data, samples[i].entry.data_bytes);
        }
        tar_end(writer);

        struct memory_source source = {out.data, out.length, 1 + random_below(&seed, 2000)};
        AUTO(tar_reader_free) struct tar_reader *reader = tar_reader_new(read_memory, &source);
        for (size_t i = 0; i < ENTRY_COUNT; i++) {
            expect_sample(reader, &samples[i].entry);
            buf_free(&samples[i].path);
            buf_free(&samples[i].target);
        }
        const Guest__FileEntry *none;
        assert_int_equal(tar_next(reader, &none, &err), 0);
    }
}

static void a_file_that_is_cut_short_is_not_padded(UNUSED void **state)
{
    AUTO_BUF struct buf out = {0};
    struct tar_writer *writer = tar_writer_new(&out);
    Guest__FileEntry entry = GUEST__FILE_ENTRY__INIT;
    entry.path = "huge";
    entry.mode = S_IFREG;
    entry.modified = &(Guest__FileTime)GUEST__FILE_TIME__INIT;
    entry.data_bytes = INT64_MAX / 2;
    struct error err;
    assert_int_equal(tar_add(writer, &entry, &err), 0);
    tar_writer_free(&writer);
    assert_in_range(out.length, 512, KIB(4));
}

static void a_guest_cannot_pack_a_device(UNUSED void **state)
{
    AUTO_BUF struct buf out = {0};
    AUTO(tar_writer_free) struct tar_writer *writer = tar_writer_new(&out);
    Guest__FileEntry entry = GUEST__FILE_ENTRY__INIT;
    entry.path = "disk";
    entry.mode = S_IFBLK | 0666;
    struct error err;
    assert_int_equal(tar_add(writer, &entry, &err), ERR_PROTOCOL);
    assert_int_equal(out.length, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_entries_survive_being_packed_and_unpacked),
        cmocka_unit_test(a_file_that_is_cut_short_is_not_padded),
        cmocka_unit_test(a_guest_cannot_pack_a_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
