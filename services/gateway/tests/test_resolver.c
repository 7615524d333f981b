/* Lookups as a node makes them by default, under the services' seccomp filter. It has mount and
 * network namespaces of its own, with its own /etc/hosts, resolv.conf and name server. */
#include "dns/lookups.h"
#include "dns/message.h"

#include "base/fs.h"
#include "base/text.h"
#include "loop/loop.h"
#include "service/confine.h"
#include "settings/settings.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include <cmocka.h>

#define SKIPPED 77

static int server_fd = -1;
static struct buf asked;
static struct lookups lookups;
static struct error err;

static void serve(UNUSED void *arg)
{
    while (coro_wait_fd(server_fd, WAIT_READ, NO_DEADLINE) == 0) {
        uint8_t data[DNS_QUERY_MAX_BYTES];
        struct sockaddr peer;
        ssize_t length =
            recvfrom(server_fd, data, sizeof(data), 0, &peer, &(socklen_t){sizeof(peer)});
        struct dns_query query;
        assert_int_equal(dns_query_parse(data, (size_t)length, &query), 0);
        buf_printf(&asked, "%s ", query.name);

        AUTO_BUF struct buf reply = {0};
        if (text_after(query.name, "silent"))
            continue;
        if (text_after(query.name, "known"))
            dns_reply_address(&query, 0xcb007109, &reply);
        else
            dns_reply_empty(&query, ns_r_nxdomain, NULL, &reply);
        sendto(server_fd, reply.data, reply.length, 0, &peer, sizeof(peer));
    }
}

static void assert_found(const char *name, const char *expected)
{
    struct addresses found;
    assert_int_equal(lookups_find(&lookups, name, true, &found, &err), 0);
    char text[IP_TEXT_SIZE];
    ip_format(&found.at[0], text);
    assert_string_equal(text, expected);
}

static void the_hosts_file_comes_first_and_no_search_domain_is_added(void)
{
    assert_found("listed.test", "203.0.113.7");
    assert_found("known.test", "203.0.113.9");
    assert_int_equal(lookups_find(&lookups, "missing.test", false, &(struct addresses){0}, &err),
                     ERR_NOT_FOUND);
    assert_string_equal(buf_text(&asked), "known.test missing.test ");
}

static void only_what_reaches_the_resolver_counts_against_the_rate(void)
{
    settings.gateway_wildcard_lookups = 2;
    for (int i = 0; i < 10; i++)
        assert_found(i % 2 ? "known1.test" : "known0.test", "203.0.113.9");
    assert_int_equal(lookups_find(&lookups, "known2.test", true, &(struct addresses){0}, &err),
                     ERR_LIMIT);
    assert_int_equal(lookups_find(&lookups, "known3.test", false, &(struct addresses){0}, &err), 0);
    assert_string_equal(buf_text(&asked), "known0.test known1.test known3.test ");
}

static void look_up_in_vain(void *result)
{
    *(int *)result = resolver_find("silent.test", &(struct addresses){0}, &err);
}

static void a_lookup_can_be_canceled(void)
{
    int result = 0;
    struct coro *lookup = coro_start(look_up_in_vain, &result);
    for (int i = 0; i < 1000 && asked.length == 0; i++)
        coro_sleep(1);
    coro_stop(lookup);
    assert_int_equal(result, ERR_CANCELED);
}

static bool put(const char *path, const char *text)
{
    return fs_replace(AT_FDCWD, path, text, strlen(text), 0644, FS_CACHED, &err) == 0;
}

/* Two tries of each would take 13.5 s. It comes last, since the others want one server. */
static void a_lookup_has_10_s_for_all_resolvers(void)
{
    assert_true(put("/etc/resolv.conf",
                    "nameserver 127.0.0.1\nnameserver 127.0.0.2\nnameserver 127.0.0.3\n"));
    int result = 0;
    int64_t start_ms = clock_ms();
    look_up_in_vain(&result);
    assert_true(result < 0);
    assert_in_range(clock_ms() - start_ms, 9000, 13400);
}

static int with_server(void *scenario)
{
    assert_int_equal(settings_load(FOR_GATEWAY, &err) ?: resolver_load(&err), 0);
    struct coro *server = coro_start(serve, NULL);
    ((void (*)(void))scenario)();
    coro_stop(server);
    lookups_free(&lookups);
    lookups = (struct lookups){0};
    buf_free(&asked);
    resolver_unload();
    return 0;
}

static void run_scenario(void **state)
{
    loop_run(with_server, *state);
}

static bool furnish(void)
{
    server_fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(DNS_PORT)};
    return mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("etc", "/etc", "tmpfs", 0, NULL) == 0 &&
           put("/etc/hosts", "203.0.113.7 listed.test\n") &&
           put("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch corp.test\noptions ndots:5\n") &&
           ioctl(server_fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) ==
               0 &&
           bind(server_fd, (struct sockaddr *)&address, sizeof(address)) == 0;
}

int main(void)
{
    if (unshare(CLONE_NEWNS | CLONE_NEWNET) < 0) {
        puts("SKIPPED: making namespaces needs root");
        return SKIPPED;
    }
    if (!furnish() || seccomp_confine(&err) < 0) {
        perror("make a private /etc and name server");
        return 1;
    }
#define ON_LOOP(test) ((struct CMUnitTest){#test, run_scenario, NULL, NULL, test})
    const struct CMUnitTest tests[] = {
        ON_LOOP(the_hosts_file_comes_first_and_no_search_domain_is_added),
        ON_LOOP(only_what_reaches_the_resolver_counts_against_the_rate),
        ON_LOOP(a_lookup_can_be_canceled),
        ON_LOOP(a_lookup_has_10_s_for_all_resolvers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
