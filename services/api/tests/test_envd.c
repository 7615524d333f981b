#include "pieces.h"
#include "random.h"

#include "base/text.h"
#include "e2b/envd/entry.h"
#include "e2b/envd/envelope.h"
#include "e2b/envd/listing.h"
#include "e2b/envd/names.h"
#include "e2b/envd/process_body.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include <cmocka.h>

#define TYPE "multipart/form-data; boundary=\"b:\""

static void a_form_gives_its_files_whole_however_it_is_cut(UNUSED void **state)
{
    static const char *const near_misses[] = {"\r", "\n", "\r\n", "--", "\r\n--b", "x:", "-"};
    for (uint64_t round = 1; round <= 300; round++) {
        uint64_t seed = round * 7919;
        AUTO_BUF struct buf body = {0}, expected = {0}, found = {0};
        buf_puts(&body, round % 2 ? "preamble\r\n" : "");
        for (uint64_t part = random_below(&seed, 4); part > 0; part--) {
            buf_puts(&body, "--b: \r\nX: y\r\ncontent-disposition: form-data; name=file\r\n\r\n");
            buf_puts(&expected, "[file|-]");
            for (uint64_t count = random_below(&seed, 30); count > 0; count--) {
                const char *text = near_misses[random_below(&seed, ARRAY_LEN(near_misses))];
                buf_puts(&body, text);
                buf_puts(&expected, text);
            }
            buf_puts(&body, "\r\n");
        }
        buf_puts(&body, "--b:--");
        struct error err;
        struct memory_source pieces = {body.data, body.length, 1 + random_below(&seed, 40)};
        assert_int_equal(read_form(TYPE, pieces, &found, &err), 0);
        assert_string_equal(buf_text(&found), buf_text(&expected));
        pieces.left = random_below(&seed, body.length);
        assert_int_equal(read_form(TYPE, pieces, &found, &err), ERR_INVALID);
    }
}

static void filenames_are_read_as_each_client_escapes_them(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"filename=\"/a/b; name=c\"; name=\"file\"", "[file|/a/b; name=c]"},
        {"filename=\"%22a%0A%20\"", "[-|\"a\n%20]"},
        {"filename=\"a\\\\b\\c\\\"d\"", "[-|a\\b\\c\"d]"},
        {"FILENAME = \"a\\\"", "[-|a\\]"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *body =
            xasprintf("--b:\r\nContent-Disposition: form-data; %s\r\n\r\n\r\n--b:--", cases[i][0]);
        AUTO_BUF struct buf found = {0};
        struct error err;
        assert_int_equal(
            read_form(TYPE, (struct memory_source){body, strlen(body), 9}, &found, &err), 0);
        assert_string_equal(found.data, cases[i][1]);
    }
}

static void add_member(struct buf *out, const char *data, size_t length)
{
    z_stream stream = {.next_in = (Bytef *)data, .avail_in = (uInt)length, .avail_out = KIB(64)};
    stream.next_out = (Bytef *)buf_reserve(out, stream.avail_out);
    assert_int_equal(deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, 0), Z_OK);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    buf_commit(out, stream.total_out);
    deflateEnd(&stream);
}

static void gzip_is_inflated_in_small_pieces_and_only_if_whole(UNUSED void **state)
{
    AUTO_FREE char *zeros = xcalloc(MIB(1), 1);
    AUTO_BUF struct buf body = {0}, found = {0};
    add_member(&body, zeros, MIB(1));
    add_member(&body, "", 0);
    add_member(&body, "end", 3);
    struct error err;
    for (size_t piece_bytes = 1; piece_bytes < body.length * 9; piece_bytes *= 9) {
        buf_clear(&found);
        struct memory_source pieces = {body.data, body.length, piece_bytes};
        assert_int_equal(read_gzip(pieces, &found, &err), 0);
        assert_int_equal(found.length, MIB(1) + 3);
        assert_string_equal(found.data + MIB(1), "end");
        pieces.left--;
        assert_int_equal(read_gzip(pieces, &found, &err), ERR_INVALID);
    }
    struct memory_source pieces = {body.data, body.length, SIZE_MAX};
    AUTO(gunzip_free) struct gunzip *gunzip = gunzip_new(read_memory, &pieces);
    assert_int_equal(gunzip_read(gunzip, &found, &err), KIB(64));
}

static void a_frame_is_taken_only_once_it_is_whole(UNUSED void **state)
{
    AUTO_BUF struct buf bytes = {0};
    size_t begun = envelope_begin(&bytes, ENVELOPE_MESSAGE);
    buf_puts(&bytes, "{\"a\": 1}");
    envelope_end(&bytes, begun);
    AUTO_JSON json_t *message = NULL;
    struct error err;
    for (size_t length = 0; length < bytes.length; length++)
        assert_int_equal(envelope_parse(bytes.data, length, 8, &message, &err), 0);
    assert_int_equal(envelope_parse(bytes.data, 5, 7, &message, &err), ERR_TOO_LARGE);
    assert_int_equal(envelope_parse(bytes.data, bytes.length + 1, 8, &message, &err), 13);
    assert_int_equal(json_integer_value(json_object_get(message, "a")), 1);
}

static void what_is_not_held_back_is_whole_characters(UNUSED void **state)
{
    static const char text[] = "aé€😀b";
    for (size_t length = 0; length < sizeof(text); length++) {
        size_t held = process_unfinished_bytes(text, length);
        assert_true(text_is_utf8(text, length - held));
        assert_int_equal(held == 0, text_is_utf8(text, length));
    }
    assert_int_equal(process_unfinished_bytes("\xff", 1), 0);
    assert_int_equal(process_unfinished_bytes("\x80\x80", 2), 0);
}

static void paths_start_at_home_and_are_shown_clean(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"~", "/home/u"},          {"~//a/", "/home/u/a"}, {"~a", "/home/u/~a"},
        {"./a/../b", "/home/u/b"}, {"../../..", "/"},      {"//a/./b/..", "/a"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        char *path = NULL;
        struct error err;
        assert_int_equal(envd_path_parse(cases[i][0], "path", &path, &err), 0);
        AUTO_FREE char *clean = envd_path_clean("/home/u", path);
        assert_string_equal(clean, cases[i][1]);
    }
    assert_true(envd_path_compare("/a", "/a/z") < 0 && envd_path_compare("/a/z", "/a-b") < 0);
}

static void an_old_agents_entry_is_shown_without_details(UNUSED void **state)
{
    Guest__FileTime time = GUEST__FILE_TIME__INIT;
    time.seconds = 86400;
    time.nanoseconds = 1000;
    Guest__FileEntry entry = GUEST__FILE_ENTRY__INIT;
    entry.path = "/tmp/./\xff";
    entry.mode = S_IFDIR | S_ISGID | S_ISVTX | 0774;
    entry.uid = 1000;
    entry.modified = &time;
    AUTO_JSON json_t *shown = entry_json(&entry);
    assert_string_equal(json_get_text(shown, "path"), "/tmp/\uFFFD");
    assert_string_equal(json_get_text(shown, "permissions"), "drwxrwsr-T");
    assert_string_equal(json_get_text(shown, "owner"), "1000");
    assert_string_equal(json_get_text(shown, "modifiedTime"), "1970-01-02T00:00:00.000001Z");
}

static void a_listing_stops_growing_at_its_limit(UNUSED void **state)
{
    struct error err;
    AUTO_LISTING struct listing small = {0}, large = {0};
    listing_add(&small, json_integer(1));
    listing_add(&small, json_object());
    assert_int_equal(listing_close(&small, "a", &err), 0);
    assert_string_equal(small.text.data, "{\"a\":[1,{}]}\n");

    AUTO_JSON json_t *item = json_sprintf("%*s", (int)MIB(1), "");
    for (int i = 0; i < 100; i++)
        listing_add(&large, json_incref(item));
    assert_true(large.text.length < LISTING_MAX_BYTES + MIB(2));
    assert_int_equal(listing_close(&large, "a", &err), ERR_PRECONDITION);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_form_gives_its_files_whole_however_it_is_cut),
        cmocka_unit_test(filenames_are_read_as_each_client_escapes_them),
        cmocka_unit_test(gzip_is_inflated_in_small_pieces_and_only_if_whole),
        cmocka_unit_test(a_frame_is_taken_only_once_it_is_whole),
        cmocka_unit_test(what_is_not_held_back_is_whole_characters),
        cmocka_unit_test(paths_start_at_home_and_are_shown_clean),
        cmocka_unit_test(an_old_agents_entry_is_shown_without_details),
        cmocka_unit_test(a_listing_stops_growing_at_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
