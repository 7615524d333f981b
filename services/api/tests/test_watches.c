#include "core/changes.h"
#include "native/watch_body.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static int parse(const char *field, const char *text, struct changes_query *query)
{
    struct error err;
    AUTO_JSON json_t *body = json_pack("{s:s}", field, text);
    return body_modified(body, query, &err);
}

static void times_are_read_in_any_zone(UNUSED void **state)
{
    struct changes_query query = {0};
    assert_int_equal(parse("since", "1970-01-01T00:00:01.5Z", &query), 0);
    assert_int_equal(query.message.after_stamp, 1500000);
    assert_int_equal(parse("since", "1970-01-01T02:30:01.123456789+02:30", &query), 0);
    assert_int_equal(query.message.after_stamp, 1123456);
    static const char *const bad[] = {"", "yesterday", "1970-01-01T00:00:01",
                                      "1970-13-01T00:00:01Z", "1970-01-01T00:00:01Z!"};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_int_equal(parse("since", bad[i], &query), ERR_INVALID);
}

static void a_cursor_keeps_its_position(UNUSED void **state)
{
    struct changes_query query = {0};
    AUTO_FREE char *cursor = changes_cursor(3, INT64_MAX);
    assert_int_equal(parse("cursor", cursor, &query), 0);
    assert_true(query.has_cursor && query.history == 3 && query.message.after_stamp == INT64_MAX);
    cursor[5] ^= 1;
    assert_int_equal(parse("cursor", cursor, &query), ERR_INVALID);
}

static void a_file_must_lie_below_its_root(UNUSED void **state)
{
    Guest__ChangedFile file = GUEST__CHANGED_FILE__INIT;
    file.path = (ProtobufCBinaryData){4, (uint8_t *)"/a/b"};
    Guest__ChangeList list = GUEST__CHANGE_LIST__INIT;
    list.roots = (ProtobufCBinaryData[]){{2, (uint8_t *)"/a"}, {2, (uint8_t *)"/b"}};
    list.n_roots = 2;
    list.files = (Guest__ChangedFile *[]){&file};
    list.n_files = 1;
    Guest__WatchReply watch = GUEST__WATCH_REPLY__INIT;
    watch.kind_case = GUEST__WATCH_REPLY__KIND_CHANGES;
    watch.changes = &list;
    Guest__Reply reply = GUEST__REPLY__INIT;
    struct error err;
    assert_int_equal(changes_check(&reply, &err), ERR_PROTOCOL);
    reply.result_case = GUEST__REPLY__RESULT_WATCH;
    reply.watch = &watch;
    for (; file.root <= 2; file.root++)
        assert_int_equal(changes_check(&reply, &err), file.root ? ERR_PROTOCOL : 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_read_in_any_zone),
        cmocka_unit_test(a_cursor_keeps_its_position),
        cmocka_unit_test(a_file_must_lie_below_its_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
