#include "verbs/rule.h"
#include "json/json.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

static void each_form_is_told_apart(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {" a.example.test ", "{'domain':'a.example.test'}"},
        {"1a.test", "{'domain':'1a.test'}"},
        {"cafe.bad", "{'domain':'cafe.bad'}"},
        {"*.example.test:443", "{'wildcard_domain':'*.example.test','ports':[443]}"},
        {"192.0.2.1:22, 65535", "{'ip':'192.0.2.1','ports':[22,65535]}"},
        {"a.test:80,8000-8100", "{'domain':'a.test','ports':[80,'8000-8100']}"},
        {"192.0.2.0/24", "{'cidr':'192.0.2.0/24'}"},
        {"192.0.2.0/24:123/udp", "{'protocol':'udp','cidr':'192.0.2.0/24','ports':[123]}"},
        {"2001:db8::80", "{'ip':'2001:db8::80'}"},
        {"[2001:db8::1]", "{'ip':'2001:db8::1'}"},
        {"[2001:db8::/32]:80", "{'cidr':'2001:db8::/32','ports':[80]}"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *rule = NULL;
        struct error err;
        assert_int_equal(rule_parse(cases[i][0], &rule, &err), 0);
        AUTO_FREE char *text = json_format(rule);
        for (char *quote; (quote = strchr(text, '"'));)
            *quote = '\'';
        assert_string_equal(text, cases[i][1]);
    }
}

static void mistakes_are_named(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"", "not one NAME"},
        {":80", "not one NAME"},
        {"a.test,b.test", "not one NAME"},
        {"a.test/path", "not one NAME"},
        {"a.test:1:2", "not one NAME"},
        {"[::1", "not one NAME"},
        {"https://a.test", "is a URL"},
        {"*", "--network open"},
        {"a.test:", "not a port"},
        {"a.test:9-8", "not a port"},
        {"a.test:0", "not a port"},
        {"a.test:65536", "not a port"},
        {"a.test:80,", "not a port"},
        {"\xff.test", "UTF-8"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        json_t *rule = NULL;
        struct error err;
        assert_int_equal(rule_parse(cases[i][0], &rule, &err), ERR_INVALID);
        assert_non_null(strstr(err.message, cases[i][1]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_form_is_told_apart),
        cmocka_unit_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
