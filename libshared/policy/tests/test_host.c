#include "policy/tests/support.h"

static const char *canonical(const char *text, size_t length)
{
    static char name[NAME_SIZE];
    struct error err;
    return name_canonicalize(text, length, name, &err) == 0 ? name : NULL;
}

static void case_and_a_final_dot_change_nothing(UNUSED void **state)
{
    const char *forms[] = {"a-1._b.test", "A-1._B.TEST", "a-1._b.Test."};
    for (size_t i = 0; i < ARRAY_LEN(forms); i++)
        assert_string_equal(canonical(forms[i], strlen(forms[i])), forms[0]);
    assert_string_equal(canonical("1.2.3.4x", 8), "1.2.3.4x");
}

static void what_is_no_name_is_refused(UNUSED void **state)
{
    const char *bad[] = {"",
                         ".",
                         "a..test",
                         ".a.test",
                         "a.test..",
                         "a test",
                         "a.test\n",
                         "a.test:1",
                         "u@a.test",
                         "*.a.test",
                         "a%2e.test",
                         "a\\.test",
                         "[::1]",
                         "\xd0\xb0.test",
                         "a\xe3\x80\x82test",
                         "1.2.3.4",
                         "1.2.3.4.",
                         "127.1",
                         "2130706433",
                         "0x7f000001",
                         "0X7F.0X1",
                         "0177.0.0.1",
                         "a.0x",
                         "a.1"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        if (canonical(bad[i], strlen(bad[i])))
            fail_msg("accepted %s", bad[i]);
    assert_null(canonical("a.test\0.b.test", 14));
}

static void names_and_labels_have_their_limits(UNUSED void **state)
{
    char text[300];
    memset(text, 'a', sizeof(text));
    assert_non_null(canonical(text, 63));
    assert_null(canonical(text, 64));
    text[63] = text[127] = text[191] = '.';
    assert_non_null(canonical(text, 253));
    assert_null(canonical(text, 254));
    text[253] = '.';
    assert_non_null(canonical(text, 254));
}

static void odd_numeric_forms_are_no_addresses(UNUSED void **state)
{
    const char *bad[] = {"",          "1.2.3",      "01.2.3.4", "0x1.2.3.4",
                         "1.2.3.256", "16909060",   "1.2.3.4 ", "1.2.3.4.",
                         "[2001::1]", "fe80::1%lo", "1::2::3",  "::01.2.3.4"};
    struct ip ip;
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        if (ip_parse(bad[i], &ip))
            fail_msg("accepted %s", bad[i]);
}

static void expect_class(const char *text, enum ip_class class)
{
    struct ip ip;
    assert_true(ip_parse(text, &ip));
    if (ip_classify(&ip) != class)
        fail_msg("%s has class %d", text, ip_classify(&ip));
    if (!ip_is_v4(&ip))
        return;

    const uint8_t *b = ip.bytes + 12;
    AUTO_FREE char *nat64 = xasprintf("64:ff9b::%s", text);
    AUTO_FREE char *six_to_four = xasprintf("2002:%02x%02x:%02x%02x:7::1", b[0], b[1], b[2], b[3]);
    AUTO_FREE char *mapped = xasprintf("::FFFF:%02x%02x:%02x%02x", b[0], b[1], b[2], b[3]);
    const char *spellings[] = {nat64, six_to_four, mapped};
    for (size_t i = 0; i < ARRAY_LEN(spellings); i++) {
        struct ip other;
        assert_true(ip_parse(spellings[i], &other));
        assert_int_equal(ip_classify(&other), class);
        assert_memory_equal(ip_unwrap(&other).bytes, ip.bytes, sizeof(ip.bytes));
    }
}

static void addresses_are_classified_in_every_spelling(UNUSED void **state)
{
    const char *blocked[] = {"0.0.0.0",
                             "0.255.255.255",
                             "127.0.0.1",
                             "127.255.255.255",
                             "169.254.169.254",
                             "10.11.0.1",
                             "10.12.255.255",
                             "100.100.100.200",
                             "168.63.129.16",
                             "192.0.0.192",
                             "224.0.0.1",
                             "240.0.0.1",
                             "255.255.255.255",
                             "::",
                             "::1",
                             "::192.0.2.1",
                             "fe80::1",
                             "fec0::1",
                             "ff02::1",
                             "fd00:ec2::254",
                             "fd20:ce::254",
                             "2001::1",
                             "64:ff9b:1::1",
                             "::ffff:0:c000:201"};
    const char *private[] = {"10.0.0.0",    "10.10.255.255", "10.13.0.0",       "10.255.255.255",
                             "100.64.0.0",  "172.16.0.0",    "100.127.255.255", "172.31.255.255",
                             "192.168.0.0", "198.18.0.0",    "192.168.255.255", "198.19.255.255",
                             "fc00::",      "fdff::1"};
    const char *public[] = {"1.0.0.0",     "9.255.255.255",   "11.0.0.0",        "100.63.255.255",
                            "100.128.0.0", "126.255.255.255", "128.0.0.0",       "169.253.255.255",
                            "169.255.0.0", "172.15.255.255",  "172.32.0.0",      "192.0.2.1",
                            "192.169.0.0", "198.20.0.0",      "223.255.255.255", "2001:db8::1",
                            "2001:1::1",   "3fff::1"};
    for (size_t i = 0; i < ARRAY_LEN(blocked); i++)
        expect_class(blocked[i], IP_BLOCKED);
    for (size_t i = 0; i < ARRAY_LEN(private); i++)
        expect_class(private[i], IP_PRIVATE);
    for (size_t i = 0; i < ARRAY_LEN(public); i++)
        expect_class(public[i], IP_PUBLIC);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(case_and_a_final_dot_change_nothing),
        cmocka_unit_test(what_is_no_name_is_refused),
        cmocka_unit_test(names_and_labels_have_their_limits),
        cmocka_unit_test(odd_numeric_forms_are_no_addresses),
        cmocka_unit_test(addresses_are_classified_in_every_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
