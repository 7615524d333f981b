#include "http/ws_codec.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define NO_MASK "\0\0\0\0"
#define FEED(codec, bytes) ws_codec_feed(codec, bytes, sizeof(bytes) - 1)

static void the_accept_key_is_that_of_the_rfc(UNUSED void **state)
{
    char accept[WS_ACCEPT_SIZE];
    ws_accept_key("dGhlIHNhbXBsZSBub25jZQ==", accept);
    assert_string_equal(accept, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
}

static void messages_cross_whole_in_pieces_of_any_size(UNUSED void **state)
{
    static const size_t sizes[] = {0, 1, 125, 126, 65535, 65536};
    AUTO_FREE char *bytes = xmalloc(KIB(64));
    for (size_t i = 0; i < KIB(64); i++)
        bytes[i] = (char)(i % 251);
    for (size_t piece = 1; piece < MIB(1); piece *= 7) {
        struct ws_codec *client = ws_codec_new(true, 0), *server = ws_codec_new(false, KIB(64));
        for (size_t i = 0; i < ARRAY_LEN(sizes); i++)
            ws_codec_add(client, WS_BINARY, bytes, sizes[i]);
        ws_codec_close(client, WS_CLOSE_RESTART);
        const struct buf *wire = ws_codec_output(client);
        for (size_t at = 0; at < wire->length; at += piece)
            ws_codec_feed(server, wire->data + at, MIN(piece, wire->length - at));

        AUTO_BUF struct buf message = {0};
        struct error err;
        for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
            assert_int_equal(ws_codec_next(server, &message, &err), WS_BINARY);
            assert_int_equal(message.length, sizes[i]);
            assert_memory_equal(buf_text(&message), bytes, sizes[i]);
        }
        assert_int_equal(ws_codec_next(server, &message, &err), ERR_CLOSED);
        ws_codec_free(client);
        ws_codec_free(server);
    }
}

static void fragments_are_joined_around_a_ping_and_count_together(UNUSED void **state)
{
    struct ws_codec *server = ws_codec_new(false, 3);
    AUTO_BUF struct buf message = {0};
    struct error err;
    FEED(server, "\x01\x82" NO_MASK "hi\x89\x81" NO_MASK "p\x80\x81" NO_MASK "!");
    assert_int_equal(ws_codec_next(server, &message, &err), WS_TEXT);
    assert_string_equal(message.data, "hi!");
    assert_string_equal(ws_codec_output(server)->data, "\x8a\x01p");
    FEED(server, "\x01\x82" NO_MASK "hi\x80\x82" NO_MASK "!!");
    assert_int_equal(ws_codec_next(server, &message, &err), ERR_TOO_LARGE);
    ws_codec_free(server);
}

static void unmasked_frames_and_bad_text_are_refused(UNUSED void **state)
{
    struct ws_codec *servers[] = {ws_codec_new(false, 9), ws_codec_new(false, 9)};
    FEED(servers[0], "\x81\x01x");
    FEED(servers[1], "\x81\x81" NO_MASK "\xff");
    for (size_t i = 0; i < ARRAY_LEN(servers); i++) {
        struct buf message = {0};
        struct error err;
        assert_int_equal(ws_codec_next(servers[i], &message, &err), ERR_PROTOCOL);
        assert_memory_equal(ws_codec_output(servers[i])->data, "\x88", 1);
        ws_codec_free(servers[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_accept_key_is_that_of_the_rfc),
        cmocka_unit_test(messages_cross_whole_in_pieces_of_any_size),
        cmocka_unit_test(fragments_are_joined_around_a_ping_and_count_together),
        cmocka_unit_test(unmasked_frames_and_bad_text_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
