/* The largest file and manifest that a snapshot may have. No disk or volume gets near them. */
#include "tests/durable_fixture.h"

#include "durable/upload.h"
#include "snapshots.h"

#include "crypto/sha256.h"

#include <string.h>
#include <unistd.h>

static void a_file_of_2_tib_comes_back_and_a_larger_one_is_refused(UNUSED void **state)
{
    off_t end = (off_t)FILE_MAX_BYTES;
    write_at(A "/disk", end - 4, "last");
    capture("largest", DISK_ONLY);
    upload("largest");
    assert_ok(snapshots_delete(&pool, "largest", &err));
    assert_ok(fetch("largest"));
    assert_int_equal(stat_of("pool/store/snapshots/largest/disk").st_size, end);
    assert_text_at("pool/store/snapshots/largest/disk", end - 4, "last");

    const off_t larger[] = {end + 1, end * 1000};
    for (size_t i = 0; i < ARRAY_LEN(larger); i++) {
        assert_int_equal(truncate(A "/disk", larger[i]), 0);
        capture("larger", DISK_ONLY);
        assert_int_equal(upload_run(&node.vault, "larger", &err), ERR_TOO_LARGE);
        assert_non_null(strstr(err.message, "limited to 2 TiB"));
        assert_ok(snapshots_delete(&pool, "larger", &err));
    }
    assert_int_equal(count_objects("snapshots/"), 1);
}

/* One long field stands for the runs, of which it would take tens of millions. */
static int encode_with_names(size_t size_bytes, struct buf *out)
{
    AUTO_FREE uint8_t *names = xcalloc(size_bytes, 1);
    Common__Shape shape = COMMON__SHAPE__INIT;
    Store__SnapshotInfo info = STORE__SNAPSHOT_INFO__INIT;
    info.shape = &shape;
    info.names = (ProtobufCBinaryData){size_bytes, names};
    Store__Snapshot snapshot = STORE__SNAPSHOT__INIT;
    snapshot.info = &info;
    return manifest_encode(&(struct manifest){.snapshot = &snapshot}, out, &err);
}

static void a_manifest_stays_under_256_mib(UNUSED void **state)
{
    AUTO_BUF struct buf stored = {0};
    assert_int_equal(encode_with_names(MIB(256), &stored), ERR_TOO_LARGE);
    assert_non_null(strstr(err.message, "over 256 MiB"));

    /* 1 MiB is kept for data that grows when it is compressed. */
    assert_ok(encode_with_names(MIB(255), &stored));
    AUTO(manifest_free) struct manifest manifest = {0};
    assert_ok(manifest_decode(&stored, &manifest, &err));
    assert_int_equal(manifest.snapshot->info->names.len, MIB(255));
}

static void a_stored_manifest_of_a_tib_is_refused_unread(UNUSED void **state)
{
    /* RFC 8878: the magic number, a single segment with a size of 8 bytes, and that size. */
    static const char header[] = "\x28\xb5\x2f\xfd\xe0\0\0\0\0\0\x01\0\0";
    char digest[DIGEST_SIZE];
    sha256_hex(header, sizeof(header), digest);
    AUTO_BUF struct buf stored = {0};
    buf_printf(&stored, "1\n%s\n", digest);
    buf_append(&stored, header, sizeof(header));
    AUTO(manifest_free) struct manifest manifest = {0};
    assert_int_equal(manifest_decode(&stored, &manifest, &err), ERR_INTERNAL);
    assert_non_null(strstr(err.message, "no size within the limit"));

    capture("swollen", DISK_ONLY);
    upload("swollen");
    assert_int_equal(truncate("objects/snapshots/swollen", (off_t)MIB(1) << 20), 0);
    assert_true(vault_get_manifest(&node.vault, "swollen", &manifest, &err) < 0);
    assert_non_null(strstr(err.message, "damaged: it is too large"));
}

int main(void)
{
    if (!fixture_init())
        return FIXTURE_SKIPPED;
    const struct CMUnitTest tests[] = {
        DURABLE_TEST(a_file_of_2_tib_comes_back_and_a_larger_one_is_refused),
        DURABLE_TEST(a_manifest_stays_under_256_mib),
        DURABLE_TEST(a_stored_manifest_of_a_tib_is_refused_unread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
