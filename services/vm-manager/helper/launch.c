#include "helper/launch.h"

#include "base/fs.h"
#include "base/text.h"
#include "helper/cgroup.h"
#include "helper/jail.h"
#include "helper/slot.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* For the threads that do the guest's I/O. */
#define OVERHEAD_CPU_PERCENT 25
#define OVERHEAD_TASKS 128

struct order {
    const struct launcher *launcher;
    const struct helper_launch *launch;
};

static int become_vmm(const void *arg, struct error *err)
{
    const struct order *order = arg;
    const struct helper_launch *launch = order->launch;
    /* Open for reading too, so that writing goes on while vm-manager is away. */
    AUTO_CLOSE int console_fd = jail_open_console(&launch->vm, O_RDWR, err);
    if (console_fd < 0)
        return console_fd;
    AUTO_CLOSE int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (null_fd < 0 || dup2(null_fd, STDIN_FILENO) < 0 || dup2(console_fd, STDOUT_FILENO) < 0 ||
        dup2(console_fd, STDERR_FILENO) < 0 || setsid() < 0)
        return error_errno(err, errno, "detach the VMM");

    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    /* When the host runs out of memory, one VM should go before the services do. */
    return fs_put(AT_FDCWD, "/proc/self/oom_score_adj", "500", err)
               ?: slot_enter(launch->vm.slot, err) ?: order->launcher->exec(launch, err);
}

int launch_vmm(const struct launcher *launcher, const struct helper_launch *launch,
               struct error *err)
{
    /* Page tables take a 512th of what they map, on the host and again for KVM. */
    uint64_t memory_mib = launch->memory_mib + launch->memory_mib / 128 + launcher->overhead_mib;
    struct cgroup_limits limits = {.cpu_percent = 100ULL * launch->vcpus + OVERHEAD_CPU_PERCENT,
                                   .memory_bytes = MIB(memory_mib),
                                   .tasks = launch->vcpus + OVERHEAD_TASKS};
    return cgroup_create(launch->vm.id, &limits, err)
               ?: cgroup_spawn(launch->vm.id, CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS,
                               become_vmm, &(struct order){launcher, launch}, err);
}

int launch_find_program(const char *setting_name, const char *setting, const char *program,
                        char **ret, struct error *err)
{
    if (setting[0] && access(setting, X_OK) < 0)
        return error_errno(err, errno, "%s=%s", setting_name, setting);
    char *path = setting[0] ? xstrdup(setting) : fs_find_program(program);
    if (!path)
        return error_set(err, ERR_NOT_FOUND, "%s is not on the PATH; install it or set %s", program,
                         setting_name);
    *ret = path;
    return 0;
}

int launch_read_version(const char *program, struct helper_version *ret, struct error *err)
{
    int output[2];
    if (pipe2(output, O_CLOEXEC) < 0)
        return error_errno(err, errno, "make a pipe");
    AUTO_CLOSE int output_fd = output[0];

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
    pid_t pid;
    int errnum = posix_spawn(&pid, program, &actions, NULL,
                             (char *[]){(char *)program, "--version", NULL}, (char *[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    close(output[1]);
    if (errnum != 0)
        return error_errno(err, errnum, "run %s", program);

    char text[sizeof(ret->text)] = "";
    size_t length = 0;
    for (ssize_t got; (got = read(output_fd, text + length, sizeof(text) - 1 - length)) > 0;)
        length += got;
    close_fd(&output_fd);
    waitpid(pid, NULL, 0);
    text[strcspn(text, "\n")] = '\0';
    if (!text[0])
        return error_set(err, ERR_INVALID, "%s --version printed nothing", program);
    text_sanitize(text);
    text_copy(ret->text, sizeof(ret->text), text);
    return 0;
}

int launch_exec(const char *const *argv, struct error *err)
{
    execve(argv[0], (char *const *)argv, (char *[]){NULL});
    return error_errno(err, errno, "run %s", argv[0]);
}
