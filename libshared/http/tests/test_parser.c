#include "http/tests/transcript.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define GET "GET / HTTP/1.1\r\nHost: h\r\n"
#define POST "POST / HTTP/1.1\r\nHost: h\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

static int parse(const char *text, size_t step)
{
    AUTO_BUF struct buf transcript = {0};
    return transcribe(text, strlen(text), step, &transcript);
}

static void pipelined_requests_parse_however_they_are_split(UNUSED void **state)
{
    const char *text = "\r\n" GET "Empty:\r\nPadded: \t a b \t\r\n\r\n" POST
                       "Content-Length: 3\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\nabc" CHUNKED
                       "2;x=y\r\nde\r\n1\r\nf\r\n0\r\nDigest: 1\r\n\r\n"
                       "GET /old HTTP/1.0\r\n\r\n";
    for (size_t step = 1; step <= strlen(text); step++) {
        AUTO_BUF struct buf transcript = {0};
        assert_int_equal(transcribe(text, strlen(text), step, &transcript), 4);
        assert_string_equal(
            transcript.data,
            "GET / [Host=h] [Empty=] [Padded=a b] |"
            "POST / [Host=h] [Content-Length=3] [Connection=upgrade] [Upgrade=h2c] abc|"
            "POST / [Host=h] [Transfer-Encoding=chunked] def|GET /old |");
    }
}

static void whatever_could_be_framed_two_ways_is_refused(UNUSED void **state)
{
    static const char *const texts[] = {
        "GET /\r\n\r\n",
        "GET / RTSP/1.0\r\n\r\n",
        "GET / HTTP/2.0\r\nHost: h\r\n\r\n",
        "GET  / HTTP/1.1\r\nHost: h\r\n\r\n",
        "GET / HTTP/1.1\nHost: h\n\n",
        "GET / HTTP/1.1\r\n\r\n",
        "CONNECT h:1 HTTP/1.1\r\nHost: h\r\n\r\n",
        "\x16\x03\x01",
        GET "Host: other\r\n\r\n",
        GET "A: b\r\n c\r\n\r\n",
        GET "A: b\rc\r\n\r\n",
        GET ": b\r\n\r\n",
        GET "A : b\r\n\r\n",
        GET "A\r\n\r\n",
        POST "Content-Length: +3\r\n\r\nabc",
        POST "Content-Length: 3 3\r\n\r\nabc",
        POST "Content-Length:\r\n\r\n",
        POST "Content-Length: 3\r\nContent-Length: 3\r\n\r\nabc",
        POST "Content-Length: 18446744073709551615\r\n\r\n",
        POST "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        POST "Transfer-Encoding:\r\n\r\n",
        POST "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        POST "Transfer-Encoding: identity\r\n\r\n",
        "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        CHUNKED "0x3\r\nabc\r\n0\r\n\r\n",
        CHUNKED "3\nabc\r\n0\r\n\r\n",
        CHUNKED "3\r\nabcXX0\r\n\r\n",
        CHUNKED "3;a\nb\r\nabc\r\n0\r\n\r\n",
        CHUNKED "0\r\nContent-Length: 3\r\n\r\n",
        CHUNKED "0\r\nTransfer-Encoding: chunked\r\n\r\n",
        CHUNKED "0\r\n: a\r\n\r\n",
        CHUNKED "0\r\nA: b\n\r\n",
        CHUNKED "0\r\nA: b\r\n c\r\n\r\n",
    };
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        if (parse(texts[i], 1) != ERR_INVALID || parse(texts[i], 1000) != ERR_INVALID)
            fail_msg("accepted: %s", texts[i]);
}

static void heads_have_limits(UNUSED void **state)
{
    int room = (int)(HTTP_HEAD_MAX - strlen(GET "A: \r\n\r\n"));
    AUTO_FREE char *largest = xasprintf(GET "A: %0*d\r\n\r\n", room, 0);
    AUTO_FREE char *larger = xasprintf(GET "A: %0*d\r\n\r\n", room + 1, 0);
    assert_int_equal(parse(largest, 1000), 1);
    assert_int_equal(parse(larger, 1000), ERR_TOO_LARGE);

    AUTO_BUF struct buf fields = {0};
    for (int i = 1; i < HTTP_HEADERS_MAX; i++)
        buf_puts(&fields, "A: b\r\n");
    AUTO_FREE char *most = xasprintf(GET "%s\r\n", fields.data);
    AUTO_FREE char *more = xasprintf(GET "%sA: b\r\n\r\n", fields.data);
    assert_int_equal(parse(most, 1000), 1);
    assert_int_equal(parse(more, 1000), ERR_TOO_LARGE);
}

static void framing_is_bounded_but_content_is_not(UNUSED void **state)
{
    int length = 2 * (int)HTTP_HEAD_MAX;
    AUTO_FREE char *extension = xasprintf(CHUNKED "1;a=%0*d\r\nx\r\n0\r\n\r\n", length, 0);
    AUTO_FREE char *trailer = xasprintf(CHUNKED "0\r\nA: %0*d\r\n\r\n", length, 0);
    AUTO_FREE char *content = xasprintf(CHUNKED "%x\r\n%0*d\r\n0\r\n\r\n", length, length, 0);
    assert_int_equal(parse(extension, 100000), ERR_INVALID);
    assert_int_equal(parse(trailer, 1000), ERR_INVALID);
    assert_int_equal(parse(content, 100000), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pipelined_requests_parse_however_they_are_split),
        cmocka_unit_test(whatever_could_be_framed_two_ways_is_refused),
        cmocka_unit_test(heads_have_limits),
        cmocka_unit_test(framing_is_bounded_but_content_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
