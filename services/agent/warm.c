#include "warm.h"

#include "boot.h"
#include "cgroup.h"
#include "stream.h"

#define COMMAND_TIMEOUT_MS 20000

static void run(const char *program, const char *script)
{
    Guest__Command command = GUEST__COMMAND__INIT;
    char *argv[] = {(char *)program, "-c", (char *)script};
    command.argv = argv;
    command.n_argv = ARRAY_LEN(argv);
    command.timeout_ms = COMMAND_TIMEOUT_MS;

    struct error err;
    struct process *process;
    if (process_start_unlisted(&command, &process, &err) == 0)
        stream_process(-1, process, 0, &err);
}

void warm_up(bool thorough)
{
    if (cgroup_is_frozen_solid())
        return;
    if (thorough) {
        run("bash", "ls / | cat");
        run("python3", "print()");
    }
    run("sh", "echo warm");
    cgroup_tidy();
    /* Or every sandbox restored from the snapshot would write the same pages back. */
    if (thorough)
        boot_sync_root();
}
