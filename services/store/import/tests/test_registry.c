#include "image/oci.h"
#include "import/reference.h"

#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static void references_are_read_as_docker_reads_them(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"debian", "hub.test library/debian latest "},
        {"\xef\xbb\xbf debian:13-slim\r\n", "hub.test library/debian 13-slim "},
        {"team/app:V1.0", "hub.test team/app V1.0 "},
        {"HUB.test/debian", "hub.test library/debian latest "},
        {"docker://other.test/app", "other.test app latest "},
        {"registry:5000/a/b__c", "registry:5000 a/b__c latest "},
        {"localhost/a", "localhost a latest "},
        {"[2001:db8::1]:5000/a:1", "[2001:db8::1]:5000 a 1 "},
        {"a.b", "hub.test library/a.b latest "},
        {"a/b@sha256:" HEX, "hub.test a/b  " HEX},
        {"a/b:1@sha256:" HEX, "hub.test a/b 1 " HEX},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct reference found;
        struct error err;
        assert_int_equal(reference_parse(cases[i][0], "hub.test/library", &found, &err), 0);
        AUTO_FREE char *text =
            xasprintf("%s %s %s %s", found.registry, found.repository, found.tag, found.sha256);
        assert_string_equal(text, cases[i][1]);
    }
}

static void nothing_in_a_reference_can_change_its_url(UNUSED void **state)
{
    static const char *const cases[] = {
        "",
        "App",
        "a.test/",
        "a.test/../b",
        "a.test/a//b",
        "a.test/a?x",
        "a.test/a:",
        "a.test/a:..",
        "a.test/a:b/c",
        "u:p@a.test/a",
        "a.test:0/a",
        "a.test:70000/a",
        "a.test#.b/a",
        "https://a.test/a",
        "0x7f.1/a",
        "[::1/a",
        "a@sha256:abc",
        ("a@sha512:" HEX HEX),
        "a.test/a b",
        "a.test/a%2f",
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct reference found;
        struct error err;
        if (reference_parse(cases[i], "hub.test", &found, &err) != ERR_INVALID)
            fail_msg("%s was accepted", cases[i]);
    }
}

static void challenges_are_told_apart(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"Bearer realm=\"https://a.test/t\",service=\"a, \\\"b\"", "0 https://a.test/t a, \"b"},
        {"bearer Service = s , REALM=r", "0 r s"},
        {"Basic realm=\"site\"", "1 - -"},
        {"Basic realm=\"site\", Bearer scope=\"a:b,c\", realm=\"r\"", "1 r -"},
        {"Negotiate abc==, Bearer realm=\"r", "0 r -"},
        {"=,\"", "0 - -"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO(challenge_free) struct challenge found = {0};
        challenge_parse(cases[i][0], &found);
        AUTO_FREE char *text =
            xasprintf("%d %s %s", found.is_basic, found.realm ?: "-", found.service ?: "-");
        assert_string_equal(text, cases[i][1]);
    }
}

static int name_what_is_fetched(UNUSED void *arg, const struct descriptor *descriptor,
                                UNUSED struct buf *out, struct error *err)
{
    return error_set(err, ERR_NOT_FOUND, "fetched %d", (int)descriptor->size_bytes);
}

#define ENTRY(size, platform) \
    "{\"digest\":\"sha256:" HEX "\",\"size\":" #size ",\"platform\":{" platform "}}"
#define AMD64 "\"os\":\"linux\",\"architecture\":\"amd64\""
#define CONFIG(type) \
    "\"config\":{\"mediaType\":\"" type "\",\"digest\":\"sha256:" HEX "\",\"size\":1}"

static void manifests_are_chosen_or_refused_with_a_cause(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"{\"manifests\":[" ENTRY(1, "\"os\":\"unknown\"") "," ENTRY(
             2, AMD64 ",\"variant\":\"v3\"") "," ENTRY(3, AMD64) "," ENTRY(4, AMD64) "]}",
         "fetched 3"},
        {"{\"manifests\":[" ENTRY(1, "\"os\":\"windows\",\"architecture\":\"amd64\"") "]}",
         "only windows/amd64"},
        {"{\"manifests\":[" ENTRY(99999999, AMD64) "]}", "is over 4 MiB"},
        {"{\"manifests\":[" ENTRY(-1, AMD64) "]}", "gives no size"},
        {"{\"manifests\":[{\"digest\":\"sha256:../../x\",\"size\":1}]}", "no SHA-256"},
        {"{\"manifests\":[]}", "index is empty"},
        {"{\"fsLayers\":[]}", "schema 1"},
        {"{" CONFIG("chart") ",\"layers\":[]}", "no container image"},
        {"{" CONFIG("") ",\"layers\":[{\"mediaType\":\"a.tar+encrypted\"}]}", "cannot be read"},
        {"<html>", "malformed"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_BUF struct buf text = {0};
        buf_puts(&text, cases[i][0]);
        static struct manifest manifest;
        struct error err;
        assert_true(oci_find_manifest(&text, "", name_what_is_fetched, NULL, &manifest, &err) < 0);
        if (!strstr(err.message, cases[i][1]))
            fail_msg("case %zu: %s", i, err.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(references_are_read_as_docker_reads_them),
        cmocka_unit_test(nothing_in_a_reference_can_change_its_url),
        cmocka_unit_test(challenges_are_told_apart),
        cmocka_unit_test(manifests_are_chosen_or_refused_with_a_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
