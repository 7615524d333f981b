#include "network.h"

#include "base/fs.h"
#include "base/text.h"
#include "guest/link.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <net/route.h>
#include <netinet/ether.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define DATA_NAME "eth0"
#define CONTROL_NAME "control"
#define INTERFACE_INDEX_MAX 16
/* The kernel doubles it. What sits here counts as read, and is lost with the connection. */
#define SEND_BUFFER_BYTES (128 * 1024)

static struct sockaddr socket_address(in_addr_t ip, uint16_t port)
{
    union {
        struct sockaddr_in in;
        struct sockaddr any;
    } address = {.in = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {ip}}};
    return address.any;
}

/* Returns the interface's index. */
static int find_interface(int fd, const char *mac, struct error *err)
{
    for (int index = 1; index <= INTERFACE_INDEX_MAX; index++) {
        struct ifreq request = {.ifr_ifindex = index};
        if (ioctl(fd, SIOCGIFNAME, &request) == 0 && ioctl(fd, SIOCGIFHWADDR, &request) == 0 &&
            memcmp(request.ifr_hwaddr.sa_data, ether_aton(mac), ETH_ALEN) == 0)
            return index;
    }
    return error_set(err, ERR_NOT_FOUND, "no network interface has the address %s", mac);
}

/* Names an interface, and puts it in a namespace. */
static int place_interface(int index, const char *name, int namespace_fd, struct error *err)
{
    struct {
        struct nlmsghdr header;
        struct ifinfomsg link;
        struct rtattr namespace_attribute;
        int namespace_fd;
        struct rtattr name_attribute;
        char name[IFNAMSIZ];
    } request = {
        .header = {sizeof(request), RTM_SETLINK, NLM_F_REQUEST | NLM_F_ACK, 0, 0},
        .link = {.ifi_index = index},
        .namespace_attribute = {RTA_LENGTH(sizeof(int)), IFLA_NET_NS_FD},
        .namespace_fd = namespace_fd,
        .name_attribute = {RTA_LENGTH(IFNAMSIZ), IFLA_IFNAME},
    };
    text_copy(request.name, sizeof(request.name), name);
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } reply;

    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0 || send(fd, &request, sizeof(request), 0) < 0 ||
        recv(fd, &reply, sizeof(reply), 0) != sizeof(reply))
        return error_errno(err, errno, "set up %s", name);
    if (reply.result.error)
        return error_errno(err, -reply.result.error, "set up %s", name);
    return 0;
}

static int bring_up(int fd, const char *name, struct error *err)
{
    struct ifreq request = {.ifr_flags = IFF_UP | IFF_MULTICAST};
    text_copy(request.ifr_name, sizeof(request.ifr_name), name);
    if (ioctl(fd, SIOCSIFFLAGS, &request) < 0)
        return error_errno(err, errno, "bring up %s", name);
    return 0;
}

static int configure_link(int fd, const char *name, const char *ip, const char *host_ip,
                          const char *host_mac, struct error *err)
{
    /* The links carry no IPv6, and its solicitations would wake an idle guest. */
    AUTO_FREE char *no_ipv6 = xasprintf("/proc/sys/net/ipv6/conf/%s/disable_ipv6", name);
    if (access(no_ipv6, F_OK) == 0 && fs_put(AT_FDCWD, no_ipv6, "1", err) < 0)
        return err->code;

    struct ifreq address = {.ifr_addr = socket_address(inet_addr(ip), 0)};
    text_copy(address.ifr_name, sizeof(address.ifr_name), name);
    struct ifreq mask = address;
    mask.ifr_netmask = socket_address(htonl(~0U << (32 - LINK_PREFIX_LENGTH)), 0);
    if (ioctl(fd, SIOCSIFADDR, &address) < 0 || ioctl(fd, SIOCSIFNETMASK, &mask) < 0)
        return error_errno(err, errno, "give %s its address", name);
    if (bring_up(fd, name, err) < 0)
        return err->code;

    /* The host's MAC never changes, so the first packet after a restore need not ask for it. */
    struct arpreq neighbour = {
        .arp_pa = socket_address(inet_addr(host_ip), 0),
        .arp_ha = {.sa_family = ARPHRD_ETHER},
        .arp_flags = ATF_PERM | ATF_COM,
    };
    memcpy(neighbour.arp_ha.sa_data, ether_aton(host_mac), ETH_ALEN);
    text_copy(neighbour.arp_dev, sizeof(neighbour.arp_dev), name);
    if (ioctl(fd, SIOCSARP, &neighbour) < 0)
        return error_errno(err, errno, "note the host's address on %s", name);
    return 0;
}

static int configure_workload(int fd, struct error *err)
{
    if (bring_up(fd, "lo", err) < 0 ||
        configure_link(fd, DATA_NAME, LINK_DATA_GUEST_IP, LINK_DATA_HOST_IP, LINK_DATA_HOST_MAC,
                       err) < 0)
        return err->code;

    struct rtentry route = {
        .rt_dst = socket_address(INADDR_ANY, 0),
        .rt_genmask = socket_address(INADDR_ANY, 0),
        .rt_gateway = socket_address(inet_addr(LINK_DATA_HOST_IP), 0),
        .rt_flags = RTF_UP | RTF_GATEWAY,
    };
    if (ioctl(fd, SIOCADDRT, &route) < 0)
        return error_errno(err, errno, "add the default route");
    return 0;
}

static int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value));
}

/* Runs in the control namespace. */
static int listen_for_host(struct error *err)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return error_errno(err, errno, "open the control socket");
    if (configure_link(fd, CONTROL_NAME, LINK_CONTROL_GUEST_IP, LINK_CONTROL_HOST_IP,
                       LINK_CONTROL_HOST_MAC, err) < 0)
        return err->code;

    /* A snapshot would keep connections in TIME_WAIT, and the next host may pick their ports. */
    if (fs_put(AT_FDCWD, "/proc/sys/net/ipv4/tcp_max_tw_buckets", "0", err) < 0)
        return err->code;

    /* Connections inherit the options. */
    struct sockaddr address = socket_address(inet_addr(LINK_CONTROL_GUEST_IP), LINK_CONTROL_PORT);
    if (set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) < 0 ||
        set_option(fd, SOL_SOCKET, SO_SNDBUF, SEND_BUFFER_BYTES) < 0 ||
        bind(fd, &address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_errno(err, errno, "listen on the control link");
    return take_fd(&fd);
}

static int open_namespace(void)
{
    return open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
}

int network_start(struct error *err)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    AUTO_CLOSE int workload_fd = open_namespace();
    if (fd < 0 || workload_fd < 0 || unshare(CLONE_NEWNET) < 0)
        return error_errno(err, errno, "make the control namespace");
    AUTO_CLOSE int control_fd = open_namespace();
    if (control_fd < 0 || setns(workload_fd, CLONE_NEWNET) < 0)
        return error_errno(err, errno, "leave the control namespace");

    int control = find_interface(fd, LINK_CONTROL_GUEST_MAC, err);
    if (control < 0 || place_interface(control, CONTROL_NAME, control_fd, err) < 0)
        return err->code;
    int data = find_interface(fd, LINK_DATA_GUEST_MAC, err);
    if (data < 0 || place_interface(data, DATA_NAME, workload_fd, err) < 0 ||
        configure_workload(fd, err) < 0)
        return err->code;

    if (setns(control_fd, CLONE_NEWNET) < 0)
        return error_errno(err, errno, "enter the control namespace");
    AUTO_CLOSE int listen_fd = listen_for_host(err);
    if (listen_fd < 0)
        return listen_fd;
    if (setns(workload_fd, CLONE_NEWNET) < 0)
        return error_errno(err, errno, "leave the control namespace");
    return take_fd(&listen_fd);
}
