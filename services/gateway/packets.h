/* IP packets for a guest, sent through its slot's raw socket as if from the address that it wrote
 * to. One that finds no room is lost, as on any network. Nothing here yields. */
#pragma once

#include <netinet/in.h>

#define UDP_PAYLOAD_MAX_BYTES 65507

/* Those of a datagram that a guest has sent. */
struct ends {
    struct sockaddr_in guest, remote;
};

/* Sends a reply of up to UDP_PAYLOAD_MAX_BYTES. */
void packets_send_udp(int raw_fd, const struct ends *ends, const void *data, size_t length);
/* Sends "port unreachable", which a connected socket reports as ECONNREFUSED. */
void packets_send_refusal(int raw_fd, const struct ends *ends);
