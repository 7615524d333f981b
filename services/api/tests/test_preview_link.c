#include "native/preview_link.h"

#include "base/text.h"
#include "dialect/proxy_head.h"
#include "tests/random.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define LABEL "0123456789abcdef0123456789abcdef"
#define SECRET LABEL LABEL

static void the_setting_gives_the_origin(UNUSED void **state)
{
    static const char *const cases[][3] = {
        {"", "0.0.0.0:8090", "http://L.localhost:8090"},
        {"", "unix:/run/data.sock", "http://L.localhost"},
        {" HTTPS://P.Example.Test:443/ \r\n", "[::1]:1", "https://L.p.example.test"},
        {"http://localhost:443", "[::1]:1", "http://L.localhost:443"},
    };
    static const char *const refused[] = {
        "example.test",       "https://",        "https://*.example.test", "http://127.0.0.1",
        "http://a.test/path", "http://a.test:0", "http://a.test:65536",    "http://a..test",
        "http://user@a.test", "ftp://a.test",    "http://[::1]",           " ",
    };
    struct preview_base base;
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(preview_base_parse(cases[i][0], cases[i][1], &base, &err), 0);
        AUTO_FREE char *origin = preview_link_origin(&base, "L");
        assert_string_equal(origin, cases[i][2]);
    }
    for (size_t i = 0; i < ARRAY_LEN(refused); i++)
        assert_int_equal(preview_base_parse(refused[i], "[::1]:1", &base, &err), ERR_INVALID);
}

static void only_a_label_right_under_the_domain_is_a_link(UNUSED void **state)
{
    static const char *const others[] = {
        "",
        "localhost:8090",
        LABEL,
        LABEL "0.localhost",
        "a." LABEL ".localhost",
        LABEL ".a.localhost",
        LABEL ".localhost.example.test",
        LABEL ".localhost:1@example.test",
        LABEL ".localhost:",
    };
    struct preview_base base = {"http", "localhost", ":8090"};
    char label[PREVIEW_LABEL_LENGTH + 1];
    assert_true(preview_link_label(&base, "0123456789ABCDEF0123456789abcdef.LocalHost:1", label));
    assert_string_equal(label, LABEL);
    for (size_t i = 0; i < ARRAY_LEN(others); i++)
        assert_false(preview_link_label(&base, others[i], label));
}

static void no_arrangement_of_headers_lets_a_secret_through(UNUSED void **state)
{
    static const char *const names[] = {"Cookie",
                                        "cookie",
                                        "Referer",
                                        "X-Other",
                                        "Authorization",
                                        "Origin",
                                        "Sec-WebSocket-Protocol"};
    static const char *const tokens[] = {"dpt_" SECRET, "pvt_" SECRET,  "dpt_",   "a=b", ";", ",",
                                         " ",           "http://h/?x=", "Bearer "};
    static const char *const cookies[] = {";" PREVIEW_COOKIE "=" SECRET ";",
                                          ";\t" PREVIEW_SECURE_COOKIE " =" SECRET ";"};
    uint64_t seed = 7;
    for (int round = 0; round < 2000; round++) {
        struct buf values[4] = {0};
        struct http_head head = {.method = "GET", .minor_version = 1};
        for (size_t i = 0; i < ARRAY_LEN(values); i++) {
            size_t name = random_below(&seed, ARRAY_LEN(names));
            for (uint64_t left = random_below(&seed, 6); left > 0; left--)
                buf_puts(&values[i], name < 2 && random_below(&seed, 3) == 0
                                         ? cookies[random_below(&seed, ARRAY_LEN(cookies))]
                                         : tokens[random_below(&seed, ARRAY_LEN(tokens))]);
            head.fields[head.field_count++] =
                (struct http_field){names[name], buf_text(&values[i])};
        }
        head.fields[head.field_count++] = (struct http_field){"X-Kept", "dpt_short"};
        struct proxy_terms terms = {
            "/", "http", "h", "", "", round % 2 ? "l" : NULL, .is_private = true};
        AUTO_BUF struct buf out = {0};
        proxy_write_request(&head, &terms, &out);
        assert_null(strstr(out.data, LABEL));
        assert_non_null(strstr(out.data, "\r\nX-Kept: dpt_short\r\n"));
        for (size_t i = 0; i < ARRAY_LEN(values); i++)
            buf_free(&values[i]);
    }
}

static void a_redirect_stays_behind_the_proxy(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"/a", "/p/a"},
        {"/p/a", "/p/a"},
        {"a", "a"},
        {"//example.test/a", "//example.test/a"},
        {"http://l:1/a?b", "https://h/p/a?b"},
        {"http://l:10/a", "http://l:10/a"},
    };
    struct proxy_terms terms = {"/", "https", "h", "/p", "", .host_header = "l:1"};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct http_head reply = {.status = 302, .fields = {{"Location", cases[i][0]}}};
        AUTO_FREE char *value = proxy_reply_value(&reply, &reply.fields[0], &terms);
        assert_string_equal(value, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_setting_gives_the_origin),
        cmocka_unit_test(only_a_label_right_under_the_domain_is_a_link),
        cmocka_unit_test(no_arrangement_of_headers_lets_a_secret_through),
        cmocka_unit_test(a_redirect_stays_behind_the_proxy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
