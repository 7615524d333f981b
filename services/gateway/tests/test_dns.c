/* DNS messages, and the table of synthetic addresses. */
#include "dns/message.h"
#include "dns/names.h"

#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define BYTES(literal) (const uint8_t *)(literal), sizeof(literal) - 1
#define PLAIN_QUERY "\1\2\1\0\0\1\0\0\0\0\0\0"
#define EDNS_QUERY "\1\2\1\0\0\1\0\0\0\0\0\1"
#define NAME "\3WwW\4test\0"
#define A_IN "\0\1\0\1"
#define TXT_IN "\0\20\0\1"
#define TXT_RECORD "\300\14" TXT_IN "\0\0\0\5\0\3\2hi"

static struct error err;

static void assert_reply(const struct buf *reply, const uint8_t *expected, size_t length)
{
    assert_int_equal(reply->length, length);
    assert_memory_equal(reply->data, expected, length);
}

static void a_reply_repeats_the_question_as_it_was_spelled(UNUSED void **state)
{
    struct dns_query query;
    assert_int_equal(dns_query_parse(BYTES(PLAIN_QUERY NAME A_IN), &query), 0);
    assert_string_equal(query.name, "www.test");
    AUTO_BUF struct buf reply = {0};
    dns_reply_address(&query, 0xc6130102, &reply);
    assert_reply(&reply, BYTES("\1\2\201\200\0\1\0\1\0\0\0\0" NAME A_IN "\300\14" A_IN
                               "\0\0\0\36\0\4\306\23\1\2"));
}

static void a_refusal_gives_its_reason_to_a_client_with_edns(UNUSED void **state)
{
    struct dns_query query;
    assert_int_equal(
        dns_query_parse(BYTES(EDNS_QUERY NAME A_IN "\0\0\51\20\0\0\0\0\0\0\0"), &query), 0);
    assert_int_equal(query.reply_max_bytes, DNS_QUERY_MAX_BYTES);
    AUTO_BUF struct buf reply = {0};
    dns_reply_empty(&query, ns_r_nxdomain, "no", &reply);
    assert_reply(&reply, BYTES("\1\2\201\203\0\1\0\0\0\0\0\1" NAME A_IN
                               "\0\0\51\4\320\0\0\0\0\0\10\0\17\0\4\0\17no"));
}

static void what_is_not_one_plain_question_is_refused(UNUSED void **state)
{
    static const struct {
        const uint8_t *data;
        size_t length;
        int code;
    } cases[] = {
        {BYTES("\1\2\1\0"), ERR_PROTOCOL},
        {BYTES("\1\2\201\200\0\1\0\0\0\0\0\0" NAME A_IN), ERR_PROTOCOL},
        {BYTES("\1\2\50\0\0\1\0\0\0\0\0\0" NAME A_IN), ns_r_notimpl},
        {BYTES("\1\2\1\0\0\2\0\0\0\0\0\0" NAME A_IN NAME A_IN), ns_r_formerr},
        {BYTES(PLAIN_QUERY NAME "\0\1\0"), ns_r_formerr},
        {BYTES(PLAIN_QUERY "\300\14" A_IN), ns_r_formerr},
        {BYTES(PLAIN_QUERY NAME "\0\1\0\3"), ns_r_notimpl},
        {BYTES(PLAIN_QUERY "\0" A_IN), ns_r_nxdomain},
        {BYTES(PLAIN_QUERY "\10www.test\0" A_IN), ns_r_nxdomain},
        {BYTES(PLAIN_QUERY "\3w\0w\4test\0" A_IN), ns_r_nxdomain},
        {BYTES(PLAIN_QUERY "\3w w\4test\0" A_IN), ns_r_nxdomain},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct dns_query query;
        assert_int_equal(dns_query_parse(cases[i].data, cases[i].length, &query), cases[i].code);
    }
}

static void only_a_responses_answers_are_relayed(UNUSED void **state)
{
    static const char response[] =
        "\7\7\205\200\0\1\0\1\0\0\0\1\3www\4test\0" TXT_IN TXT_RECORD TXT_RECORD;
    struct dns_query query;
    assert_int_equal(dns_query_parse(BYTES(PLAIN_QUERY NAME TXT_IN), &query), 0);
    AUTO_BUF struct buf reply = {0};
    assert_true(dns_reply_relay(&query, BYTES(response), 512, &reply));
    assert_reply(&reply, BYTES("\1\2\201\200\0\1\0\1\0\0\0\0" NAME TXT_IN TXT_RECORD));

    size_t whole = reply.length;
    buf_clear(&reply);
    for (size_t length = 0; length < whole; length++)
        assert_false(dns_reply_relay(&query, (const uint8_t *)response, length, 512, &reply));
    assert_true(dns_reply_relay(&query, BYTES(response), whole - 1, &reply));
    assert_reply(&reply, BYTES("\1\2\203\200\0\1\0\0\0\0\0\0" NAME TXT_IN));
}

static struct names *open_names(int fd)
{
    struct names *names = NULL;
    assert_int_equal(names_open(dup(fd), &names, &err), 0);
    return names;
}

static const char *name_of(unsigned index)
{
    static char name[NAME_SIZE];
    text_format(name, sizeof(name), "host%u.test", index);
    return name;
}

static uint32_t assign(struct names *names, unsigned index)
{
    uint32_t address = 0;
    assert_int_equal(names_assign(names, name_of(index), &address, &err), 0);
    return address;
}

static void addresses_keep_their_meaning_through_restarts(UNUSED void **state)
{
    AUTO_CLOSE int fd = memfd_create("names", MFD_CLOEXEC);
    struct names *names = open_names(fd);
    static uint32_t given[NAMES_MAX];
    unsigned seed = 1;
    for (int step = 1; step <= 6000; step++) {
        unsigned index = (unsigned)rand_r(&seed) % NAMES_MAX;
        uint32_t address = assign(names, index);
        assert_int_equal(address >> 16, NAMES_NETWORK >> 16);
        assert_in_range(address & 0xff, 1, 254);
        assert_int_equal(address, given[index] ?: address);
        given[index] = address;
        if (step % 2000 == 0) {
            names_close(names);
            names = open_names(fd);
        }
    }
    for (unsigned i = 0; i < NAMES_MAX; i++)
        if (given[i])
            assert_string_equal(names_find(names, given[i]), name_of(i));
    assert_null(names_find(names, given[0] ^ 0x10000));
    names_close(names);
}

static void a_full_table_forgets_the_name_that_is_least_used(UNUSED void **state)
{
    AUTO_CLOSE int fd = memfd_create("names", MFD_CLOEXEC);
    struct names *names = open_names(fd);
    uint32_t used = assign(names, 0), unused = assign(names, 1);
    for (unsigned i = 2; i <= NAMES_MAX; i++) {
        assert_non_null(names_find(names, used));
        assign(names, i);
    }
    names_close(names);
    names = open_names(fd);
    assert_int_equal(names_count(names), NAMES_MAX);
    assert_string_equal(names_find(names, used), name_of(0));
    assert_null(names_find(names, unused));
    names_close(names);
}

static void a_snapshots_entries_are_checked(UNUSED void **state)
{
    AUTO_CLOSE int fd = memfd_create("names", MFD_CLOEXEC);
    struct names *names = open_names(fd);
    assert_int_equal(names_restore(names, name_of(0), NAMES_NETWORK | 7, &err), 0);
    assert_int_equal(assign(names, 0), NAMES_NETWORK | 7);
    assert_int_equal(names_restore(names, name_of(0), NAMES_NETWORK | 8, &err), ERR_INVALID);
    assert_int_equal(names_restore(names, name_of(1), NAMES_NETWORK | 7, &err), ERR_INVALID);
    assert_int_equal(names_restore(names, name_of(1), 0x0a000008, &err), ERR_INVALID);
    assert_int_equal(names_restore(names, "UPPER.test", NAMES_NETWORK | 8, &err), ERR_INVALID);
    assert_int_equal(names_count(names), 1);
    names_close(names);
}

static void a_damaged_entry_is_left_out_and_a_later_format_refused(UNUSED void **state)
{
    AUTO_CLOSE int fd = memfd_create("names", MFD_CLOEXEC);
    struct names *names = open_names(fd);
    uint32_t damaged = assign(names, 0), sound = assign(names, 1);
    names_close(names);
    assert_int_equal(pwrite(fd, "!", 1, 256 + 2), 1);
    names = open_names(fd);
    assert_null(names_find(names, damaged));
    assert_string_equal(names_find(names, sound), name_of(1));
    names_close(names);

    assert_int_equal(pwrite(fd, "2", 1, 2 + strlen("spaceport names ")), 1);
    assert_int_equal(names_open(dup(fd), &names, &err), ERR_UNSUPPORTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_repeats_the_question_as_it_was_spelled),
        cmocka_unit_test(a_refusal_gives_its_reason_to_a_client_with_edns),
        cmocka_unit_test(what_is_not_one_plain_question_is_refused),
        cmocka_unit_test(only_a_responses_answers_are_relayed),
        cmocka_unit_test(addresses_keep_their_meaning_through_restarts),
        cmocka_unit_test(a_full_table_forgets_the_name_that_is_least_used),
        cmocka_unit_test(a_snapshots_entries_are_checked),
        cmocka_unit_test(a_damaged_entry_is_left_out_and_a_later_format_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
