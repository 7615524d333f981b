#include "rig.h"

#include "fake_system.h"
#include "process.h"
#include "server.h"
#include "watches/kept.h"
#include "watches/tracker.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

static struct {
    void (*body)(void *arg);
    int listen_fd;
    struct sockaddr_un address;
    socklen_t address_length;
} rig;

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int rig_connect(void)
{
    int fd = open_socket();
    if (fd < 0 || connect(fd, (struct sockaddr *)&rig.address, rig.address_length) < 0)
        abort();
    return fd;
}

static void serve(UNUSED void *arg)
{
    struct error err;
    server_run(rig.listen_fd, &err);
}

static int run(void *arg)
{
    process_table_open(RIG_BUDGET_BYTES);
    struct coro *server = coro_start(serve, NULL);
    rig.body(arg);
    coro_stop(server);
    tracker_stop();
    kept_stop();
    process_table_close();
    fake_forget_children();
    return 0;
}

void rig_run(void (*body)(void *arg), void *arg)
{
    signal(SIGPIPE, SIG_IGN);
    rig.body = body;
    rig.address = (struct sockaddr_un){.sun_family = AF_UNIX};
    rig.address_length = sizeof(rig.address);
    /* Given no name, the kernel picks a free one. */
    AUTO_CLOSE int fd = rig.listen_fd = open_socket();
    if (fd < 0 || bind(fd, (struct sockaddr *)&rig.address, sizeof(sa_family_t)) < 0 ||
        getsockname(fd, (struct sockaddr *)&rig.address, &rig.address_length) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        abort();
    loop_run(run, arg);
}
