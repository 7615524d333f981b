/* The agent: /init in the guest's initramfs, and PID 1 for as long as the guest lives.
 *
 * One thread runs its loop, and calls on files have their own. The kernel shields PID 1 from the
 * OOM killer and from every signal that it has no handler for, SIGPIPE included. Nothing here is a
 * security boundary: root in the guest can do all that the agent can, and the host trusts neither.
 */
#include "boot.h"
#include "cgroup.h"
#include "identity.h"
#include "modules.h"
#include "network.h"
#include "process.h"
#include "server.h"

#include "base/log.h"
#include "base/text.h"
#include "files/files.h"
#include "loop/loop.h"

#include <stdio.h>
#include <sys/reboot.h>
#include <sys/sysinfo.h>
#include <termios.h>
#include <unistd.h>

static int run(void *arg)
{
    struct error *err = arg;
    if (boot_system(err) < 0 || identity_init(err) < 0)
        return err->code;

    struct sysinfo memory;
    sysinfo(&memory);
    size_t budget_bytes = process_budget_for(memory.totalram * memory.mem_unit);
    uint64_t free_bytes = memory.freeram * memory.mem_unit;
    if (free_bytes < 2 * budget_bytes)
        return error_set(err, ERR_CAPACITY, "the guest has too little memory to run commands");
    /* A workload that runs out of memory then leaves the agent enough to say so. */
    uint64_t workload_bytes = free_bytes - budget_bytes;
    /* No kill frees what is in /dev/shm, so it must leave room for the command that removes it. */
    if (cgroup_init(workload_bytes, err) < 0 ||
        boot_limit_shared_memory(workload_bytes / 3 * 2, err) < 0)
        return err->code;
    process_table_open(budget_bytes);

    int listen_fd = network_start(err);
    if (listen_fd < 0)
        return listen_fd;
    files_enable();
    return server_run(listen_fd, err);
}

static int run_or_end_guest(void *arg)
{
    struct error *err = arg;
    run(err);
    fprintf(stderr, "spaceport-agent: %s\n", err->message);
    tcdrain(STDERR_FILENO);
    /* Both VMMs exit when their guest reboots. */
    return reboot(RB_AUTOBOOT);
}

int main(int argc, char **argv)
{
    struct error err = {0};
    if (getpid() == 1) {
        log_init("agent", "info", false);
        child_init();
        return loop_run(run_or_end_guest, &err);
    }

    /* The kernel runs this program as its modprobe. */
    if (argc == 4 && text_equal(argv[1], "-q") && text_equal(argv[2], "--"))
        return modules_load(MODULES_DIR, argv[3], &err) < 0;

    fputs("spaceport-agent: this program runs only as PID 1 of a guest\n", stderr);
    return 2;
}
