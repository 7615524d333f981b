/* A spare is a connection that was opened ahead of the call that will use it. That call then needs
 * nothing of the helper, and no handshake with the guest. */
#include "guest/link.h"
#include "loop/io.h"
#include "metrics/metrics.h"
#include "vm.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>

/* A small window doubles what a download costs the guest, and a large one takes megabytes here. */
#define BULK_LINKS_MAX 8

METRIC_COUNTER(opened, "space_agent_connections_total",
               "Calls to agents, by whether their connection was a spare or new.", "kind");

static struct sockaddr_in agent_address(void)
{
    struct sockaddr_in agent = {.sin_family = AF_INET, .sin_port = htons(LINK_CONTROL_PORT)};
    inet_pton(AF_INET, LINK_CONTROL_GUEST_IP, &agent.sin_addr);
    return agent;
}

static int make_socket(struct vm *vm, bool is_bulk, struct error *err)
{
    AUTO_CLOSE int fd = vm->ended ? -1 : vm_slot_socket(vm, err);
    /* Only now is it certain that the slot was still this VM's when the socket was made. */
    if (vm->ended)
        return error_set(err, ERR_UNAVAILABLE, "the VM has ended");
    if (fd < 0)
        return fd;

    /* A reset leaves no TIME_WAIT in the guest for a snapshot to carry along. A small buffer
     * keeps little output in flight, so that a reader that drops finds it still in the agent. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    if (!is_bulk)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){KIB(192)}, sizeof(int));
    return take_fd(&fd);
}

/* The handshake goes on by itself. A failure only costs the next call some time. */
static void add_spare(void *arg)
{
    struct vm *vm = arg;
    struct error ignored;
    struct sockaddr_in agent = agent_address();
    AUTO_CLOSE int fd = make_socket(vm, false, &ignored);
    if (fd < 0 || vm->spares.count == VM_SPARES_MAX)
        return;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(fd, (struct sockaddr *)&agent, sizeof(agent)) == 0 || errno == EINPROGRESS)
        vm->spares.fds[vm->spares.count++] = take_fd(&fd);
}

/* -1 if there is none that is connected and that the guest has left alone. */
static int take_spare(struct vm *vm)
{
    while (vm->spares.count > 0) {
        AUTO_CLOSE int fd = vm->spares.fds[--vm->spares.count];
        struct pollfd look = {.fd = fd, .events = POLLIN | POLLOUT};
        if (poll(&look, 1, 0) == 1 && look.revents == POLLOUT)
            return take_fd(&fd);
    }
    return -1;
}

int vm_link_open(struct vm *vm, struct vm_link *link, int64_t deadline, struct error *err)
{
    size_t bulk_count = 0;
    const struct vm_link *other;
    LIST_FOREACH(other, &vm->links, link)
        bulk_count += other->is_bulk;
    link->is_bulk &= bulk_count < BULK_LINKS_MAX;
    link->vm = vm_hold(vm);
    LIST_INSERT_HEAD(&vm->links, link, link);

    link->fd = link->is_bulk ? -1 : take_spare(vm);
    metric_add(&opened, 1, link->fd < 0 ? "new" : "spare");
    if (link->fd >= 0)
        return 0;

    AUTO_CLOSE int fd = make_socket(vm, link->is_bulk, err);
    if (fd < 0)
        return fd;
    if (link->cut)
        return error_set(err, ERR_UNAVAILABLE, "the VM has paused");
    link->fd = take_fd(&fd);
    struct sockaddr_in agent = agent_address();
    return io_connect_socket(link->fd, (struct sockaddr *)&agent, sizeof(agent), deadline, err);
}

void vm_link_close(struct vm_link *link)
{
    struct vm *vm = take(&link->vm);
    if (!vm)
        return;
    LIST_REMOVE(link, link);
    close_fd(&link->fd);
    if (vm->agent_keeps_spares && !vm->ended && !vm->paused)
        for (size_t i = vm->spares.count + vm->spares.makers.count; i < link->spares_after; i++)
            group_spawn(&vm->spares.makers, add_spare, vm);
    vm_let_go(vm);
}

size_t vm_count_channels(const struct vm *vm)
{
    size_t count = 0;
    const struct vm_link *link;
    LIST_FOREACH(link, &vm->links, link)
        count += link->is_channel;
    return count;
}

static void cut_links(struct vm *vm, bool only_channels)
{
    struct vm_link *link;
    LIST_FOREACH(link, &vm->links, link) {
        if (only_channels && !link->is_channel)
            continue;
        link->cut = true;
        /* Unlike shutdown(), this resets: the agent must not take it for the end of its input. */
        (void)!connect(link->fd, &(struct sockaddr){.sa_family = AF_UNSPEC},
                       sizeof(struct sockaddr));
        shutdown(link->fd, SHUT_RDWR);
    }
}

void vm_cut_channels(struct vm *vm)
{
    cut_links(vm, true);
}

void vm_cut_links(struct vm *vm)
{
    cut_links(vm, false);
    while (vm->spares.count > 0)
        close_fd(&vm->spares.fds[--vm->spares.count]);
}
