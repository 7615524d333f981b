#include "helper/sockets.h"

#include "base/mem.h"
#include "guest/link.h"

#include <arpa/inet.h>
#include <errno.h>

#define BACKLOG 1024

static bool set(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof(value)) == 0;
}

static bool bind_transparent(int fd)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(SOCKETS_PORT),
                                  .sin_addr.s_addr = inet_addr(LINK_DATA_HOST_IP)};
    return set(fd, IPPROTO_IP, IP_TRANSPARENT, 1) &&
           bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0;
}

int sockets_open(enum slot_socket kind, struct error *err)
{
    static const struct {
        int type, protocol;
    } kinds[SLOT_SOCKET_KINDS] = {
        [SLOT_SOCKET_TCP] = {SOCK_STREAM, IPPROTO_TCP},
        [SLOT_SOCKET_UDP] = {SOCK_DGRAM, IPPROTO_UDP},
        [SLOT_SOCKET_RAW] = {SOCK_RAW, IPPROTO_RAW},
    };
    if ((unsigned)kind >= SLOT_SOCKET_KINDS)
        return error_set(err, ERR_INVALID, "unknown kind of socket");

    AUTO_CLOSE int fd =
        socket(AF_INET, kinds[kind].type | SOCK_CLOEXEC | SOCK_NONBLOCK, kinds[kind].protocol);
    bool ready = fd >= 0 && set(fd, SOL_SOCKET, SO_MARK, SOCKETS_MARK);
    if (ready && kind == SLOT_SOCKET_TCP)
        ready =
            set(fd, SOL_SOCKET, SO_REUSEADDR, 1) && bind_transparent(fd) && !listen(fd, BACKLOG);
    if (ready && kind == SLOT_SOCKET_UDP)
        ready = set(fd, IPPROTO_IP, IP_RECVORIGDSTADDR, 1) && bind_transparent(fd);
    return ready ? take_fd(&fd) : error_errno(err, errno, "open a socket");
}
