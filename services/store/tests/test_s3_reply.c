/* S3's replies, and the settings for S3. */
#include "objects/s3_reply.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct error err;

static int parse(const char *text, struct s3_reply *out)
{
    AUTO_BUF struct buf xml = {0};
    buf_puts(&xml, text);
    return s3_reply_parse(&xml, 1000000100, out, &err);
}

static void a_page_gives_its_keys_their_ages_and_the_next_token(UNUSED void **state)
{
    AUTO(s3_reply_free) struct s3_reply reply = {0};
    assert_int_equal(
        parse("<?xml version='1.0'?>\n<ListBucketResult xmlns='http://example.test/'>\n"
              " <IsTruncated>true</IsTruncated><NextContinuationToken>a&amp;b"
              "</NextContinuationToken><Contents><Key>chunks/1</Key><Owner><Key>no</Key></Owner>"
              "<LastModified>2001-09-09T01:46:40.000Z</LastModified></Contents></ListBucketResult>",
              &reply),
        0);
    assert_true(reply.is_listing && reply.truncated);
    assert_string_equal(reply.next_token, "a&b");
    assert_int_equal(reply.listing.count, 1);
    assert_string_equal(reply.listing.items[0].key, "chunks/1");
    assert_int_equal(reply.listing.items[0].age_s, 100);
}

static void a_page_that_is_cut_short_or_odd_is_refused(UNUSED void **state)
{
    static const char *const pages[] = {
        "",
        "<ListBucketResult><IsTruncated>false</IsTruncated>",
        "<ListBucketResult><Contents><Key>undated</Key></Contents></ListBucketResult>",
        "<!DOCTYPE a [<!ENTITY b 'c'>]><ListBucketResult/>",
    };
    for (size_t i = 0; i < ARRAY_LEN(pages); i++) {
        AUTO(s3_reply_free) struct s3_reply reply = {0};
        assert_int_equal(parse(pages[i], &reply), ERR_PROTOCOL);
    }
}

static void assert_refused(struct s3_config config, const char *setting)
{
    struct objects *objects = NULL;
    assert_int_equal(objects_open_s3(&config, &objects, &err), ERR_INVALID);
    assert_non_null(strstr(err.message, setting));
    assert_null(strstr(err.message, "hunter2"));
}

#define assert_field_refused(field, value, setting) \
    do {                                            \
        struct s3_config bad = good;                \
        bad.field = (value);                        \
        assert_refused(bad, setting);               \
    } while (0)

static void a_bad_setting_is_named(UNUSED void **state)
{
    const struct s3_config good = {
        "https://example.test:8333/", "b", "r", "/a/b", "id", "hunter2", "", true, 1, "", ""};
    struct objects *objects = NULL;
    assert_int_equal(objects_open_s3(&good, &objects, &err), 0);
    objects_close(objects);
    assert_field_refused(endpoint, "", "SPACE_S3_ENDPOINT");
    assert_field_refused(endpoint, "file:///tmp", "SPACE_S3_ENDPOINT");
    assert_field_refused(endpoint, "https://id:hunter2@example.test", "SPACE_S3_ENDPOINT");
    assert_field_refused(endpoint, "https://example.test/bucket", "SPACE_S3_ENDPOINT");
    assert_field_refused(bucket, "s3://b", "SPACE_S3_BUCKET");
    assert_field_refused(region, "a:b", "SPACE_S3_REGION");
    assert_field_refused(prefix, "../other", "SPACE_S3_PREFIX");
    assert_field_refused(access_key_id, "id\r\nHost: x", "SPACE_S3_ACCESS_KEY_ID");
    assert_field_refused(access_key_id, "", "SPACE_S3_ACCESS_KEY_ID");
    assert_field_refused(secret_access_key, "", "SPACE_S3_SECRET_ACCESS_KEY");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_page_gives_its_keys_their_ages_and_the_next_token),
        cmocka_unit_test(a_page_that_is_cut_short_or_odd_is_refused),
        cmocka_unit_test(a_bad_setting_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
