#include "import/unpacker.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "settings/settings.h"

#include <errno.h>
#include <poll.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define POLL_MS 100
#define END_MS 5000

static int launcher_fd = -1;
static pid_t launcher_pid;

int unpacker_start(struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, errno, "make a socket pair");
    launcher_fd = pair[0];
    AUTO_CLOSE int theirs = pair[1];

    AUTO_FREE char *path = fs_beside_program(UNPACK_PROGRAM);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, theirs, UNPACK_SOCKET_FD);
    /* Our environment has the object store's key. */
    int errnum = posix_spawn(&launcher_pid, path, &actions, NULL,
                             (char *[]){path, (char *)settings.user, NULL}, (char *[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    return errnum ? error_errno(err, errnum, "start %s", path) : 0;
}

void unpacker_stop(void)
{
    close_fd(&launcher_fd);
    if (launcher_pid > 0)
        waitpid(launcher_pid, NULL, 0);
    launcher_pid = 0;
}

static int hand_over(const int fds[ORDER_FD_COUNT], struct error *err)
{
    const size_t size = ORDER_FD_COUNT * sizeof(*fds);
    union {
        char space[CMSG_SPACE(ORDER_FD_COUNT * sizeof(int))];
        struct cmsghdr header;
    } control = {0};
    control.header.cmsg_len = CMSG_LEN(size);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), fds, size);
    struct msghdr packet = {.msg_iov = &(struct iovec){"", 1},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof(control)};
    if (TEMP_FAILURE_RETRY(sendmsg(launcher_fd, &packet, MSG_NOSIGNAL)) == 1)
        return 0;
    if (errno != EPIPE && errno != ECONNRESET)
        return error_errno(err, errno, "reach the unpacker");
    log_error(UNPACK_PROGRAM " has died; exiting, to be started again");
    _exit(1);
}

/* It cannot make its failure pass for any other than those that it has. */
static int take_failure(struct report *report, struct error *err)
{
    struct error *theirs = &report->error;
    theirs->message[sizeof(theirs->message) - 1] = '\0';
    int code = theirs->code;
    if (code != ERR_INVALID && code != ERR_TOO_LARGE && code != ERR_UNSUPPORTED &&
        code != ERR_CAPACITY)
        code = ERR_INTERNAL;
    return error_reason(err, code, code == ERR_CAPACITY ? "disk_full" : "", "%s", theirs->message);
}

static int follow(struct task *task, int fd, unpacker_watch *watch, void *arg, struct report *ret,
                  struct error *err)
{
    for (;;) {
        if (task_check(task, err) < 0)
            return err->code;
        if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, POLL_MS) <= 0)
            continue;
        if (recv(fd, ret, sizeof(*ret), 0) != sizeof(*ret))
            return error_set(err, ERR_INVALID,
                             "the unpacker ended early: the image is malformed, or needs too much "
                             "memory");
        if (ret->progress.stage >= STAGE_DONE)
            return ret->error.code ? take_failure(ret, err) : 0;
        if (watch(arg, &ret->progress, err) < 0)
            return err->code;
    }
}

int unpacker_run(struct task *task, const struct order *order, int work_fd, int disk_fd,
                 unpacker_watch *watch, void *arg, struct report *ret, struct error *err)
{
    int pair[2], leash[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, errno, "make a socket pair");
    AUTO_CLOSE int ours = pair[0], theirs = pair[1];
    if (pipe2(leash, O_CLOEXEC) < 0)
        return error_errno(err, errno, "make a pipe");
    AUTO_CLOSE int their_leash = leash[0];
    AUTO_CLOSE int our_leash = leash[1];

    if (send(ours, order, sizeof(*order), MSG_NOSIGNAL) < 0)
        return error_errno(err, errno, "send the unpacker its order");
    const int fds[ORDER_FD_COUNT] = {[ORDER_FD_SOCKET] = theirs,
                                     [ORDER_FD_WORK] = work_fd,
                                     [ORDER_FD_DISK] = disk_fd,
                                     [ORDER_FD_LEASH] = their_leash};
    if (hand_over(fds, err) < 0)
        return err->code;
    close_fd(&theirs);
    int result = follow(task, ours, watch, arg, ret, err);

    /* With the worker gone, closing the files frees their space there and then. */
    close_fd(&our_leash);
    poll(&(struct pollfd){.fd = ours, .events = POLLRDHUP}, 1, END_MS);
    return result;
}
