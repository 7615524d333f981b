/* The system calls that a service may make: memory, threads, files, sockets and time. It cannot
 * start a program, make or enter a namespace, mount, trace, or load anything into the kernel.
 *
 * The rest fail with ENOSYS rather than killing the process, so that a newer C library falls back
 * from a call that this list has not heard of. */
#include "service/confine.h"

#include "base/mem.h"

#include <errno.h>
#include <linux/btrfs.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

static const char allowed_calls[] =
    "brk mmap mprotect mremap munmap madvise msync membarrier "
    "exit exit_group futex rseq set_robust_list sched_yield sched_getaffinity getcpu prctl "
    "sched_getparam sched_getscheduler setpriority "
    "restart_syscall rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack signalfd4 tgkill "
    "wait4 waitid process_mrelease "
    "getpid getppid gettid getuid geteuid getgid getegid getrusage prlimit64 "
    "uname sysinfo getrandom clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday "
    "time timerfd_create timerfd_settime eventfd2 pipe2 pipe "
    "epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 poll ppoll "
    "open openat openat2 close dup dup2 dup3 fcntl flock lseek "
    "read readv pread64 preadv write writev pwrite64 pwritev copy_file_range sendfile splice "
    "stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 getcwd "
    "getdents64 readlink readlinkat mkdir mkdirat rmdir unlink unlinkat linkat symlinkat "
    "rename renameat renameat2 chmod fchmod fchmodat umask utimensat "
    "ftruncate fallocate fadvise64 readahead fsync fdatasync syncfs sync_file_range "
    "socketpair bind listen accept accept4 connect shutdown getsockname getpeername "
    "getsockopt setsockopt sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg"
#ifdef SPACE_SANITIZE
    " clone ptrace getdents"
#endif
    ;

static const int allowed_families[] = {AF_UNIX, AF_INET, AF_INET6};

static const unsigned long allowed_ioctls[] = {FIONREAD, FIONBIO,      TIOCOUTQ,     TCGETS,
                                               FICLONE,  FICLONERANGE, FS_IOC_FIEMAP};

static int add_rules(scmp_filter_ctx filter)
{
    int result = 0;
    AUTO_FREE char *names = xstrdup(allowed_calls);
    for (char *rest = names; rest && result == 0;) {
        int call = seccomp_syscall_resolve_name(strsep(&rest, " "));
        if (call >= 0)
            result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0);
    }
    for (size_t i = 0; i < ARRAY_LEN(allowed_families) && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 1,
                                  SCMP_A0(SCMP_CMP_EQ, allowed_families[i], 0));
    for (size_t i = 0; i < ARRAY_LEN(allowed_ioctls) && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(ioctl), 1,
                                  SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, allowed_ioctls[i]));
    if (result < 0)
        return result;

    /* Threads, but no process and no namespace. clone3 hides its flags, so it stays refused. */
    const scmp_datum_t checked = CLONE_THREAD | CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS |
                                 CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                            SCMP_A0(SCMP_CMP_MASKED_EQ, checked, CLONE_THREAD))
               ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(ioctl), 1,
                                   SCMP_A1(SCMP_CMP_MASKED_EQ, 0xff00, BTRFS_IOCTL_MAGIC << 8));
}

int seccomp_confine(struct error *err)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    if (!filter)
        return error_set(err, ERR_INTERNAL, "make a seccomp filter");
    int result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1)
                     ?: add_rules(filter) ?: seccomp_load(filter);
    seccomp_release(filter);
    return result < 0 ? error_errno(err, -result, "load the seccomp filter") : 0;
}
