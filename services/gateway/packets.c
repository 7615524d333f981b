#include "packets.h"

#include "base/mem.h"

#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

/* What a packet of 1500 bytes holds. */
#define FRAGMENT_BYTES 1480

static struct iphdr ip_header(const struct sockaddr_in *from, const struct sockaddr_in *to,
                              uint8_t protocol)
{
    return (struct iphdr){.version = 4,
                          .ihl = sizeof(struct iphdr) / 4,
                          .ttl = IPDEFTTL,
                          .protocol = protocol,
                          .saddr = from->sin_addr.s_addr,
                          .daddr = to->sin_addr.s_addr};
}

/* The kernel fills in the IP header's length and checksum. */
static void transmit(int raw_fd, const struct ends *ends, struct iovec *parts, size_t count)
{
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_addr = ends->guest.sin_addr};
    sendmsg(raw_fd,
            &(struct msghdr){
                .msg_name = &to, .msg_namelen = sizeof(to), .msg_iov = parts, .msg_iovlen = count},
            0);
}

/* A tap damages nothing, so the datagram goes without its optional checksum. */
void packets_send_udp(int raw_fd, const struct ends *ends, const void *data, size_t length)
{
    /* The kernel would replace an id of 0, differently in each fragment. */
    static uint16_t last_id;
    last_id = last_id % UINT16_MAX + 1;

    struct iphdr ip = ip_header(&ends->remote, &ends->guest, IPPROTO_UDP);
    ip.id = htons(last_id);
    struct udphdr udp = {.uh_sport = ends->remote.sin_port,
                         .uh_dport = ends->guest.sin_port,
                         .uh_ulen = htons((uint16_t)(sizeof(udp) + length))};
    const char *next = data;
    for (size_t offset = 0; offset == 0 || length > 0; offset += FRAGMENT_BYTES) {
        size_t header_bytes = offset == 0 ? sizeof(udp) : 0;
        size_t part = MIN(length, FRAGMENT_BYTES - header_bytes);
        length -= part;
        ip.frag_off = htons((uint16_t)(offset / 8 | (length > 0 ? IP_MF : 0)));
        struct iovec parts[] = {{&ip, sizeof(ip)}, {&udp, header_bytes}, {(void *)next, part}};
        transmit(raw_fd, ends, parts, ARRAY_LEN(parts));
        next += part;
    }
}

static uint16_t checksum(const void *data, size_t length)
{
    uint32_t sum = 0;
    for (const uint8_t *next = data; length >= 2; next += 2, length -= 2)
        sum += (uint32_t)next[0] << 8 | next[1];
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return htons((uint16_t)~sum);
}

void packets_send_refusal(int raw_fd, const struct ends *ends)
{
    struct iphdr ip = ip_header(&ends->remote, &ends->guest, IPPROTO_ICMP);
    struct {
        struct icmphdr icmp;
        struct iphdr ip;
        struct udphdr udp;
    } message = {
        .icmp = {.type = ICMP_DEST_UNREACH, .code = ICMP_PORT_UNREACH},
        .ip = ip_header(&ends->guest, &ends->remote, IPPROTO_UDP),
        .udp = {.uh_sport = ends->guest.sin_port,
                .uh_dport = ends->remote.sin_port,
                .uh_ulen = htons(sizeof(struct udphdr))},
    };
    message.ip.tot_len = htons(sizeof(message.ip) + sizeof(message.udp));
    message.ip.check = checksum(&message.ip, sizeof(message.ip));
    message.icmp.checksum = checksum(&message, sizeof(message));
    struct iovec parts[] = {{&ip, sizeof(ip)}, {&message, sizeof(message)}};
    transmit(raw_fd, ends, parts, ARRAY_LEN(parts));
}
