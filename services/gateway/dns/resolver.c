/* Each lookup has a c-ares channel of its own. That gives it a fresh source port and today's
 * resolv.conf, and lets its coroutine drive and cancel it alone. */
#include "dns/resolver.h"

#include "base/address.h"
#include "loop/loop.h"
#include "metrics/metrics.h"
#include "settings/settings.h"

/* Later versions frown on the calls that Debian 12's has. */
#define CARES_NO_DEPRECATED
#include <ares.h>
#include <arpa/nameser.h>
#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <sys/epoll.h>

#define FIRST_TRY_MS 1500
#define TRIES 2
#define LOOKUP_TIMEOUT_MS 10000

METRIC_HISTOGRAM(query_time, "space_egress_resolver_seconds",
                 "Queries to the resolver, by whether it answered.", "result");

struct lookup {
    ares_channel channel;
    int epoll_fd;
    bool done;
    int status;
    struct buf *response;
};

static void lookup_close(struct lookup *lookup)
{
    if (lookup->channel)
        ares_destroy(lookup->channel);
    close_fd(&lookup->epoll_fd);
}

static void watch(void *arg, ares_socket_t fd, int readable, int writable)
{
    const struct lookup *lookup = arg;
    struct epoll_event event = {.events = (readable ? EPOLLIN : 0) | (writable ? EPOLLOUT : 0),
                                .data.fd = fd};
    epoll_ctl(lookup->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    if (event.events)
        epoll_ctl(lookup->epoll_fd, EPOLL_CTL_ADD, fd, &event);
}

static int lookup_open(struct lookup *lookup, struct error *err)
{
    lookup->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (lookup->epoll_fd < 0)
        return error_errno(err, errno, "start a lookup");
    struct ares_options options = {.timeout = FIRST_TRY_MS,
                                   .tries = TRIES,
                                   .sock_state_cb = watch,
                                   .sock_state_cb_data = lookup};
    int status = ares_init_options(&lookup->channel, &options,
                                   ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB);
    if (status == ARES_SUCCESS && settings.gateway_resolver[0])
        status = ares_set_servers_ports_csv(lookup->channel, settings.gateway_resolver);
    if (status != ARES_SUCCESS)
        return error_set(err, ERR_UNAVAILABLE, "start a lookup: %s", ares_strerror(status));
    return 0;
}

static void finish(void *arg, int status, UNUSED int timeouts, unsigned char *data, int length)
{
    struct lookup *lookup = arg;
    lookup->done = true;
    lookup->status = status;
    if ((status == ARES_SUCCESS || status == ARES_ENODATA) && data)
        buf_append(lookup->response, data, (size_t)length);
}

static int drive(struct lookup *lookup)
{
    int64_t deadline = deadline_in(LOOKUP_TIMEOUT_MS);
    while (!lookup->done) {
        if (clock_ms() >= deadline)
            return ERR_TIMEOUT;
        struct timeval longest = {.tv_sec = 1}, storage;
        const struct timeval *next = ares_timeout(lookup->channel, &longest, &storage);
        if (coro_wait_fd(lookup->epoll_fd, WAIT_READ,
                         deadline_in(next->tv_sec * 1000 + next->tv_usec / 1000 + 1)) ==
            ERR_CANCELED)
            return ERR_CANCELED;
        struct epoll_event event = {0};
        epoll_wait(lookup->epoll_fd, &event, 1, 0);
        ares_process_fd(lookup->channel, event.events & ~EPOLLOUT ? event.data.fd : ARES_SOCKET_BAD,
                        event.events & EPOLLOUT ? event.data.fd : ARES_SOCKET_BAD);
    }
    return 0;
}

static int ask(struct lookup *lookup, const char *name, uint16_t type, struct error *err)
{
    int64_t start_us = clock_us();
    lookup->done = false;
    ares_query(lookup->channel, name, ns_c_in, type, finish, lookup);
    int result = drive(lookup);
    if (result < 0)
        result = wait_error(err, result, "ask the resolver");
    else if (lookup->status == ARES_ENOTFOUND)
        result = error_reason(err, ERR_NOT_FOUND, "no_such_name", "there is no host %s", name);
    else if (lookup->status != ARES_SUCCESS && lookup->status != ARES_ENODATA)
        result = error_reason(err, ERR_UNAVAILABLE, "resolver_failed", "look up %s: %s", name,
                              ares_strerror(lookup->status));
    metric_since(&query_time, start_us,
                 result == 0 || result == ERR_NOT_FOUND ? "answered" : "failed");
    return result;
}

int resolver_query(const char *name, uint16_t type, struct buf *response, struct error *err)
{
    AUTO(lookup_close) struct lookup lookup = {.epoll_fd = -1, .response = response};
    return lookup_open(&lookup, err) ?: ask(&lookup, name, type, err);
}

static void add_v4(struct addresses *found, const void *bytes)
{
    uint32_t number;
    memcpy(&number, bytes, sizeof(number));
    found->at[found->count++] = ip_from_v4(ntohl(number));
}

static bool read_hosts_file(const struct lookup *lookup, const char *name, struct addresses *found)
{
    struct hostent *host;
    if (ares_gethostbyname_file(lookup->channel, name, AF_INET, &host) != ARES_SUCCESS)
        return false;
    for (char **next = host->h_addr_list; *next && found->count < RESOLVER_ADDRESSES_MAX; next++)
        add_v4(found, *next);
    ares_free_hostent(host);
    return found->count > 0;
}

static void read_v4(const struct buf *response, struct addresses *found)
{
    struct ares_addrttl records[RESOLVER_ADDRESSES_MAX];
    int count = RESOLVER_ADDRESSES_MAX;
    if (ares_parse_a_reply((const uint8_t *)buf_text(response), (int)response->length, NULL,
                           records, &count) != ARES_SUCCESS)
        return;
    for (int i = 0; i < count; i++) {
        add_v4(found, &records[i].ipaddr);
        found->ttl_s = i == 0 ? records[i].ttl : MIN(found->ttl_s, records[i].ttl);
    }
}

static void read_v6(const struct buf *response, struct addresses *found)
{
    struct ares_addr6ttl records[RESOLVER_ADDRESSES_MAX];
    int count = RESOLVER_ADDRESSES_MAX;
    if (ares_parse_aaaa_reply((const uint8_t *)buf_text(response), (int)response->length, NULL,
                              records, &count) != ARES_SUCCESS)
        return;
    for (int i = 0; i < count; i++) {
        memcpy(&found->at[found->count++], &records[i].ip6addr, sizeof(struct ip));
        found->ttl_s = i == 0 ? records[i].ttl : MIN(found->ttl_s, records[i].ttl);
    }
}

int resolver_find(const char *name, struct addresses *ret, struct error *err)
{
    AUTO_BUF struct buf response = {0};
    AUTO(lookup_close) struct lookup lookup = {.epoll_fd = -1, .response = &response};
    if (lookup_open(&lookup, err) < 0)
        return err->code;

    struct addresses found = {0};
    if (settings.gateway_resolver[0] || !read_hosts_file(&lookup, name, &found)) {
        if (ask(&lookup, name, ns_t_a, err) < 0)
            return err->code;
        read_v4(&response, &found);
    }
    if (found.count == 0) {
        buf_clear(&response);
        if (ask(&lookup, name, ns_t_aaaa, err) < 0)
            return err->code;
        read_v6(&response, &found);
    }
    *ret = found;
    return 0;
}

int resolver_load(struct error *err)
{
    struct address address;
    struct ip ip;
    if (settings.gateway_resolver[0] &&
        (address_parse(settings.gateway_resolver, &address, err) < 0 ||
         !ip_parse(address.host, &ip)))
        return error_set(err, ERR_INVALID,
                         "SPACE_GATEWAY_RESOLVER must be an IP address and a port, such as "
                         "192.0.2.1:53");
    int status = ares_library_init(ARES_LIB_INIT_ALL);
    if (status != ARES_SUCCESS)
        return error_set(err, ERR_INTERNAL, "start c-ares: %s", ares_strerror(status));
    return 0;
}

void resolver_unload(void)
{
    ares_library_cleanup();
}
