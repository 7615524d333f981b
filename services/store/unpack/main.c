/* spaceport-unpack: where the bytes of images are parsed (image/order.h).
 *
 * The first process gives up root, and then only forks. For each image there is a warden, which
 * holds the leash, and a worker. The worker has the work file, the disk and its socket, and can get
 * nothing more: it cannot open, connect, signal or start anything. */
#include "unpack/unpack.h"

#include "base/clock.h"
#include "base/text.h"
#include "crypto/sha256.h"
#include "service/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define REPORT_MS 200
#define NICENESS 5
#define MEMORY_BYTES MIB(1024)
#define ENTRY_MEMORY_BYTES 512

static const char allowed_calls[] =
    "brk mmap mprotect mremap munmap madvise futex exit exit_group rt_sigprocmask rt_sigreturn "
    "sigaltstack getpid gettid clock_gettime gettimeofday time "
    "read write pread64 pwrite64 lseek ftruncate fsync close";

static int socket_fd;

static int confine(const struct order *order, uint64_t input_bytes, struct error *err)
{
    /* An archive and its layers may each be as large as the limit; a disk has its tables too. */
    rlim_t file_bytes =
        input_bytes + 3 * order->max_bytes + order->max_entries * KIB(16) + MIB(1024);
    if (setrlimit(RLIMIT_FSIZE, &(struct rlimit){file_bytes, file_bytes}) < 0 ||
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0)
        return error_errno(err, errno, "limit the unpacker");
#ifndef SPACE_SANITIZE
    rlim_t memory_bytes = MEMORY_BYTES + order->max_entries * ENTRY_MEMORY_BYTES;
    if (setrlimit(RLIMIT_AS, &(struct rlimit){memory_bytes, memory_bytes}) < 0)
        return error_errno(err, errno, "limit the unpacker");
    close(STDERR_FILENO);
#endif
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    setpriority(PRIO_PROCESS, 0, NICENESS);

    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    if (!filter)
        return error_set(err, ERR_INTERNAL, "make a seccomp filter");
    int result = 0;
    AUTO_FREE char *names = xstrdup(allowed_calls);
    for (char *rest = names; rest && result == 0;)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW,
                                  seccomp_syscall_resolve_name(strsep(&rest, " ")), 0);
    /* For libext2fs. F_SETOWN would be a way to send signals. */
    static const int commands[] = {F_DUPFD_CLOEXEC, F_GETFD, F_GETFL};
    for (size_t i = 0; i < ARRAY_LEN(commands) && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1,
                                  SCMP_A1(SCMP_CMP_EQ, (scmp_datum_t)commands[i], 0));
    result = result ?: seccomp_load(filter);
    seccomp_release(filter);
    return result < 0 ? error_errno(err, -result, "load the seccomp filter") : 0;
}

static void send_report(const struct report *report)
{
    if (write(socket_fd, report, sizeof(*report)) != sizeof(*report))
        _exit(1);
}

static void on_progress(const struct work *work)
{
    static struct report last;
    static int64_t next_ms;
    if (clock_ms() < next_ms && work->progress.stage == last.progress.stage)
        return;
    next_ms = deadline_in(REPORT_MS);
    last.progress = work->progress;
    send_report(&last);
}

static void run_worker(const int fds[ORDER_FD_COUNT])
{
    static struct order order;
    static struct report report = {.progress.stage = STAGE_DONE};
    socket_fd = fds[ORDER_FD_SOCKET];
    close(fds[ORDER_FD_LEASH]);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    off_t size_bytes = lseek(fds[ORDER_FD_WORK], 0, SEEK_END);
    if (size_bytes < 0 || read(socket_fd, &order, sizeof(order)) != sizeof(order))
        _exit(1);

    struct work work = {.fd = fds[ORDER_FD_WORK],
                        .size_bytes = (uint64_t)size_bytes,
                        .order = &order,
                        .on_progress = on_progress};
    struct error err;
    if (confine(&order, work.size_bytes, &err) < 0 ||
        unpack_run(&work, fds[ORDER_FD_DISK], &report, &err) < 0)
        report.error = err;
    send_report(&report);
    _exit(0);
}

static void run_warden(const int fds[ORDER_FD_COUNT])
{
    close(UNPACK_SOCKET_FD);
    signal(SIGCHLD, SIG_DFL);
    pid_t worker = fork();
    if (worker == 0)
        run_worker(fds);
    for (int i = 0; i < ORDER_FD_COUNT; i++)
        if (i != ORDER_FD_LEASH)
            close(fds[i]);
    char byte;
    if (worker > 0 && TEMP_FAILURE_RETRY(read(fds[ORDER_FD_LEASH], &byte, 1)) <= 0) {
        kill(worker, SIGKILL);
        waitpid(worker, NULL, 0);
    }
    _exit(0);
}

/* Returns false once the store has gone. */
static bool serve_one(void)
{
    int fds[ORDER_FD_COUNT];
    char byte;
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(fds))];
    } control = {0};
    struct msghdr packet = {.msg_iov = &(struct iovec){&byte, 1},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof(control)};
    if (TEMP_FAILURE_RETRY(recvmsg(UNPACK_SOCKET_FD, &packet, MSG_CMSG_CLOEXEC)) <= 0 ||
        control.header.cmsg_len != CMSG_LEN(sizeof(fds)))
        return false;
    memcpy(fds, CMSG_DATA(&control.header), sizeof(fds));
    if (fork() == 0)
        run_warden(fds);
    for (int i = 0; i < ORDER_FD_COUNT; i++)
        close(fds[i]);
    return true;
}

int main(int argc, char **argv)
{
    struct stat socket_file;
    if (argc != 2 || fstat(UNPACK_SOCKET_FD, &socket_file) < 0 || !S_ISSOCK(socket_file.st_mode)) {
        fputs(UNPACK_PROGRAM " is started by spaceport-store\n", stderr);
        return 2;
    }
    close_range(UNPACK_SOCKET_FD + 1, ~0U, 0);
    struct identity identity;
    struct error err;
    if (geteuid() == 0 &&
        (identity_parse(argv[1], &identity, &err) < 0 || identity_assume(&identity, &err) < 0)) {
        fprintf(stderr, UNPACK_PROGRAM ": %s\n", err.message);
        return 1;
    }

    /* These would open files at their first use. */
    char digest[DIGEST_SIZE];
    sha256_hex("", 0, digest);
    json_object_seed(0);

    signal(SIGCHLD, SIG_IGN);
    while (serve_one())
        continue;
    /* With SIGCHLD ignored, this returns when the last warden has ended. */
    wait(NULL);
    _exit(0);
}
