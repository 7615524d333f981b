#include "proxy/messages.h"
#include "proxy/secret.h"
#include "proxy/tests/rewrite.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define SECRET "s3cr3t-value"
#define STARS "************"

static struct needle *needle;
static struct mask mask;

static int set_up(UNUSED void **state)
{
    needle = needle_new(SECRET, strlen(SECRET));
    mask_add(&mask, needle);
    return 0;
}

static int tear_down(UNUSED void **state)
{
    mask_free(&mask);
    needle_free(needle);
    return 0;
}

static void fill(char *text, size_t length, unsigned *seed)
{
    for (size_t i = 0; i < length; i++)
        text[i] = "aaab"[rand_r(seed) % 4];
}

/* Two letters make needles that overlap themselves and each other. */
static void any_split_agrees_with_a_plain_search(UNUSED void **state)
{
    for (unsigned round = 0; round < 5000; round++) {
        unsigned seed = round;
        char text[120], wanted[sizeof(text)], pattern[14];
        fill(text, sizeof(text), &seed);
        memcpy(wanted, text, sizeof(text));
        AUTO(mask_free) struct mask own = {0};
        struct needle *needles[3];
        for (size_t i = 0; i < ARRAY_LEN(needles); i++) {
            size_t length = 1 + (size_t)rand_r(&seed) % sizeof(pattern);
            fill(pattern, length, &seed);
            needles[i] = needle_new(pattern, length);
            mask_add(&own, needles[i]);
            for (size_t at = 0; at + length <= sizeof(text); at++)
                if (memcmp(text + at, pattern, length) == 0)
                    memset(wanted + at, '*', length);
        }
        AUTO_BUF struct buf out = {0};
        for (size_t at = 0, size; at < sizeof(text); at += size) {
            size = (size_t)rand_r(&seed) % 30;
            size = MIN(size, sizeof(text) - at);
            mask_feed(&own, text + at, size, &out);
        }
        mask_flush(&own, &out);
        assert_int_equal(out.length, sizeof(text));
        assert_memory_equal(out.data, wanted, sizeof(text));
        mask_whole(&own, text, sizeof(text));
        assert_memory_equal(text, wanted, sizeof(text));
        for (size_t i = 0; i < ARRAY_LEN(needles); i++)
            needle_free(needles[i]);
    }
}

static void only_what_could_begin_a_secret_is_held(UNUSED void **state)
{
    AUTO_BUF struct buf out = {0};
    mask_feed(&mask, "data: 1\n\ns3c", 12, &out);
    assert_string_equal(out.data, "data: 1\n\n");
    mask_feed(&mask, "!", 1, &out);
    assert_string_equal(out.data, "data: 1\n\ns3c!");
}

static ssize_t rewrite(const char *text, size_t step, struct buf *out)
{
    return rewrite_reply(text, strlen(text), step, (struct reply_terms){.mask = &mask}, out);
}

static void every_part_of_a_reply_is_masked(UNUSED void **state)
{
    AUTO_BUF struct buf out = {0};
    assert_true(rewrite("HTTP/1.1 103 Hints\r\nLink: " SECRET "\r\n\r\n"
                        "HTTP/1.1 401 " SECRET "\r\n" SECRET ": x\r\n"
                        "Transfer-Encoding: chunked\r\n\r\n"
                        "4\r\ns3cr\r\nb\r\n3t-value s3\r\n0\r\nT: " SECRET "\r\n\r\n",
                        SIZE_MAX, &out) > 0);
    assert_string_equal(out.data, "HTTP/1.1 103 Hints\r\nLink: " STARS "\r\n\r\n"
                                  "HTTP/1.1 401 " STARS "\r\n" STARS ": x\r\n"
                                  "Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
                                  "d\r\n" STARS " \r\n2\r\ns3\r\n0\r\nT: " STARS "\r\n\r\n");
    buf_clear(&out);
    assert_true(rewrite("HTTP/1.1 200 OK\r\n\r\n" SECRET "s3", 1, &out) > 0);
    assert_string_equal(out.data, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" STARS "s3");
}

static void a_compressed_reply_is_not_passed_on(UNUSED void **state)
{
    AUTO_BUF struct buf out = {0};
    assert_int_equal(rewrite("HTTP/1.1 200 OK\r\nContent-Encoding: identity\r\n"
                             "Content-Encoding: br\r\n\r\nx",
                             1, &out),
                     ERR_PROTOCOL);
    assert_int_equal(out.length, 0);
    assert_true(rewrite("HTTP/1.1 304 Same\r\nContent-Encoding: br\r\n\r\n", 1, &out) > 0);
}

static void a_grpc_message_leaves_whole(UNUSED void **state)
{
    static const char in[] = "\0\0\0\0\16" SECRET "s3", wanted[] = "\0\0\0\0\16" STARS "s3";
    struct grpc_messages messages = {0};
    for (size_t step = 1; step < sizeof(in); step++) {
        AUTO_BUF struct buf out = {0};
        for (size_t at = 0; at < sizeof(in) - 1; at += step)
            grpc_messages_feed(&messages, &mask, in + at, MIN(step, sizeof(in) - 1 - at), &out);
        assert_int_equal(out.length, sizeof(in) - 1);
        assert_memory_equal(out.data, wanted, out.length);
    }
}

static void a_websocket_message_is_masked_across_fragments(UNUSED void **state)
{
    static const char in[] = "\x01\x05>s3cr\x89\x0c" SECRET "\x80\x0a"
                             "3t-values3\x82\x00";
    static const char wanted[] = "\x01\x01>\x89\x0c" STARS "\x80\x0e" STARS "s3\x82\x00";
    struct websocket_frames frames = {0};
    AUTO_BUF struct buf out = {0};
    struct error err;
    assert_int_equal(websocket_frames_feed(&frames, &mask, in, sizeof(in) - 1, &out, &err), 0);
    assert_int_equal(out.length, sizeof(wanted) - 1);
    assert_memory_equal(out.data, wanted, out.length);

    /* Compressed, masked, a stray continuation, and a long control frame. */
    static const char bad[][5] = {"\xc1\x01", "\x81\x81", "\x80\x01", "\x89\x7e\x01\x01"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_int_equal(
            websocket_frames_feed(&(struct websocket_frames){0}, &mask, bad[i], 4, &out, &err),
            ERR_PROTOCOL);
}

static void each_format_is_masked_as_sent_and_as_stored(UNUSED void **state)
{
    static const struct {
        struct credential_header header;
        const char *value, *field, *part;
    } cases[] = {
        {{.format = CREDENTIAL_BEARER}, " abc\r\n", "Bearer abc", "abc"},
        {{.prefix = "token="}, "abc", "token=abc", "abc"},
        {{0}, "Bearer 12345678", "Bearer 12345678", "12345678"},
        {{.format = CREDENTIAL_BASIC, .username = "u"}, "pw", "Basic dTpwdw==", "dTpwdw"},
        {{.format = CREDENTIAL_BASIC}, "u:12345678", "Basic dToxMjM0NTY3OA==", "12345678"},
    };
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO(secret_release) struct secret *secret = NULL;
        assert_int_equal(
            secret_new(&cases[i].header, cases[i].value, strlen(cases[i].value), &secret, &err), 0);
        assert_string_equal(secret->field, cases[i].field);
        AUTO(mask_free) struct mask own = {0};
        for (size_t k = 0; k < secret->needle_count; k++)
            mask_add(&own, secret->needles[k]);
        AUTO_FREE char *echo = xstrdup(cases[i].part);
        mask_whole(&own, echo, strlen(echo));
        assert_int_equal(strspn(echo, "*"), strlen(echo));
    }
    struct secret *none = NULL;
    assert_int_equal(secret_new(&cases[0].header, "a\r\nb: c", 7, &none, &err), ERR_INVALID);
    assert_int_equal(secret_new(&cases[0].header, " \n", 2, &none, &err), ERR_INVALID);
}

#define MASKING(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_split_agrees_with_a_plain_search),
        MASKING(only_what_could_begin_a_secret_is_held),
        MASKING(every_part_of_a_reply_is_masked),
        MASKING(a_compressed_reply_is_not_passed_on),
        MASKING(a_grpc_message_leaves_whole),
        MASKING(a_websocket_message_is_masked_across_fragments),
        cmocka_unit_test(each_format_is_masked_as_sent_and_as_stored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
