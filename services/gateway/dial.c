#include "dial.h"

#include "upstream.h"

#include "base/text.h"
#include "loop/io.h"
#include "metrics/metrics.h"
#include "policy/endpoint.h"
#include "settings/settings.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#define CONNECT_TIMEOUT_MS 15000
/* For an address that has others behind it. */
#define CONNECT_TRY_MS 3000
#define KEEPALIVE_IDLE_S 120

METRIC_HISTOGRAM(dial_time, "space_egress_dial_seconds", "Connections to origins, with the lookup.",
                 "result");

static int refuse(struct verdict *refusal, const char *reason, const char *rule, struct error *err)
{
    *refusal = (struct verdict){.reason = reason};
    text_copy(refusal->rule, sizeof(refusal->rule), rule);
    return error_reason(err, ERR_FORBIDDEN, reason, "denied: %s", refusal->rule);
}

static int connect_to(const struct dial_request *request, const struct ip *ip, int64_t deadline,
                      struct error *err)
{
    char text[IP_TEXT_SIZE];
    ip_format(ip, text);
    if (upstream_is_set())
        return upstream_connect(text, request->port, deadline_in(CONNECT_TIMEOUT_MS), err);

    struct endpoint endpoint = endpoint_of(ip, request->port);
    int type = request->transport == TRANSPORT_TCP ? SOCK_STREAM : SOCK_DGRAM;
    AUTO_CLOSE int fd = socket(endpoint.any.sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return error_errno(err, errno, "make a socket");
    if (io_connect_socket(fd, &endpoint.any, endpoint.length, deadline, err) < 0)
        return error_wrap(err, "%s port %u", request->name ?: text, request->port);
    return take_fd(&fd);
}

static int try_each(const struct dial_request *request, const struct addresses *addresses,
                    struct verdict *refusal, struct error *err)
{
    int result = ERR_FORBIDDEN;
    for (size_t i = 0; i < addresses->count && result < 0 && result != ERR_CANCELED; i++) {
        const struct ip *ip = &addresses->at[i];
        struct verdict verdict;
        request->check(request->arg, ip, &verdict);
        if (verdict.allowed && !ip_is_the_nodes_own(ip)) {
            bool is_last = i + 1 == addresses->count;
            result = connect_to(request, ip,
                                deadline_in(is_last ? CONNECT_TIMEOUT_MS : CONNECT_TRY_MS), err);
            /* The node's firewall is no rule of ours. */
            if (result == ERR_FORBIDDEN)
                result = err->code = ERR_UNAVAILABLE;
        } else if (result == ERR_FORBIDDEN && verdict.allowed) {
            refuse(refusal, "blocked_address", "the node's own addresses are never dialled", err);
        } else if (result == ERR_FORBIDDEN) {
            refuse(refusal, verdict.reason, verdict.rule, err);
        }
    }
    return result;
}

static int reach(const struct dial_request *request, struct verdict *refusal, struct error *err)
{
    if (upstream_is_set() && request->transport == TRANSPORT_UDP)
        return refuse(refusal, "no_udp", "UDP cannot pass SPACE_GATEWAY_UPSTREAM_PROXY", err);
    if (!request->name)
        return try_each(request, &(struct addresses){{request->address}, 1, 0}, refusal, err);

    struct addresses addresses = {0};
    int result = 0;
    if (dial_resolves_names())
        result =
            lookups_find(request->lookups, request->name, request->by_wildcard, &addresses, err);
    else if (request->by_wildcard)
        result = lookups_admit(request->lookups, true, err);
    if (result == ERR_LIMIT)
        return refuse(refusal, "too_many_lookups", err->message, err);
    if (result < 0)
        return result;

    if (!dial_resolves_names())
        return upstream_connect(request->name, request->port, deadline_in(CONNECT_TIMEOUT_MS), err);
    if (addresses.count == 0)
        return error_reason(err, ERR_NOT_FOUND, "no_such_name", "%s has no address", request->name);
    return try_each(request, &addresses, refusal, err);
}

int dial(const struct dial_request *request, struct verdict *refusal, struct error *err)
{
    int64_t start_us = clock_us();
    int fd = reach(request, refusal, err);
    metric_since(&dial_time, start_us, fd >= 0 ? "ok" : fd == ERR_FORBIDDEN ? "denied" : "failed");
    if (fd >= 0 && request->transport == TRANSPORT_TCP) {
        /* An origin that vanishes must not hold one of the sandbox's flows for good. */
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_IDLE_S}, sizeof(int));
    }
    return fd;
}

bool dial_resolves_names(void)
{
    return !settings.gateway_upstream_resolves;
}
