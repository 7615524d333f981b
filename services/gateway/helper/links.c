#include "helper/links.h"

#include "helper/netlink.h"

#include "base/mem.h"
#include "base/text.h"
#include "guest/link.h"

#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fib_rules.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <sys/ioctl.h>

#define DIVERT_TABLE 100

struct link {
    const char *name, *host_ip, *host_mac, *guest_ip, *guest_mac;
};

static const struct link links[] = {
    {LINK_DATA_TAP, LINK_DATA_HOST_IP, LINK_DATA_HOST_MAC, LINK_DATA_GUEST_IP, LINK_DATA_GUEST_MAC},
    {LINK_CONTROL_TAP, LINK_CONTROL_HOST_IP, LINK_CONTROL_HOST_MAC, LINK_CONTROL_GUEST_IP,
     LINK_CONTROL_GUEST_MAC},
};

/* Returns the device's index. */
static int create_tap(const char *name, uid_t owner, struct error *err)
{
    AUTO_CLOSE int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, errno, "open /dev/net/tun");

    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    text_copy(request.ifr_name, sizeof(request.ifr_name), name);
    if (ioctl(fd, TUNSETIFF, &request) < 0 || ioctl(fd, TUNSETOWNER, (unsigned long)owner) < 0 ||
        ioctl(fd, TUNSETPERSIST, 1UL) < 0)
        return error_errno(err, errno, "create %s", name);

    unsigned index = if_nametoindex(name);
    return index > 0 ? (int)index : error_errno(err, errno, "find %s", name);
}

/* Starts a message, and returns its zeroed family header. */
static void *add_request(struct netlink_batch *batch, uint16_t type, uint16_t flags, size_t size)
{
    struct nlmsghdr *message = mnl_nlmsg_put_header(netlink_next(batch));
    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    return mnl_nlmsg_put_extra_header(message, size);
}

static void put_mac(struct netlink_batch *batch, uint16_t attribute, const char *text)
{
    struct ether_addr storage;
    const struct ether_addr *mac = ether_aton_r(text, &storage);
    assert(mac);
    mnl_attr_put(batch->last, attribute, sizeof(*mac), mac);
}

static void configure(struct netlink_batch *batch, const struct link *link, int index)
{
    struct ifinfomsg *device = add_request(batch, RTM_NEWLINK, 0, sizeof(*device));
    device->ifi_index = index;
    device->ifi_flags = device->ifi_change = IFF_UP;
    put_mac(batch, IFLA_ADDRESS, link->host_mac);

    struct ifaddrmsg *address = add_request(batch, RTM_NEWADDR, NLM_F_CREATE, sizeof(*address));
    address->ifa_family = AF_INET;
    address->ifa_prefixlen = LINK_PREFIX_LENGTH;
    address->ifa_index = (uint32_t)index;
    mnl_attr_put_u32(batch->last, IFA_LOCAL, inet_addr(link->host_ip));
    mnl_attr_put_u32(batch->last, IFA_ADDRESS, inet_addr(link->host_ip));

    /* The first connection to a restored guest needs no ARP. A loss of carrier keeps permanent
     * entries, but a change of MAC flushes them, so this comes last. */
    struct ndmsg *neighbour = add_request(batch, RTM_NEWNEIGH, NLM_F_CREATE, sizeof(*neighbour));
    neighbour->ndm_family = AF_INET;
    neighbour->ndm_ifindex = index;
    neighbour->ndm_state = NUD_PERMANENT;
    mnl_attr_put_u32(batch->last, NDA_DST, inet_addr(link->guest_ip));
    put_mac(batch, NDA_LLADDR, link->guest_mac);
}

int links_create(uid_t owner, struct error *err)
{
    struct netlink_batch batch = {0};
    for (size_t i = 0; i < ARRAY_LEN(links); i++) {
        int index = create_tap(links[i].name, owner, err);
        if (index < 0)
            return index;
        configure(&batch, &links[i], index);
    }
    if (netlink_send(&batch, NETLINK_ROUTE, err) < 0)
        return error_wrap(err, "configure the taps");
    return 0;
}

int links_divert(struct error *err)
{
    struct netlink_batch batch = {0};
    struct rtmsg *route =
        add_request(&batch, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, sizeof(*route));
    *route = (struct rtmsg){.rtm_family = AF_INET,
                            .rtm_table = DIVERT_TABLE,
                            .rtm_protocol = RTPROT_STATIC,
                            .rtm_scope = RT_SCOPE_HOST,
                            .rtm_type = RTN_LOCAL};
    mnl_attr_put_u32(batch.last, RTA_OIF, if_nametoindex(LINK_DATA_TAP));

    struct fib_rule_hdr *rule = add_request(&batch, RTM_NEWRULE, NLM_F_CREATE, sizeof(*rule));
    *rule =
        (struct fib_rule_hdr){.family = AF_INET, .table = DIVERT_TABLE, .action = FR_ACT_TO_TBL};
    mnl_attr_put_strz(batch.last, FRA_IIFNAME, LINK_DATA_TAP);

    if (netlink_send(&batch, NETLINK_ROUTE, err) < 0)
        return error_wrap(err, "route the guest's packets (the kernel needs policy routing)");
    return 0;
}
