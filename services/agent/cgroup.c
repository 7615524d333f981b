#include "cgroup.h"

#include "runaway.h"
#include "thrash.h"

#include "base/fs.h"
#include "base/text.h"
#include "loop/loop.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PATH_SIZE 64
#define FREEZE_TIMEOUT_MS 5000
/* Making and removing cgroups is slow enough to wait until a short command is over. */
#define TIDY_DELAY_MS 100

/* A shell's subshell takes about half of this, so a bomb of them meets this limit before that on
 * memory, where the largest process would die for it. */
#define TASK_BYTES KIB(512)

static int workload_fd;
static uint64_t command_tasks_max;
static uint64_t last_id;
static int spare_fd = -1; /* of the cgroup last_id */

static uint64_t *released;
static size_t released_count;
static bool untidy;
static struct waitq became_untidy;

/* Leaving an empty cgroup as it is spares a create the thaw. */
static bool frozen, frozen_in_kernel;
static struct waitq thawed;

static const char *path_of(char path[PATH_SIZE], uint64_t id, const char *file)
{
    if (id == CGROUP_WORKLOAD)
        text_copy(path, PATH_SIZE, file);
    else
        text_format(path, PATH_SIZE, "%" PRIu64 "/%s", id, file);
    return path;
}

static bool file_has(const char *path, const char *text)
{
    struct error err;
    AUTO_BUF struct buf contents = {0};
    return fs_read(workload_fd, path, KIB(4), &contents, &err) >= 0 &&
           strstr(buf_text(&contents), text);
}

/* The number after `label` in a file, or 0. */
static uint64_t read_number(const char *path, const char *label)
{
    struct error err;
    AUTO_BUF struct buf contents = {0};
    fs_read(workload_fd, path, KIB(4), &contents, &err);
    const char *found = strstr(buf_text(&contents), label);
    return found ? strtoull(found + strlen(label), NULL, 10) : 0;
}

static int put_number(int dir_fd, const char *path, uint64_t number, struct error *err)
{
    char text[24];
    text_format(text, sizeof(text), "%" PRIu64, number);
    return fs_put(dir_fd, path, text, err);
}

static int make_spare(struct error *err)
{
    if (spare_fd >= 0)
        return 0;
    char path[PATH_SIZE];
    path_of(path, ++last_id, "");
    if (mkdirat(workload_fd, path, 0755) == 0)
        spare_fd = openat(workload_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (spare_fd < 0)
        return error_errno(err, errno, "make a cgroup");
    /* Root may have turned the controller off, and commands must still run. */
    struct error ignored;
    put_number(spare_fd, "pids.max", command_tasks_max, &ignored);
    return 0;
}

static void tidy_soon(void)
{
    untidy = true;
    waitq_wake_all(&became_untidy);
}

void cgroup_tidy(void)
{
    untidy = false;
    size_t kept = 0;
    for (size_t i = 0; i < released_count; i++) {
        char path[PATH_SIZE];
        if (unlinkat(workload_fd, path_of(path, released[i], ""), AT_REMOVEDIR) < 0 &&
            errno == EBUSY)
            released[kept++] = released[i];
    }
    released_count = kept;

    /* If this fails, cgroup_take() tries again and has someone to tell. */
    struct error err;
    make_spare(&err);
}

static void keep_tidy(UNUSED void *arg)
{
    for (;;) {
        while (!untidy)
            waitq_wait(&became_untidy, NO_DEADLINE);
        coro_sleep(TIDY_DELAY_MS);
        cgroup_tidy();
    }
}

int cgroup_init(uint64_t memory_max_bytes, struct error *err)
{
    /* With the CPU controller, any number of busy processes weigh as much as the agent alone. */
    if (fs_put(AT_FDCWD, CGROUP_ROOT_DIR "/cgroup.subtree_control", "+cpu +memory +pids", err) <
            0 ||
        fs_make_dirs(AT_FDCWD, WORKLOAD_DIR, 0755, err) < 0)
        return err->code;
    workload_fd = open(WORKLOAD_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (workload_fd < 0)
        return error_errno(err, errno, "open " WORKLOAD_DIR);

    /* The rest of the kernel's tasks is for the agent. No command can take all that one user may
     * have, which is half of them, nor more CPU than any other that wants it. */
    uint64_t kernel_tasks_max = MIN(read_number("/proc/sys/kernel/threads-max", ""),
                                    read_number("/proc/sys/kernel/pid_max", ""));
    uint64_t tasks_max = kernel_tasks_max / 4 * 3;
    command_tasks_max = MIN(memory_max_bytes / TASK_BYTES, tasks_max / 2);
    if (fs_put(workload_fd, "cgroup.subtree_control", "+cpu +memory +pids", err) < 0 ||
        put_number(workload_fd, "memory.max", memory_max_bytes, err) < 0 ||
        put_number(workload_fd, "pids.max", tasks_max, err) < 0 ||
        thrash_watch(WORKLOAD_DIR, memory_max_bytes, err) < 0 ||
        runaway_watch(memory_max_bytes, err) < 0)
        return err->code;
    coro_start(keep_tidy, NULL);
    return make_spare(err);
}

int cgroup_take(uint64_t *ret_id, struct error *err)
{
    if (make_spare(err) < 0)
        return err->code;
    tidy_soon();
    *ret_id = last_id;
    return take_fd(&spare_fd);
}

void cgroup_release(uint64_t id)
{
    released = xreallocarray(released, released_count + 1, sizeof(*released));
    released[released_count++] = id;
    tidy_soon();
}

void cgroup_note_exit(void)
{
    if (released_count > 0)
        tidy_soon();
}

void cgroup_kill(uint64_t id)
{
    struct error err;
    char path[PATH_SIZE];
    fs_put(workload_fd, path_of(path, id, "cgroup.kill"), "1", &err);
}

void cgroup_kill_runaway(uint64_t id)
{
    struct error err;
    char path[PATH_SIZE];
    /* The limit of zero also marks it. */
    put_number(workload_fd, path_of(path, id, "pids.max"), 0, &err);
    cgroup_kill(id);
}

uint64_t cgroup_oom_kills(uint64_t id)
{
    char path[PATH_SIZE];
    return read_number(path_of(path, id, "memory.events"), "\noom_kill ");
}

uint64_t cgroup_refused_forks(uint64_t id)
{
    char path[PATH_SIZE];
    return read_number(path_of(path, id, "pids.events"), "max ");
}

bool cgroup_saw_oom_kill(uint64_t id)
{
    return cgroup_oom_kills(id) > 0;
}

bool cgroup_ran_out_of_tasks(uint64_t id)
{
    char path[PATH_SIZE];
    path_of(path, id, "pids.max");
    return cgroup_refused_forks(id) > 0 || (file_has(path, "0") && read_number(path, "") == 0);
}

int cgroup_freeze(struct error *err)
{
    frozen = true;
    if (file_has("cgroup.events", "populated 0"))
        return 0;

    int result = fs_put(workload_fd, "cgroup.freeze", "1", err);
    frozen_in_kernel |= result == 0;
    int64_t deadline = deadline_in(FREEZE_TIMEOUT_MS);
    while (result == 0 && !file_has("cgroup.events", "frozen 1")) {
        if (!frozen)
            return error_set(err, ERR_CONFLICT, "the workload was thawed while it froze");
        if (clock_ms() > deadline)
            result = error_set(err, ERR_TIMEOUT, "a process in the sandbox does not freeze");
        else if (coro_sleep(1) < 0)
            result = wait_error(err, ERR_CANCELED, "freeze the workload");
    }
    if (result < 0) {
        struct error ignored;
        cgroup_thaw(&ignored);
    }
    return result;
}

int cgroup_thaw(struct error *err)
{
    if (frozen_in_kernel && fs_put(workload_fd, "cgroup.freeze", "0", err) < 0)
        return err->code;
    frozen = frozen_in_kernel = false;
    waitq_wake_all(&thawed);
    return 0;
}

bool cgroup_is_frozen_solid(void)
{
    return frozen_in_kernel;
}

int cgroup_wait_thawed(int64_t deadline, struct error *err)
{
    while (frozen) {
        int result = waitq_wait(&thawed, deadline);
        if (result < 0)
            return wait_error(err, result, "wait for the sandbox to thaw");
    }
    return 0;
}
