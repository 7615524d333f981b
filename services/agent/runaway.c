/* Limits alone do not end a fork bomb: it takes every task and page that is freed, and the OOM
 * killer ends its processes one at a time, after any that is larger. So when the workload meets a
 * limit again and again while one command has a crowd of processes, that command is killed whole.
 *
 * Threads do not count, and a crowd is so many that its members must be tiny. So neither a server
 * that has run out of threads nor a parallel build that has run out of memory is one. */
#include "runaway.h"

#include "cgroup.h"

#include "base/fs.h"
#include "base/text.h"
#include "loop/loop.h"

#include <dirent.h>
#include <errno.h>
#include <sys/inotify.h>
#include <unistd.h>

#define SAMPLE_MS 500
#define STRIKES_BEFORE_KILL 3
#define FORGIVE_MS 10000
#define CROWD_MIN 16
#define CROWD_MEMBER_BYTES MIB(8)

static int inotify_fd;
static size_t crowd_size;

static size_t count_processes(const char *name)
{
    struct error err;
    AUTO_FREE char *path = xasprintf(WORKLOAD_DIR "/%s/cgroup.procs", name);
    AUTO_BUF struct buf pids = {0};
    fs_read(AT_FDCWD, path, MIB(1), &pids, &err);
    size_t count = 0;
    for (size_t i = 0; i < pids.length; i++)
        count += pids.data[i] == '\n';
    return count;
}

/* The cgroup of the largest crowd, or 0. */
static uint64_t find_crowd(void)
{
    DIR *dir = opendir(WORKLOAD_DIR);
    if (!dir)
        return 0;
    uint64_t id = 0;
    size_t most = crowd_size - 1;
    for (const struct dirent *entry; (entry = readdir(dir));) {
        if (!text_is_made_of(entry->d_name, TEXT_DIGITS, 19))
            continue;
        size_t count = count_processes(entry->d_name);
        if (count > most) {
            most = count;
            id = strtoull(entry->d_name, NULL, 10);
        }
    }
    closedir(dir);
    return id;
}

static void keep_watch(UNUSED void *arg)
{
    uint64_t troubles = 0;
    unsigned strikes = 0;
    int64_t forgive_at = 0;
    while (coro_wait_fd(inotify_fd, WAIT_READ, NO_DEADLINE) == 0 && coro_sleep(SAMPLE_MS) == 0) {
        struct inotify_event events[16];
        while (read(inotify_fd, events, sizeof(events)) == sizeof(events))
            continue;
        uint64_t before = troubles;
        troubles = cgroup_oom_kills(CGROUP_WORKLOAD) + cgroup_refused_forks(CGROUP_WORKLOAD);
        uint64_t crowd = troubles == before ? 0 : find_crowd();
        if (!crowd)
            continue;

        /* Not counted for each command, since two bombs take turns at being the larger. */
        strikes = clock_ms() > forgive_at ? 1 : strikes + 1;
        forgive_at = deadline_in(FORGIVE_MS);
        if (strikes >= STRIKES_BEFORE_KILL) {
            cgroup_kill_runaway(crowd);
            strikes = 0;
        }
    }
}

int runaway_watch(uint64_t memory_max_bytes, struct error *err)
{
    inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (inotify_fd < 0 ||
        inotify_add_watch(inotify_fd, WORKLOAD_DIR "/memory.events", IN_MODIFY) < 0 ||
        inotify_add_watch(inotify_fd, WORKLOAD_DIR "/pids.events", IN_MODIFY) < 0)
        return error_errno(err, errno, "watch the workload's limits");
    crowd_size = MAX(memory_max_bytes / CROWD_MEMBER_BYTES, CROWD_MIN);
    coro_start(keep_watch, NULL);
    return 0;
}
