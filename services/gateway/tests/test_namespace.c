/* Real slots, with this program in the guest's place at the taps. It works in mount and network
 * namespaces of its own, and every packet is for one of the slot's own addresses. */
#include "helper/namespace.h"
#include "packets.h"

#include "base/fs.h"
#include "base/text.h"
#include "guest/link.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#define SKIPPED 77
#define UID_BASE 1879000000U
#define NUMBER 7
#define PIN "7"
#define PATIENCE_MS 10000

static int home_fd = -1;
static struct error err;

struct tap {
    const char *name, *host_mac, *host_ip, *guest_ip;
    int fd;
};

static struct tap data = {LINK_DATA_TAP, LINK_DATA_HOST_MAC, LINK_DATA_HOST_IP, LINK_DATA_GUEST_IP,
                          -1};
static struct tap control = {LINK_CONTROL_TAP, LINK_CONTROL_HOST_MAC, LINK_CONTROL_HOST_IP,
                             LINK_CONTROL_GUEST_IP, -1};

struct frame {
    struct virtio_net_hdr virtio;
    struct ether_header ether;
    struct iphdr ip;
    union {
        struct tcphdr tcp;
        struct udphdr udp;
        struct icmphdr icmp;
    };
    char rest[2048];
};
_Static_assert(offsetof(struct frame, ip) == sizeof(struct virtio_net_hdr) + ETHER_HDR_LEN,
               "no gap");

static uint16_t checksum(const void *bytes, size_t length, uint32_t sum)
{
    for (const uint8_t *next = bytes; length >= 2; next += 2, length -= 2)
        sum += (uint32_t)next[0] << 8 | next[1];
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return htons((uint16_t)~sum);
}

static struct frame packet(const struct tap *tap, uint8_t protocol)
{
    struct frame frame = {.ether.ether_type = htons(ETHERTYPE_IP)};
    memcpy(frame.ether.ether_dhost, ether_aton(tap->host_mac), ETHER_ADDR_LEN);
    frame.ether.ether_shost[0] = 6;
    frame.ip = (struct iphdr){.version = 4,
                              .ihl = 5,
                              .ttl = 64,
                              .protocol = protocol,
                              .tot_len = htons(sizeof(frame.ip) + sizeof(frame.tcp)),
                              .saddr = inet_addr(tap->guest_ip),
                              .daddr = inet_addr(tap->host_ip)};
    if (protocol == IPPROTO_UDP)
        frame.udp.uh_ulen = htons(sizeof(frame.tcp));
    return frame;
}

static struct frame segment(const struct tap *tap, uint16_t from, uint16_t to, uint8_t flags)
{
    struct frame frame = packet(tap, IPPROTO_TCP);
    frame.tcp.th_sport = htons(from);
    frame.tcp.th_dport = htons(to);
    frame.tcp.th_off = 5;
    frame.tcp.th_flags = flags;
    frame.tcp.th_win = htons(1000);
    return frame;
}

static void transmit(const struct tap *tap, struct frame frame)
{
    frame.ip.check = checksum(&frame.ip, sizeof(frame.ip), 0);
    /* The addresses lie right before the segment, and the rest of the pseudo-header is added. */
    if (frame.ip.protocol == IPPROTO_TCP)
        frame.tcp.th_sum = checksum((char *)&frame + offsetof(struct frame, ip.saddr),
                                    8 + sizeof(frame.tcp), IPPROTO_TCP + sizeof(frame.tcp));
    assert_int_equal(write(tap->fd, &frame, offsetof(struct frame, rest)),
                     offsetof(struct frame, rest));
}

static bool is_ready(int fd, short events, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = events}, 1, timeout_ms) == 1;
}

/* Anything but IPv4, such as ARP or IPv6's chatter, fails the test. */
static struct frame receive(const struct tap *tap)
{
    struct frame frame = {0};
    assert_true(is_ready(tap->fd, POLLIN, PATIENCE_MS));
    assert_true(read(tap->fd, &frame, sizeof(frame)) > 0);
    assert_int_equal(ntohs(frame.ether.ether_type), ETHERTYPE_IP);
    return frame;
}

/* A stray ACK draws a reset on both links. */
static struct frame probe(const struct tap *tap)
{
    return segment(tap, LINK_CONTROL_PORT, 9, TH_ACK);
}

/* Frames are handled in order, so if a probe's answer comes first the frame had none. */
static void assert_dropped(const struct tap *tap, struct frame frame)
{
    transmit(tap, frame);
    transmit(tap, probe(tap));
    struct frame answer = receive(tap);
    assert_int_equal(answer.ip.protocol, IPPROTO_TCP);
    assert_int_equal(ntohs(answer.tcp.th_sport), 9);
    assert_false(is_ready(data.fd, POLLIN, 0) || is_ready(control.fd, POLLIN, 0));
}

static int attach(const struct tap *tap, uid_t uid)
{
    AUTO_CLOSE int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    text_copy(request.ifr_name, sizeof(request.ifr_name), tap->name);
    assert_int_equal(seteuid(uid), 0);
    int result = ioctl(fd, TUNSETIFF, &request) < 0 ? -errno : 0;
    assert_int_equal(seteuid(0), 0);
    return result < 0 ? result : take_fd(&fd);
}

/* The kernel starts to transmit a moment after the carrier has come. */
static void plug_in(struct tap *tap)
{
    tap->fd = attach(tap, UID_BASE + NUMBER);
    assert_true(tap->fd >= 0);
    for (int waited_ms = 0; waited_ms < PATIENCE_MS; waited_ms += 20) {
        transmit(tap, probe(tap));
        if (is_ready(tap->fd, POLLIN, 20))
            break;
    }
    do
        receive(tap);
    while (is_ready(tap->fd, POLLIN, 0));
}

static int enter_slot(UNUSED void **state)
{
    if (namespace_make(NUMBER, UID_BASE, &err) < 0)
        fail_msg("%s", err.message);
    AUTO_CLOSE int slot_fd = open(PIN, O_RDONLY | O_CLOEXEC);
    assert_int_equal(setns(slot_fd, CLONE_NEWNET), 0);
    plug_in(&data);
    plug_in(&control);
    return 0;
}

static int leave_slot(UNUSED void **state)
{
    close_fd(&data.fd);
    close_fd(&control.fd);
    assert_int_equal(setns(home_fd, CLONE_NEWNET), 0);
    return namespace_destroy(NUMBER, &err);
}

static struct sockaddr_in address_of(const char *ip, uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = inet_addr(ip)};
}

static int listen_on_every_address(uint16_t port)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = address_of("0.0.0.0", port);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    assert_int_equal(listen(fd, 1), 0);
    return fd;
}

/* One that the slot has on this link, one on the other, and one that it would have to forward. */
static const char *const targets[] = {LINK_DATA_HOST_IP, LINK_CONTROL_HOST_IP,
                                      LINK_CONTROL_GUEST_IP};

static void tcp_on_the_data_link_is_reset_though_something_listens(UNUSED void **state)
{
    AUTO_CLOSE int listener = listen_on_every_address(80);
    for (size_t i = 0; i < ARRAY_LEN(targets); i++) {
        struct frame syn = segment(&data, 40000, 80, TH_SYN);
        syn.ip.daddr = inet_addr(targets[i]);
        transmit(&data, syn);
        struct frame answer = receive(&data);
        assert_int_equal(answer.ip.saddr, syn.ip.daddr);
        assert_int_equal(answer.tcp.th_flags, TH_RST | TH_ACK);
    }
    assert_false(is_ready(control.fd, POLLIN, 0) || is_ready(listener, POLLIN, 0));
}

static void every_datagram_of_a_burst_is_refused(UNUSED void **state)
{
    for (size_t i = 0; i < 3000; i++) {
        struct frame datagram = packet(&data, IPPROTO_UDP);
        datagram.ip.daddr = inet_addr(targets[i % ARRAY_LEN(targets)]);
        transmit(&data, datagram);
        struct frame answer = receive(&data);
        assert_int_equal(answer.ip.protocol, IPPROTO_ICMP);
        assert_int_equal(answer.icmp.type, ICMP_DEST_UNREACH);
    }
    assert_false(is_ready(control.fd, POLLIN, 0));
}

static int open_socket(enum slot_socket kind)
{
    int fd = namespace_open_socket(NUMBER, kind, &err);
    if (fd < 0)
        fail_msg("%s", err.message);
    return fd;
}

static void the_gateway_gets_connections_for_any_address_while_it_listens(UNUSED void **state)
{
    AUTO_CLOSE int listener = open_socket(SLOT_SOCKET_TCP);
    struct frame syn = segment(&data, 40000, 443, TH_SYN);
    syn.ip.daddr = inet_addr(LINK_CONTROL_GUEST_IP);
    transmit(&data, syn);
    struct frame answer = receive(&data);
    assert_int_equal(answer.tcp.th_flags, TH_SYN | TH_ACK);

    struct frame ack = syn;
    ack.tcp.th_flags = TH_ACK;
    ack.tcp.th_seq = htonl(1);
    ack.tcp.th_ack = htonl(ntohl(answer.tcp.th_seq) + 1);
    transmit(&data, ack);
    assert_true(is_ready(listener, POLLIN, PATIENCE_MS));
    AUTO_CLOSE int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct sockaddr_in wanted = address_of(LINK_CONTROL_GUEST_IP, 443), seen;
    assert_int_equal(getsockname(fd, (struct sockaddr *)&seen, &(socklen_t){sizeof(seen)}), 0);
    assert_memory_equal(&seen, &wanted, sizeof(seen));

    close_fd(&listener);
    syn.tcp.th_sport = htons(40001);
    transmit(&data, syn);
    assert_int_equal(receive(&data).tcp.th_flags, TH_RST | TH_ACK);
    assert_false(is_ready(control.fd, POLLIN, 0));
}

static void the_gateways_sockets_cannot_reach_the_control_link(UNUSED void **state)
{
    AUTO_CLOSE int raw = open_socket(SLOT_SOCKET_RAW);
    struct ends ends = {address_of(LINK_CONTROL_GUEST_IP, 9), address_of(LINK_CONTROL_HOST_IP, 7)};
    packets_send_udp(raw, &ends, "x", 1);
    ends.guest = address_of(LINK_DATA_GUEST_IP, 9);
    packets_send_udp(raw, &ends, "x", 1);
    assert_int_equal(ntohs(receive(&data).udp.uh_sport), 7);
    assert_false(is_ready(control.fd, POLLIN, 0));
    assert_int_equal(namespace_open_socket(NUMBER, SLOT_SOCKET_KINDS, &err), ERR_INVALID);
}

static void forged_sources_get_no_answer(UNUSED void **state)
{
    AUTO_CLOSE int listener = open_socket(SLOT_SOCKET_TCP);
    struct frame forged = segment(&data, LINK_CONTROL_PORT, 80, TH_ACK);
    forged.ip.saddr = inet_addr(LINK_CONTROL_GUEST_IP);
    assert_dropped(&data, forged);
    forged.ip.daddr = inet_addr(LINK_CONTROL_HOST_IP);
    assert_dropped(&data, forged);
    forged = segment(&control, LINK_CONTROL_PORT, 80, TH_ACK);
    forged.ip.saddr = inet_addr(LINK_DATA_GUEST_IP);
    assert_dropped(&control, forged);
}

static void the_control_link_admits_nothing_but_replies(UNUSED void **state)
{
    AUTO_CLOSE int listener = listen_on_every_address(80);
    assert_dropped(&control, segment(&control, LINK_CONTROL_PORT, 80, TH_SYN));
    assert_dropped(&control, segment(&control, LINK_CONTROL_PORT, 80, TH_SYN | TH_PUSH));
    assert_dropped(&control, segment(&control, 40000, 80, TH_SYN));
    assert_dropped(&control, segment(&control, 40000, 80, TH_ACK));

    struct frame datagram = packet(&control, IPPROTO_UDP);
    datagram.udp.uh_sport = htons(LINK_CONTROL_PORT);
    assert_dropped(&control, datagram);
    struct frame astray = segment(&control, LINK_CONTROL_PORT, 80, TH_ACK);
    astray.ip.daddr = inet_addr(LINK_DATA_HOST_IP);
    assert_dropped(&control, astray);
    assert_false(is_ready(listener, POLLIN, 0));
}

static void the_host_connects_without_arp_after_a_change_of_carrier(UNUSED void **state)
{
    close_fd(&control.fd);
    /* The kernel takes up to a second to act on a lost carrier. */
    usleep(1200 * 1000);
    plug_in(&control);

    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_in guest = address_of(LINK_CONTROL_GUEST_IP, LINK_CONTROL_PORT);
    assert_int_equal(connect(fd, (struct sockaddr *)&guest, sizeof(guest)), -1);
    struct frame syn = receive(&control);
    assert_memory_equal(syn.ether.ether_dhost, ether_aton(LINK_CONTROL_GUEST_MAC), ETHER_ADDR_LEN);
    assert_memory_equal(syn.ether.ether_shost, ether_aton(LINK_CONTROL_HOST_MAC), ETHER_ADDR_LEN);

    struct frame reply =
        segment(&control, LINK_CONTROL_PORT, ntohs(syn.tcp.th_sport), TH_SYN | TH_ACK);
    reply.tcp.th_ack = htonl(ntohl(syn.tcp.th_seq) + 1);
    transmit(&control, reply);
    assert_true(is_ready(fd, POLLOUT, PATIENCE_MS));
    assert_int_equal(write(fd, "x", 1), 1);
}

/* Whether the data link answers a request for `target`. */
static bool answers_arp(const char *sender, const char *target)
{
    struct {
        struct virtio_net_hdr virtio;
        struct ether_header ether;
        struct ether_arp arp;
    } request = {
        .ether = packet(&data, 0).ether,
        .arp.ea_hdr = {htons(ARPHRD_ETHER), htons(ETHERTYPE_IP), ETHER_ADDR_LEN, 4,
                       htons(ARPOP_REQUEST)},
    };
    request.ether.ether_type = htons(ETHERTYPE_ARP);
    inet_pton(AF_INET, sender, request.arp.arp_spa);
    inet_pton(AF_INET, target, request.arp.arp_tpa);
    assert_int_equal(write(data.fd, &request, sizeof(request)), sizeof(request));
    transmit(&data, probe(&data));

    struct frame first = {0};
    assert_true(is_ready(data.fd, POLLIN, PATIENCE_MS));
    assert_true(read(data.fd, &first, sizeof(first)) > 0);
    if (ntohs(first.ether.ether_type) != ETHERTYPE_ARP)
        return false;
    receive(&data);
    return true;
}

static void arp_is_answered_only_within_the_link(UNUSED void **state)
{
    assert_true(answers_arp(LINK_DATA_GUEST_IP, LINK_DATA_HOST_IP));
    assert_false(answers_arp(LINK_DATA_GUEST_IP, LINK_CONTROL_HOST_IP));
    assert_false(answers_arp(LINK_CONTROL_GUEST_IP, LINK_DATA_HOST_IP));
}

static void taps_belong_to_their_slots_user(UNUSED void **state)
{
    close_fd(&data.fd);
    assert_int_equal(attach(&data, UID_BASE + NUMBER + 1), -EPERM);
}

static ino_t inode_of(const char *path)
{
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status.st_ino;
}

static void making_replaces_and_destroying_can_be_repeated(UNUSED void **state)
{
    ino_t home = inode_of("/proc/thread-self/ns/net");
    assert_int_equal(mknod(PIN, S_IFREG, 0), 0);
    assert_int_equal(namespace_make(NUMBER, UID_BASE, &err), 0);
    AUTO_CLOSE int keeps_its_inode = open(PIN, O_RDONLY | O_CLOEXEC);
    assert_true(keeps_its_inode >= 0);
    ino_t first = inode_of(PIN);
    assert_int_equal(namespace_make(NUMBER, UID_BASE, &err), 0);
    assert_int_not_equal(inode_of(PIN), first);
    assert_int_equal(inode_of("/proc/thread-self/ns/net"), home);
    assert_int_equal(if_nametoindex(LINK_DATA_TAP), 0);

    assert_int_equal(namespace_destroy(NUMBER, &err), 0);
    assert_int_equal(namespace_destroy(NUMBER, &err), 0);
    assert_int_equal(access(PIN, F_OK), -1);
}

static void a_failure_leaves_no_pin(UNUSED void **state)
{
    /* (uid_t)-1 can own nothing. */
    assert_true(namespace_make(NUMBER, (uid_t)-1 - NUMBER, &err) < 0);
    assert_int_equal(access(PIN, F_OK), -1);
}

static void bad_numbers_and_open_directories_are_refused(UNUSED void **state)
{
    assert_int_equal(namespace_make(SLOT_COUNT_MAX, UID_BASE, &err), ERR_INVALID);
    assert_int_equal(namespace_destroy(UINT32_MAX, &err), ERR_INVALID);
    assert_int_equal(chmod(".", 0775), 0);
    assert_int_equal(namespace_enter_dir(".", &err), ERR_INVALID);
    assert_int_equal(chmod(".", 0755), 0);
}

int main(void)
{
    if (unshare(CLONE_NEWNS | CLONE_NEWNET) < 0) {
        puts("SKIPPED: making network namespaces needs root");
        return SKIPPED;
    }
    home_fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("slots", "/tmp", "tmpfs", 0, "mode=0755") < 0 ||
        namespace_enter_dir("/tmp", &err) < 0) {
        perror("make a private directory for pins");
        return 1;
    }

#define IN_SLOT(test) cmocka_unit_test_setup_teardown(test, enter_slot, leave_slot)
    const struct CMUnitTest tests[] = {
        IN_SLOT(tcp_on_the_data_link_is_reset_though_something_listens),
        IN_SLOT(every_datagram_of_a_burst_is_refused),
        IN_SLOT(the_gateway_gets_connections_for_any_address_while_it_listens),
        IN_SLOT(the_gateways_sockets_cannot_reach_the_control_link),
        IN_SLOT(forged_sources_get_no_answer),
        IN_SLOT(the_control_link_admits_nothing_but_replies),
        IN_SLOT(the_host_connects_without_arp_after_a_change_of_carrier),
        IN_SLOT(arp_is_answered_only_within_the_link),
        IN_SLOT(taps_belong_to_their_slots_user),
        cmocka_unit_test(making_replaces_and_destroying_can_be_repeated),
        cmocka_unit_test(a_failure_leaves_no_pin),
        cmocka_unit_test(bad_numbers_and_open_directories_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
