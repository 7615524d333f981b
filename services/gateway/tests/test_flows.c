/* Flows and lookups at their limits, and where they may be dialled. The resolver, the upstream
 * proxy and the guests' packets are models. It has a network namespace of its own, with no route
 * out. */
#include "dial.h"
#include "dns/message.h"
#include "dns/server.h"
#include "flows.h"
#include "udp.h"
#include "upstream.h"

#include "base/text.h"
#include "settings/settings.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <cmocka.h>

#define SKIPPED 77
#define NODE "203.0.113.1"
#define ELSEWHERE "198.51.100.1"
#define SYNTHETIC "198.19.0.1"
#define PORT 7777

#define OPEN "{\"policy\":{\"egress\":{\"default_action\":\"allow\"}}}"
#define ONLY(rule) "{\"policy\":{\"egress\":{\"default_action\":\"deny\",\"allow\":[" rule "]}}}"
#define WILDCARD ONLY("{\"wildcard_domain\":\"*.wild.test\"}")

static struct world {
    const char *address; /* of every name */
    bool stalled;
    struct waitq unstalled;
    size_t lookups, answers, refusals;
    char reason[64], rule[VERDICT_RULE_SIZE]; /* of the last event */
} world;

static struct platform *platform;
static struct binding one, other;
static struct error err;

int resolver_find(UNUSED const char *name, struct addresses *ret, struct error *error)
{
    world.lookups++;
    while (world.stalled)
        if (waitq_wait(&world.unstalled, NO_DEADLINE) < 0)
            return wait_error(error, ERR_CANCELED, "ask the resolver");
    *ret = (struct addresses){.count = 1};
    assert_true(ip_parse(world.address, ret->at));
    return 0;
}

int resolver_query(UNUSED const char *name, UNUSED uint16_t type, UNUSED struct buf *response,
                   UNUSED struct error *error)
{
    abort();
}

bool upstream_is_set(void)
{
    return settings.gateway_upstream_resolves;
}

int upstream_connect(UNUSED const char *host, UNUSED uint16_t port, UNUSED int64_t deadline,
                     UNUSED struct error *error)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

void events_add(UNUSED struct event_source *source, UNUSED uint16_t port,
                const struct flow_event *event)
{
    text_copy(world.reason, sizeof(world.reason), event->reason);
    text_copy(world.rule, sizeof(world.rule), event->rule ?: "");
}

void packets_send_udp(UNUSED int raw_fd, UNUSED const struct ends *ends, const void *data,
                      UNUSED size_t length)
{
    int code = ((const uint8_t *)data)[3] & 15;
    world.answers += code == ns_r_noerror;
    world.refusals += code == ns_r_refused;
}

void packets_send_refusal(UNUSED int raw_fd, UNUSED const struct ends *ends)
{
}

static struct sockaddr_in at(const char *address)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr = {inet_addr(address)}};
}

/* Lets every coroutine get as far as it can. */
static void settle(void)
{
    for (int i = 0; i < 10; i++)
        coro_yield();
}

static void unstall(void)
{
    world.stalled = false;
    waitq_wake_all(&world.unstalled);
    settle();
}

static void set_rules(struct binding *binding, const char *rules)
{
    policy_free(binding->policy);
    assert_int_equal(policy_compile(platform, rules, &binding->policy, &err), 0);
    flows_revoke(binding);
}

struct connection {
    struct flow flow;
    struct flow_state state;
    const char *claim;
};

static void hold_open(void *arg)
{
    AUTO_FREE struct connection *connection = arg;
    connection->state.coro = coro_self();
    struct verdict refusal;
    AUTO_CLOSE int fd =
        connection->claim ? flow_dial(&connection->flow, connection->claim, &refusal, &err) : -1;
    waitq_wait(&(struct waitq){0}, NO_DEADLINE);
    flows_remove(&connection->flow);
}

/* One that lasts until it is canceled, and dials the name that it claims, if any. NULL if refused.
 */
static struct flow *open_flow(struct binding *binding, const char *claim)
{
    AUTO_FREE struct connection *connection = xmalloc(sizeof(*connection));
    struct sockaddr_in destination = at(ELSEWHERE);
    flows_describe(binding, TRANSPORT_TCP, &destination, &connection->flow, &connection->state);
    connection->claim = claim;
    if (!flows_admit(&connection->flow))
        return NULL;
    flows_spawn(binding, hold_open, connection);
    return &take(&connection)->flow;
}

static size_t open_flows(struct binding *binding, size_t count)
{
    size_t opened = 0;
    for (size_t i = 0; i < count; i++)
        opened += open_flow(binding, NULL) != NULL;
    return opened;
}

/* For the address of X.wild.test. */
static void ask(struct binding *binding, char label, int times)
{
    uint8_t query[] = "\0\7\1\0\0\1\0\0\0\0\0\0\1X\4wild\4test\0\0\1\0\1";
    query[NS_HFIXEDSZ + 1] = (uint8_t)label;
    for (int i = 0; i < times; i++)
        dns_serve_datagram(binding, &(struct ends){0}, query, sizeof(query) - 1);
    settle();
}

static void a_full_node_leaves_each_sandbox_eight_flows_and_lookups(void)
{
    settings.gateway_node_flows = 20;
    assert_int_equal(open_flows(&one, 30), 20);
    assert_int_equal(open_flows(&other, 30), 8);
    assert_string_equal(world.reason, "too_many_flows");
    assert_string_equal(world.rule, "SPACE_GATEWAY_NODE_FLOWS");
    ask(&other, 'a', 30);
    assert_true(world.answers == 8 && world.refusals == 22);

    group_stop(&one.coroutines);
    assert_int_equal(open_flows(&other, 30), 12);
}

static void lookups_that_wait_are_capped_for_each_sandbox(void)
{
    world.stalled = true;
    ask(&one, 'a', 70);
    assert_int_equal(world.refusals, 70 - 64);
    assert_string_equal(world.reason, "too_many_lookups");
    ask(&other, 'a', 1);
    unstall();
    assert_int_equal(world.answers, 65);
    ask(&one, 'a', 64);
    assert_true(world.answers == 65 + 64 && world.refusals == 6);
}

static void lookups_have_a_rate_for_each_sandbox(void)
{
    settings.gateway_lookups = 3;
    for (const char *label = "abcde"; *label; label++)
        ask(&one, *label, 1);
    assert_true(world.lookups == 3 && world.answers == 3 && world.refusals == 2);
    ask(&other, 'e', 1);
    assert_int_equal(world.answers, 4);
}

static void a_busy_name_does_not_use_up_the_wildcards_rate(void)
{
    settings.gateway_wildcard_lookups = 1;
    set_rules(&one, WILDCARD);
    world.stalled = true;
    ask(&one, 'a', 50);
    unstall();
    assert_true(world.lookups == 1 && world.answers == 50);

    coro_sleep(1100); /* until the answer has expired */
    ask(&one, 'a', 1);
    assert_true(world.lookups == 2 && world.refusals == 0);
    ask(&one, 'b', 1);
    assert_true(world.lookups == 2 && world.refusals == 1);
}

static void a_sandboxs_flows_share_one_budget_and_give_it_back(void)
{
    settings.gateway_sandbox_buffer_mib = 1;
    struct flow *first = open_flow(&one, NULL), *second = open_flow(&one, NULL);
    assert_true(flow_reserve(first, MIB(1) - 1));
    assert_false(flow_reserve(second, 2));
    assert_true(flow_reserve(second, 1));
    assert_true(flow_reserve(open_flow(&other, NULL), MIB(1)));
    flow_unreserve(first, 10);
    assert_true(flow_reserve(second, 10));
    group_stop(&one.coroutines);
    assert_true(flow_reserve(open_flow(&one, NULL), MIB(1)));
}

static void datagrams_that_wait_for_a_lookup_count_against_the_budget(void)
{
    settings.gateway_sandbox_buffer_mib = 1;
    world.stalled = true;
    assert_int_equal(names_restore(one.names, "a.test", ntohl(inet_addr(SYNTHETIC)), &err), 0);
    struct sockaddr_in address = at(SYNTHETIC);
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    assert_int_equal(setsockopt(fd, IPPROTO_IP, IP_RECVORIGDSTADDR, &(int){1}, sizeof(int)), 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    one.sockets[SLOT_SOCKET_UDP] = fd;
    group_spawn(&one.coroutines, udp_serve, &one);

    static const char data[60000];
    for (int i = 0; i < 1000 && one.traffic.udp_active < 30; i++, settle()) {
        AUTO_CLOSE int guest = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        sendto(guest, data, sizeof(data), 0, (struct sockaddr *)&address, sizeof(address));
    }
    assert_true(one.reserved_bytes > MIB(1) - sizeof(data) && one.reserved_bytes <= MIB(1));
    unstall();
    assert_int_equal(one.reserved_bytes, 0);
    group_stop(&one.coroutines);
}

static void a_rule_for_the_guests_address_keeps_no_flow_to_a_name(void)
{
    settings.gateway_upstream_resolves = true;
    set_rules(&one, WILDCARD);
    struct flow *flow = open_flow(&one, "a.wild.test");
    settle();
    assert_true(flow->state->dialled);
    set_rules(&one, WILDCARD);
    assert_int_equal(one.traffic.tcp_active, 1);
    set_rules(&one, ONLY("{\"ip\":\"" ELSEWHERE "\"}"));
    assert_int_equal(one.traffic.tcp_active, 0);
    assert_string_equal(world.reason, "revoked");
}

static void the_nodes_address_is_refused_in_every_spelling(void)
{
    const struct {
        const char *name, *address;
        bool is_own;
    } answers[] = {
        {"plain.test", NODE, true},
        {"mapped.test", "::ffff:" NODE, true},
        {"nat64.test", "64:ff9b::" NODE, true},
        {"6to4.test", "2002:cb00:7101::1", true},
        {"control.test", "64:ff9b::" ELSEWHERE, false},
    };
    for (size_t i = 0; i < ARRAY_LEN(answers); i++) {
        world.address = answers[i].address;
        struct flow *flow = open_flow(&one, NULL);
        text_copy(flow->name, sizeof(flow->name), answers[i].name);
        struct verdict refusal;
        assert_int_equal(flow_dial(flow, NULL, &refusal, &err),
                         answers[i].is_own ? ERR_FORBIDDEN : ERR_UNAVAILABLE);
    }
}

static int with_two_sandboxes(void *scenario)
{
    world = (struct world){.address = ELSEWHERE};
    assert_int_equal(settings_load(FOR_GATEWAY, &err) ?: platform_load(&platform, &err), 0);
    struct binding *bindings[] = {&one, &other};
    for (size_t i = 0; i < ARRAY_LEN(bindings); i++) {
        *bindings[i] = (struct binding){0};
        assert_int_equal(names_open(memfd_create("names", MFD_CLOEXEC), &bindings[i]->names, &err),
                         0);
        set_rules(bindings[i], OPEN);
    }
    ((void (*)(void))scenario)();
    for (size_t i = 0; i < ARRAY_LEN(bindings); i++) {
        group_stop(&bindings[i]->coroutines);
        lookups_free(&bindings[i]->lookups);
        names_close(bindings[i]->names);
        policy_free(bindings[i]->policy);
    }
    platform_free(take(&platform));
    return 0;
}

static void run_scenario(void **state)
{
    loop_run(with_two_sandboxes, *state);
}

static bool add_address(int fd, const char *label, const char *text)
{
    struct ifreq request = {0};
    text_copy(request.ifr_name, sizeof(request.ifr_name), label);
    struct sockaddr_in address = at(text);
    memcpy(&request.ifr_addr, &address, sizeof(address));
    return ioctl(fd, SIOCSIFADDR, &request) == 0;
}

int main(void)
{
    if (unshare(CLONE_NEWNET) < 0) {
        puts("SKIPPED: making a namespace needs root");
        return SKIPPED;
    }
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) < 0 ||
        !add_address(fd, "lo:1", NODE) || !add_address(fd, "lo:2", SYNTHETIC)) {
        perror("give the namespace its addresses");
        return 1;
    }
#define ON_LOOP(test) ((struct CMUnitTest){#test, run_scenario, NULL, NULL, test})
    const struct CMUnitTest tests[] = {
        ON_LOOP(a_full_node_leaves_each_sandbox_eight_flows_and_lookups),
        ON_LOOP(lookups_that_wait_are_capped_for_each_sandbox),
        ON_LOOP(lookups_have_a_rate_for_each_sandbox),
        ON_LOOP(a_busy_name_does_not_use_up_the_wildcards_rate),
        ON_LOOP(a_sandboxs_flows_share_one_budget_and_give_it_back),
        ON_LOOP(datagrams_that_wait_for_a_lookup_count_against_the_budget),
        ON_LOOP(a_rule_for_the_guests_address_keeps_no_flow_to_a_name),
        ON_LOOP(the_nodes_address_is_refused_in_every_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
