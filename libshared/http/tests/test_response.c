#include "http/tests/response.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define OK "HTTP/1.1 200 OK\r\n"

static void responses_parse_however_they_are_split(UNUSED void **state)
{
    static const struct {
        const char *method, *text, *transcript;
        int is_whole;
    } cases[] = {
        {"GET", OK "Content-Length: 2\r\n\r\nabc", "200 [Content-Length=2] ab", 1},
        {"GET", OK "Content-Length: 0\r\n\r\n", "200 [Content-Length=0] ", 1},
        {"GET", OK "Content-Length: 4\r\n\r\nabc", "200 [Content-Length=4] abc", 0},
        {"HEAD", OK "Content-Length: 2\r\n\r\nab", "200 [Content-Length=2] ", 1},
        {"GET", OK "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nT: 1\r\n\r\n",
         "200 [Transfer-Encoding=chunked] a", 1},
        {"GET", "HTTP/1.0 404\r\nEmpty:\r\n\r\na\r\nb", "404 to the end [Empty=] a\r\nb", 0},
        {"GET", "HTTP/1.1 304 \r\nContent-Length: 2\r\n\r\nab", "304 [Content-Length=2] ", 1},
        {"GET", "HTTP/1.1 100 Continue\r\n\r\n" OK, "100 ", 1},
        {"GET", "HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n\x81",
         "101 [Connection=upgrade] [Upgrade=websocket] ", 1},
        {"GET", OK "Connection: upgrade\r\nUpgrade: h2c\r\n\r\na",
         "200 to the end [Connection=upgrade] [Upgrade=h2c] a", 0},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        size_t size = strlen(cases[i].text);
        for (size_t step = 1; step <= size; step++) {
            AUTO_BUF struct buf out = {0};
            assert_int_equal(transcribe_response(cases[i].method, cases[i].text, size, step, &out),
                             cases[i].is_whole);
            assert_string_equal(out.data, cases[i].transcript);
        }
    }
}

static void whatever_could_be_read_two_ways_is_refused(UNUSED void **state)
{
    static const char *const texts[] = {
        "HTTP/2.0 200 OK\r\n\r\n",
        "HTTP/1.1 099 OK\r\n\r\n",
        "HTTP/1.1 2000 OK\r\n\r\n",
        "HTTP/1.1 20\r\n\r\n",
        "GET / HTTP/1.1\r\n\r\n",
        OK "A: b\nC: d\r\n\r\n",
        OK "A: b\r\n c\r\n\r\n",
        OK "A b: c\r\n\r\n",
        OK "Content-Length: 1\r\nContent-Length: 1\r\n\r\n",
        OK "Content-Length: 9223372036854775808\r\n\r\n",
        OK "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        OK "Transfer-Encoding: gzip\r\n\r\n",
    };
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        AUTO_BUF struct buf out = {0};
        assert_int_equal(transcribe_response("GET", texts[i], strlen(texts[i]), 1, &out),
                         ERR_INVALID);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(responses_parse_however_they_are_split),
        cmocka_unit_test(whatever_could_be_read_two_ways_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
