#include "privsep/wire.h"

#include "base/fs.h"
#include "base/log.h"
#include "loop/loop.h"

#include <assert.h>
#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOCK_TIMEOUT_MS 30000

struct lane {
    int fd;
    pid_t pid;
    bool busy;
};

struct privsep {
    struct waitq lane_freed;
    size_t count;
    struct lane lanes[];
};

/* Blocks unless the socket is readable. Returns the payload's size. */
static ssize_t receive_reply(int socket_fd, struct wire_reply *reply, int *ret_fd)
{
    struct iovec part = {reply, sizeof(*reply)};
    union wire_descriptor descriptor = {0};
    struct msghdr packet = {.msg_iov = &part,
                            .msg_iovlen = 1,
                            .msg_control = &descriptor,
                            .msg_controllen = sizeof(descriptor)};
    ssize_t length = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &packet, MSG_CMSG_CLOEXEC));
    if (length < (ssize_t)offsetof(struct wire_reply, payload))
        return -1;
    if (CMSG_FIRSTHDR(&packet))
        memcpy(ret_fd, CMSG_DATA(&descriptor.header), sizeof(int));
    if (packet.msg_flags & MSG_CTRUNC)
        error_fill(&reply->error, ERR_CAPACITY, "", "too many open files");
    return length - (ssize_t)offsetof(struct wire_reply, payload);
}

static int start_lane(char *path, int lock_fd, struct lane *lane, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, errno, "make a socket pair");
    lane->fd = pair[0];

    /* Moved clear of the numbers that they are to get, so that neither overwrites the other. */
    AUTO_CLOSE int their_socket = fcntl(pair[1], F_DUPFD_CLOEXEC, HELPER_LOCK_FD + 1);
    AUTO_CLOSE int their_lock = fcntl(lock_fd, F_DUPFD_CLOEXEC, HELPER_LOCK_FD + 1);
    close(pair[1]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, their_socket, HELPER_SOCKET_FD);
    posix_spawn_file_actions_adddup2(&actions, their_lock, HELPER_LOCK_FD);
    int errnum = posix_spawn(&lane->pid, path, &actions, NULL, (char *[]){path, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (errnum != 0)
        return error_errno(err, errnum, "start %s", path);
    close_fd(&their_socket);

    struct wire_reply started;
    AUTO_CLOSE int unexpected = -1;
    if (receive_reply(lane->fd, &started, &unexpected) < 0)
        return error_set(err, ERR_INTERNAL, "%s ended as it started", path);
    *err = started.error;
    return started.error.code;
}

int privsep_start(const char *program, size_t lanes, const char *lock_path, struct privsep **ret,
                  struct error *err)
{
    if (geteuid() != 0)
        return error_set(err, ERR_FORBIDDEN, "must be started as root, to start %s", program);
    AUTO_CLOSE int lock_fd = fs_lock(AT_FDCWD, lock_path, LOCK_TIMEOUT_MS, err);
    if (lock_fd < 0)
        return lock_fd;

    AUTO_FREE char *path = fs_beside_program(program);
    struct privsep *privsep = xcalloc(1, sizeof(*privsep) + lanes * sizeof(struct lane));
    while (privsep->count < lanes) {
        struct lane *lane = &privsep->lanes[privsep->count++];
        lane->fd = -1;
        int result = start_lane(path, lock_fd, lane, err);
        if (result < 0) {
            privsep_stop(privsep);
            return result;
        }
    }
    *ret = privsep;
    return 0;
}

void privsep_stop(struct privsep *privsep)
{
    if (!privsep)
        return;
    for (struct lane *lane = privsep->lanes; lane < privsep->lanes + privsep->count; lane++) {
        close_fd(&lane->fd);
        if (lane->pid > 0)
            waitpid(lane->pid, NULL, 0);
    }
    free(privsep);
}

static struct lane *acquire_lane(struct privsep *privsep)
{
    for (;;) {
        for (struct lane *lane = privsep->lanes; lane < privsep->lanes + privsep->count; lane++) {
            if (!lane->busy) {
                lane->busy = true;
                return lane;
            }
        }
        waitq_wait(&privsep->lane_freed, NO_DEADLINE);
    }
}

int privsep_call(struct privsep *privsep, uint32_t type, struct privsep_message *message,
                 struct error *err)
{
    assert(message->request_size <= PRIVSEP_PAYLOAD_MAX_BYTES);
    struct wire_request request = {.type = type};
    if (message->request_size > 0)
        memcpy(request.payload, message->request, message->request_size);

    bool shielded = coro_shield(true);
    struct lane *lane = acquire_lane(privsep);
    send(lane->fd, &request, offsetof(struct wire_request, payload) + message->request_size,
         MSG_NOSIGNAL);
    coro_wait_fd(lane->fd, WAIT_READ, NO_DEADLINE);
    coro_shield(shielded);

    struct wire_reply reply;
    message->fd = -1;
    ssize_t size = receive_reply(lane->fd, &reply, &message->fd);
    if (size < 0) {
        log_error("the privileged helper has died; exiting, to be started again");
        _exit(1);
    }
    lane->busy = false;
    waitq_wake_one(&privsep->lane_freed);

    if (reply.error.code < 0) {
        *err = reply.error;
        return err->code;
    }
    assert((size_t)size == message->reply_size);
    if (size > 0)
        memcpy(message->reply, reply.payload, size);
    return 0;
}
