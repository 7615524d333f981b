/* A real server on a unix socket, with its clients on the same loop. */
#include "base/text.h"
#include "http/outflow.h"
#include "http/sse.h"
#include "loop/io.h"

#include <signal.h>
#include <unistd.h>

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define PATIENCE_MS 20000
#define BODY_MAX 1000
#define GET(path) "GET " path " HTTP/1.1\r\nHost: h\r\n\r\n"
#define POST(path, fields) "POST " path " HTTP/1.1\r\nHost: h\r\n" fields "\r\n"

static struct fixture {
    char address[108];
    struct http_options options;
    struct http_server *server;
    void (*scenario)(void);
    int handler_result; /* of a stream that has ended */
    struct waitq handler_ended;
} fixture;

static void note_end(int result)
{
    fixture.handler_result = result;
    waitq_wake_all(&fixture.handler_ended);
}

static void handle(struct http_exchange *exchange, UNUSED void *arg)
{
    const char *path = http_path(exchange);
    AUTO_BUF struct buf body = {0};
    struct error err;
    int r = 0;
    if (text_equal(path, "/echo")) {
        r = http_read_all(exchange, BODY_MAX, &body, &err);
        int status = r == 0 ? 200 : r == ERR_TOO_LARGE ? 413 : r == ERR_TIMEOUT ? 408 : 400;
        http_respond(exchange, status, NULL, body.data, body.length);
    } else if (text_equal(path, "/count")) {
        size_t total = 0;
        for (ssize_t n; (n = http_read(exchange, &body, &err)) > 0; buf_clear(&body))
            total += (size_t)n;
        buf_printf(&body, "total=%zu", total);
        http_respond(exchange, 200, NULL, body.data, body.length);
    } else if (text_equal(path, "/event") || text_equal(path, "/quiet")) {
        sse_start(exchange, 200);
        sse_add(exchange, "tick", 7, "{}", 2);
        sse_flush(exchange, &err);
        if (text_equal(path, "/quiet"))
            note_end(coro_sleep(2 * PATIENCE_MS));
    } else if (text_equal(path, "/only")) {
        buf_printf(&body, "only=%s.", http_only_header(exchange, "x-one") ?: "none");
        http_respond(exchange, 200, NULL, body.data, body.length);
    } else if (text_equal(path, "/flood")) {
        buf_printf(&body, "%010000d", 0);
        sse_start(exchange, 200);
        for (int i = 0; i < 10000 && r == 0; i++) {
            sse_add(exchange, "tick", SSE_NO_ID, body.data, body.length);
            r = sse_flush(exchange, &err);
        }
        note_end(r);
    } else if (text_after(path, "/pieces/")) {
        uint64_t length;
        bool is_known = text_to_u64(text_after(path, "/pieces/"), 9, &length);
        http_start(exchange, 200, NULL, is_known ? (int64_t)length : HTTP_LENGTH_UNKNOWN);
        http_write(exchange, "ab", 2, &err);
        http_write(exchange, "c", 1, &err);
        if (text_equal(path, "/pieces/abort"))
            http_abort(exchange);
    } else {
        coro_sleep(text_equal(path, "/slow") ? 100 : 0);
        http_respond(exchange, 200, "text/plain", path, strlen(path));
    }
}

static int run_scenario(UNUSED void *arg)
{
    struct error err;
    assert_int_equal(
        http_server_start_with(fixture.address, &fixture.options, &fixture.server, &err), 0);
    fixture.scenario();
    http_server_stop(fixture.server);
    return 0;
}

static void run(void (*scenario)(void), struct http_options options)
{
    char directory[] = "/tmp/http-test-XXXXXX";
    assert_non_null(mkdtemp(directory));
    signal(SIGPIPE, SIG_IGN);
    fixture = (struct fixture){.options = options, .scenario = scenario};
    fixture.options.handle = handle;
    text_format(fixture.address, sizeof(fixture.address), "unix:%s/socket", directory);
    loop_run(run_scenario, NULL);
    unlink(fixture.address + strlen("unix:"));
    rmdir(directory);
}

static void say(int fd, const char *text)
{
    struct error err;
    assert_int_equal(io_write_all(fd, text, strlen(text), deadline_in(PATIENCE_MS), &err), 0);
}

static int dial(const char *text)
{
    struct error err;
    int fd = io_connect(fixture.address, deadline_in(PATIENCE_MS), &err);
    assert_true(fd >= 0);
    say(fd, text);
    return fd;
}

/* Reads to the end of the first place where the text appears. */
static void expect(int fd, const char *text)
{
    AUTO_BUF struct buf seen = {0};
    struct error err;
    while (!strstr(buf_text(&seen), text)) {
        char c;
        if (io_read(fd, &c, 1, deadline_in(PATIENCE_MS), &err) != 1)
            fail_msg("expected \"%s\" in \"%s\"", text, buf_text(&seen));
        buf_append(&seen, &c, 1);
    }
}

static void expect_end(int fd)
{
    char rest[4096];
    struct error err;
    ssize_t n;
    while ((n = io_read(fd, rest, sizeof(rest), deadline_in(PATIENCE_MS), &err)) > 0)
        continue;
    assert_true(n == 0 || n == ERR_CLOSED);
}

static int wait_for_handler(void)
{
    if (fixture.handler_result == 0)
        waitq_wait(&fixture.handler_ended, deadline_in(PATIENCE_MS));
    return fixture.handler_result;
}

static void pipeline(void)
{
    AUTO_CLOSE int fd = dial(
        GET("/one") POST("/unread", "Content-Length: 2\r\n") "xy" GET("/event")
            POST("/echo", "Transfer-Encoding: chunked\r\n") "2\r\nhi\r\n0\r\n\r\n"
                                                            "HEAD /head HTTP/1.1\r\nHost: "
                                                            "h\r\n\r\nGET /last HTTP/1.0\r\n\r\n");
    expect(fd, "\r\n\r\n/one");
    expect(fd, "\r\n\r\n/unread");
    expect(fd, "\r\n\r\n1c\r\nevent: tick\ndata: {}\nid: 7\n\n\r\n0\r\n\r\n");
    expect(fd, "\r\n\r\nhi");
    expect(fd, "Content-Length: 5\r\n\r\nHTTP/1.1 200");
    expect(fd, "Connection: close");
    expect_end(fd);
}

static void pipelined_requests_are_answered_in_order(UNUSED void **state)
{
    run(pipeline, (struct http_options){0});
}

static void repeat_header(void)
{
    AUTO_CLOSE int fd =
        dial(POST("/only", "X-One: a\r\n") POST("/only", "X-One: a\r\nx-one: a\r\n"));
    expect(fd, "only=a.");
    expect(fd, "only=none.");
}

static void a_repeated_header_is_not_the_only_one(UNUSED void **state)
{
    run(repeat_header, (struct http_options){0});
}

static void expect_continue(void)
{
    AUTO_CLOSE int small = dial(POST("/echo", "Expect: 100-continue\r\nContent-Length: 2\r\n"));
    expect(small, "HTTP/1.1 100 Continue\r\n\r\n");
    say(small, "hi");
    expect(small, "\r\n\r\nhi");

    AUTO_CLOSE int large = dial(POST("/echo", "Expect: 100-continue\r\nContent-Length: 1001\r\n"));
    char start[13] = "";
    struct error err;
    assert_int_equal(io_read_exact(large, start, 12, deadline_in(PATIENCE_MS), &err), 0);
    assert_string_equal(start, "HTTP/1.1 413");
}

static void only_a_body_that_is_wanted_gets_100_continue(UNUSED void **state)
{
    run(expect_continue, (struct http_options){0});
}

static void large_bodies(void)
{
    AUTO_FREE char *chunk = xasprintf("400000\r\n%0*d\r\n0\r\n\r\n", 0x400000, 0);
    AUTO_CLOSE int refused = dial(POST("/echo", "Transfer-Encoding: chunked\r\n"));
    say(refused, chunk);
    expect(refused, "HTTP/1.1 413");
    AUTO_CLOSE int streamed = dial(POST("/count", "Transfer-Encoding: chunked\r\n"));
    say(streamed, chunk);
    expect(streamed, "total=4194304");
}

static void a_large_body_is_streamed_or_drained_after_its_refusal(UNUSED void **state)
{
    run(large_bodies, (struct http_options){0});
}

static void stall(void)
{
    AUTO_CLOSE int silent = dial(""), head = dial("GET / HT"), idle = dial(GET("/"));
    AUTO_CLOSE int body = dial(POST("/echo", "Content-Length: 2\r\n") "x");
    AUTO_CLOSE int deaf = dial(GET("/flood"));
    expect(head, "HTTP/1.1 408");
    expect(body, "HTTP/1.1 408");
    expect_end(silent);
    expect_end(idle);
    assert_int_equal(wait_for_handler(), ERR_TIMEOUT);
    expect_end(deaf);
}

static void stalled_clients_are_dropped(UNUSED void **state)
{
    run(stall, (struct http_options){
                   .idle_timeout_ms = 200, .read_timeout_ms = 200, .write_timeout_ms = 200});
}

static void crowd(void)
{
    static const char *const stalls[] = {"", "GET / HT", GET("/"),
                                         POST("/echo", "Content-Length: 2\r\n")};
    AUTO_CLOSE int stream = dial(GET("/quiet"));
    expect(stream, "id: 7");
    int fds[24];
    for (size_t i = 0; i < ARRAY_LEN(fds); i++)
        fds[i] = dial(stalls[i % ARRAY_LEN(stalls)]);

    AUTO_CLOSE int newcomer = dial(GET("/welcome"));
    expect(newcomer, "/welcome");
    expect_end(fds[0]);
    assert_int_equal(fixture.handler_result, 0);
    for (size_t i = 0; i < ARRAY_LEN(fds); i++)
        close(fds[i]);
}

static void newcomers_displace_stalled_clients_but_not_streams(UNUSED void **state)
{
    run(crowd, (struct http_options){.max_connections = 3, .read_timeout_ms = 10 * PATIENCE_MS});
}

static void leave_stream(void)
{
    int fd = dial(GET("/quiet"));
    expect(fd, ": keep-alive\n\n");
    expect(fd, ": keep-alive\n\n");
    close(fd);
    assert_int_equal(wait_for_handler(), ERR_CANCELED);
}

static void a_quiet_stream_gets_comments_and_ends_with_its_client(UNUSED void **state)
{
    run(leave_stream, (struct http_options){.heartbeat_ms = 20});
}

static void drain(void)
{
    AUTO_CLOSE int stream = dial(GET("/quiet")), slow = dial(GET("/first") GET("/slow"));
    expect(stream, "id: 7");
    expect(slow, "/first");
    coro_sleep(1);
    http_server_drain(fixture.server, NO_DEADLINE);
    http_server_stop(take(&fixture.server));
    expect(slow, "/slow");
    assert_int_equal(fixture.handler_result, ERR_CANCELED);
}

static void draining_waits_for_requests_but_not_for_streams(UNUSED void **state)
{
    run(drain, (struct http_options){0});
}

static void expect_nothing_more(int fd)
{
    struct error err;
    assert_int_equal(io_read(fd, &(char){0}, 1, deadline_in(PATIENCE_MS), &err), 0);
}

static void pieces(void)
{
    AUTO_CLOSE int fd = dial(GET("/pieces/3") GET("/pieces/chunks"));
    expect(fd, "Content-Length: 3\r\n\r\nabcHTTP/1.1 200");
    expect(fd, "chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n");
    say(fd, "HEAD /pieces/3 HTTP/1.1\r\nHost: h\r\n\r\n" GET("/pieces/abort"));
    expect(fd, "Content-Length: 3\r\n\r\nHTTP/1.1 200");
    expect(fd, "1\r\nc\r\n");
    expect_nothing_more(fd);

    AUTO_CLOSE int too_short = dial(GET("/pieces/4"));
    expect(too_short, "\r\n\r\nabc");
    expect_nothing_more(too_short);
    AUTO_CLOSE int too_long = dial(GET("/pieces/2"));
    expect(too_long, "\r\n\r\nab");
    expect_nothing_more(too_long);
}

static void a_response_in_pieces_is_framed_or_visibly_cut_short(UNUSED void **state)
{
    run(pieces, (struct http_options){0});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pipelined_requests_are_answered_in_order),
        cmocka_unit_test(a_repeated_header_is_not_the_only_one),
        cmocka_unit_test(only_a_body_that_is_wanted_gets_100_continue),
        cmocka_unit_test(a_large_body_is_streamed_or_drained_after_its_refusal),
        cmocka_unit_test(stalled_clients_are_dropped),
        cmocka_unit_test(newcomers_displace_stalled_clients_but_not_streams),
        cmocka_unit_test(a_quiet_stream_gets_comments_and_ends_with_its_client),
        cmocka_unit_test(draining_waits_for_requests_but_not_for_streams),
        cmocka_unit_test(a_response_in_pieces_is_framed_or_visibly_cut_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
