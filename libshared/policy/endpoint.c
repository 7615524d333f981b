#include "policy/endpoint.h"

#include "base/mem.h"

#include <errno.h>
#include <string.h>

struct endpoint endpoint_of(const struct ip *ip, uint16_t port)
{
    struct endpoint endpoint = {0};
    if (ip_is_v4(ip)) {
        endpoint.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&endpoint.v4.sin_addr, ip->bytes + 12, 4);
        endpoint.length = sizeof(endpoint.v4);
    } else {
        endpoint.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        memcpy(&endpoint.v6.sin6_addr, ip->bytes, 16);
        endpoint.length = sizeof(endpoint.v6);
    }
    return endpoint;
}

/* Asks the kernel each time, since addresses come and go. No packet is sent. In doubt, it is.
 *
 * Only a local address can be bound, unless ip_nonlocal_bind is set. Even then, IPv4 connects only
 * from a local one, and IPv6 picks the destination as the source only if that is local. */
static bool is_local(const struct ip *ip)
{
    struct endpoint source = endpoint_of(ip, 0), target = endpoint_of(ip, 9);
    AUTO_CLOSE int fd = socket(source.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno != EAFNOSUPPORT;
    if (bind(fd, &source.any, source.length) < 0)
        return errno != EADDRNOTAVAIL;
    if (ip_is_v4(ip))
        return connect(fd, &target.any, target.length) == 0 ||
               (errno != ENETUNREACH && errno != EINVAL);

    AUTO_CLOSE int unbound = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (connect(unbound, &target.any, target.length) < 0)
        return errno != ENETUNREACH;
    return getsockname(unbound, &source.any, &source.length) < 0 ||
           memcmp(&source.v6.sin6_addr, ip->bytes, 16) == 0;
}

/* A NAT64 or 6to4 router would bring a connection to the IPv4 address inside. */
bool ip_is_the_nodes_own(const struct ip *ip)
{
    struct ip inner = ip_unwrap(ip);
    return is_local(ip) || (!ip_is_v4(ip) && ip_is_v4(&inner) && is_local(&inner));
}
