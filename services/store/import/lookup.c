#include "import/lookup.h"

#include "settings/settings.h"

/* Later versions frown on the calls that Debian 12's has. */
#define CARES_NO_DEPRECATED
#include <ares.h>
#include <poll.h>
#include <string.h>

#define FIRST_TRY_MS 1500
#define TRIES 2
#define POLL_MS 100

struct lookup {
    bool done;
    int status;
    struct found *found;
};

static void add_family(const struct ares_addrinfo *answer, int family, size_t max,
                       struct found *found)
{
    for (const struct ares_addrinfo_node *node = answer->nodes; node && found->count < max;
         node = node->ai_next) {
        if (node->ai_family != family)
            continue;
        struct ip *ip = &found->at[found->count++];
        if (family == AF_INET)
            *ip = ip_from_v4(ntohl(((struct sockaddr_in *)node->ai_addr)->sin_addr.s_addr));
        else
            memcpy(ip->bytes, &((struct sockaddr_in6 *)node->ai_addr)->sin6_addr,
                   sizeof(ip->bytes));
    }
}

static void finish(void *arg, int status, UNUSED int timeouts, struct ares_addrinfo *answer)
{
    struct lookup *lookup = arg;
    lookup->done = true;
    lookup->status = status;
    if (!answer)
        return;
    add_family(answer, AF_INET, ARRAY_LEN(lookup->found->at) / 2, lookup->found);
    add_family(answer, AF_INET6, ARRAY_LEN(lookup->found->at), lookup->found);
    ares_freeaddrinfo(answer);
}

static void drive(ares_channel channel)
{
    ares_socket_t sockets[ARES_GETSOCK_MAXNUM];
    struct pollfd waits[ARES_GETSOCK_MAXNUM];
    unsigned bits = (unsigned)ares_getsock(channel, sockets, ARES_GETSOCK_MAXNUM);
    nfds_t count = 0;
    for (unsigned i = 0; i < ARES_GETSOCK_MAXNUM; i++) {
        short events = (short)((bits >> i & 1 ? POLLIN : 0) |
                               (bits >> (i + ARES_GETSOCK_MAXNUM) & 1 ? POLLOUT : 0));
        if (events)
            waits[count++] = (struct pollfd){sockets[i], events, 0};
    }
    poll(waits, count, POLL_MS);
    for (nfds_t i = 0; i < count; i++)
        ares_process_fd(channel, waits[i].revents & ~POLLOUT ? waits[i].fd : ARES_SOCKET_BAD,
                        waits[i].revents & POLLOUT ? waits[i].fd : ARES_SOCKET_BAD);
}

int lookup_name(struct task *task, const char *name, struct found *ret, struct error *err)
{
    /* The node's search domains are no tenant's business. */
    bool has_resolver = settings.gateway_resolver[0];
    struct ares_options options = {.flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
                                   .timeout = FIRST_TRY_MS,
                                   .tries = TRIES,
                                   .lookups = has_resolver ? "b" : "fb"};
    ares_channel channel = NULL;
    *ret = (struct found){0};
    struct lookup lookup = {.found = ret};
    lookup.status = ares_init_options(&channel, &options,
                                      ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
                                          ARES_OPT_LOOKUPS | ARES_OPT_DOMAINS);
    if (lookup.status == ARES_SUCCESS && has_resolver)
        lookup.status = ares_set_servers_ports_csv(channel, settings.gateway_resolver);
    if (lookup.status == ARES_SUCCESS) {
        struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT, .ai_family = AF_UNSPEC};
        ares_getaddrinfo(channel, name, NULL, &hints, finish, &lookup);
        while (!lookup.done && !task->canceled)
            drive(channel);
    }
    if (channel)
        ares_destroy(channel);

    if (task_check(task, err) < 0)
        return err->code;
    if (ret->count > 0)
        return 0;
    if (lookup.status == ARES_SUCCESS || lookup.status == ARES_ENOTFOUND ||
        lookup.status == ARES_ENODATA)
        return error_set(err, ERR_NOT_FOUND, "there is no host %s", name);
    return error_set(err, ERR_UNAVAILABLE, "look up %s: %s", name, ares_strerror(lookup.status));
}
