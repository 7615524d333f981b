#include "proxy/tests/rewrite.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define OK "HTTP/1.1 200 OK\r\n"
#define KEPT "Connection: keep-alive\r\n\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define START "GET / HTTP/1.1\r\nHost: a.test\r\n"

static void assert_request(const char *given, const char *sent)
{
    AUTO_BUF struct buf out = {0};
    assert_int_equal(rewrite_request(given, strlen(given), &out), sent ? strlen(given) : 0);
    if (sent)
        assert_string_equal(buf_text(&out), sent);
}

static void assert_reply(struct reply_terms terms, const char *given, const char *sent)
{
    AUTO_BUF struct buf out = {0};
    size_t length = strlen(given);
    assert_int_equal(rewrite_reply(given, length, length, terms, &out),
                     sent ? (ssize_t)length : ERR_PROTOCOL);
    if (sent)
        assert_string_equal(buf_text(&out), sent);
}

static void authorities_have_one_form(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"A.Test.:0443", "a.test:443"},
        {"192.0.2.1:80", "192.0.2.1:80"},
        {"[2001:DB8:0::1]", "[2001:db8::1]"},
        {"[::ffff:192.0.2.1]:1", "192.0.2.1:1"},
        {"", NULL},
        {"a.test:", NULL},
        {"a.test:0", NULL},
        {"a.test:65536", NULL},
        {"a.test:1:2", NULL},
        {"user@a.test", NULL},
        {"2001:db8::1", NULL},
        {"[192.0.2.1]", NULL},
        {"192.0.2.01", NULL},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct authority authority;
        int result =
            authority_parse(cases[i][0], strlen(cases[i][0]), &authority, &(struct error){0});
        assert_int_equal(result, cases[i][1] ? 0 : ERR_INVALID);
        if (result < 0)
            continue;
        char text[AUTHORITY_TEXT_SIZE];
        authority_format(&authority, text);
        assert_string_equal(text, cases[i][1]);
    }
}

static void a_request_keeps_its_fields_and_gets_our_framing(UNUSED void **state)
{
    assert_request("PUT http://A.test?q=%2e HTTP/1.1\r\nx-One:  1 \r\nhOsT: a.test\r\n"
                   "Connection: X-Hop, content-length, host\r\nX-Hop: 1\r\nx-One: 2\r\n"
                   "Transfer_Encoding: chunked\r\nContent-Length: 02\r\n\r\nhi",
                   "PUT /?q=%2e HTTP/1.1\r\nHost: a.test\r\nx-One: 1\r\nx-One: 2\r\n"
                   "Content-Length: 2\r\n\r\nhi");
    assert_request("POST / HTTP/1.1\r\nHost: a.test\r\n" CHUNKED "\r\n02;x\r\nhi\r\n0\r\n\r\n",
                   "POST / HTTP/1.1\r\nHost: a.test\r\n" CHUNKED "\r\n2\r\nhi\r\n0\r\n\r\n");
    assert_request("GET ftp://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", NULL);
    assert_request("GET * HTTP/1.1\r\nHost: a.test\r\n\r\n", NULL);
}

static void only_websocket_is_offered_as_an_upgrade(UNUSED void **state)
{
    assert_request(START "Connection: keep-alive, Upgrade\r\nUpgrade: h2c, WebSocket\r\n\r\n",
                   START "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    assert_request(START "Connection: Upgrade\r\nUpgrade: h2c\r\nHTTP2-Settings: x\r\n\r\n",
                   START "\r\n");

    const char *agreed = "HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    assert_reply((struct reply_terms){.wants_websocket = true}, agreed, agreed);
    assert_reply((struct reply_terms){0}, agreed, NULL);
}

static void a_reply_keeps_its_interim_heads_empty_fields_and_trailers(UNUSED void **state)
{
    struct reply_terms terms = {.keep_alive = true};
    assert_reply(terms,
                 "HTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" OK "Empty:\r\n" CHUNKED
                 "Connection: hop\r\nHop: 1\r\n\r\n2;x\r\nhi\r\n0\r\nSum: 1\r\n\r\n",
                 "HTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" OK "Empty: \r\n" CHUNKED KEPT
                 "2\r\nhi\r\n0\r\nSum: 1\r\n\r\n");
    assert_reply(terms, "HTTP/1.1 200\r\n\r\nall", "HTTP/1.1 200 \r\nConnection: close\r\n\r\nall");
    assert_reply((struct reply_terms){.is_old = true}, OK CHUNKED "\r\n2\r\nhi\r\n0\r\n\r\n",
                 OK "Connection: close\r\n\r\nhi");
    assert_reply((struct reply_terms){.is_head = true, .keep_alive = true}, OK CHUNKED "\r\n",
                 OK KEPT);
}

static void an_ambiguous_or_endless_reply_is_refused(UNUSED void **state)
{
    struct reply_terms terms = {0};
    assert_reply(terms, OK "Content-Length: 1\r\n" CHUNKED "\r\n0\r\n\r\n", NULL);
    assert_reply(terms, OK "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", NULL);
    assert_reply(terms, OK "Transfer-Encoding: gzip\r\n\r\n", NULL);
    assert_reply(terms, "HTTP/2.0 200 OK\r\n\r\n", NULL);

    AUTO_BUF struct buf endless = {0};
    buf_puts(&endless, OK);
    while (endless.length < 2 * REPLY_HEAD_MAX)
        buf_puts(&endless, "a:\r\n");
    assert_reply(terms, endless.data, NULL);
}

static void a_reply_that_is_cut_in_its_trailers_is_incomplete(UNUSED void **state)
{
    static const char whole[] = OK CHUNKED "\r\n2\r\nhi\r\n0\r\nA: b\r\n" CHUNKED "\r\n";
    for (size_t length = 0; length < strlen(whole); length++) {
        AUTO_BUF struct buf out = {0};
        assert_true(rewrite_reply(whole, length, length, (struct reply_terms){0}, &out) <= 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(authorities_have_one_form),
        cmocka_unit_test(a_request_keeps_its_fields_and_gets_our_framing),
        cmocka_unit_test(only_websocket_is_offered_as_an_upgrade),
        cmocka_unit_test(a_reply_keeps_its_interim_heads_empty_fields_and_trailers),
        cmocka_unit_test(an_ambiguous_or_endless_reply_is_refused),
        cmocka_unit_test(a_reply_that_is_cut_in_its_trailers_is_incomplete),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
