#include "cgroup.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "process.h"

#include <errno.h>
#include <fts.h>
#include <glob.h>
#include <linux/magic.h>
#include <signal.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#define KILL_TIMEOUT_MS 60000

bool cgroup_is_unified(void)
{
    struct statfs filesystem;
    return statfs(CGROUP_ROOT, &filesystem) == 0 && filesystem.f_type == CGROUP2_SUPER_MAGIC;
}

static char *path_of(const char *name)
{
    return xasprintf(CGROUP_ROOT "%s/%s", cgroup_is_unified() ? "" : "/pids", name);
}

int cgroup_enter(const char *name, struct error *err)
{
    AUTO_FREE char *path = path_of(name);
    AUTO_FREE char *members = xasprintf("%s/cgroup.procs", path);
    if (fs_make_dirs(AT_FDCWD, path, 0755, err) < 0 || fs_put(AT_FDCWD, members, "0", err) < 0)
        return error_wrap(err, "enter a cgroup");
    return 0;
}

struct pids {
    pid_t *items;
    size_t count;
};

static void pids_free(struct pids *pids)
{
    free(pids->items);
}

static struct pids read_members(const char *path)
{
    struct pids pids = {0};
    struct error ignored;
    AUTO_FREE char *file = xasprintf("%s/cgroup.procs", path);
    AUTO_BUF struct buf text = {0};
    if (fs_read(AT_FDCWD, file, MIB(16), &text, &ignored) < 0)
        return pids;
    char *rest = text.data;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        uint64_t pid;
        if (!text_to_u64(line, INT32_MAX, &pid) || pid == 0)
            continue;
        pids.items = xreallocarray(pids.items, pids.count + 1, sizeof(pid_t));
        pids.items[pids.count++] = (pid_t)pid;
    }
    return pids;
}

static bool is_member(const char *path, pid_t pid)
{
    AUTO(pids_free) struct pids members = read_members(path);
    for (size_t i = 0; i < members.count; i++)
        if (members.items[i] == pid)
            return true;
    return false;
}

/* The descriptor comes first: if the pid is used again after that, it still means the old process,
 * and signals go nowhere. */
static int open_member(const char *path, pid_t pid)
{
    AUTO_CLOSE int fd = process_open(pid);
    return fd >= 0 && is_member(path, pid) ? take_fd(&fd) : -1;
}

bool cgroup_holds(const char *name, pid_t pid)
{
    AUTO_FREE char *path = path_of(name);
    return is_member(path, pid);
}

int cgroup_open_process(const char *name, pid_t pid)
{
    AUTO_FREE char *path = path_of(name);
    return open_member(path, pid);
}

/* Calls `visit` for each cgroup of the subtree, children first, and adds up what it returns. */
static size_t visit_subtree(const char *name, size_t (*visit)(const char *path))
{
    AUTO_FREE char *pattern = xasprintf(CGROUP_ROOT "%s/%s", cgroup_is_unified() ? "" : "/*", name);
    AUTO(globfree) glob_t tops = {0};
    if (glob(pattern, GLOB_ONLYDIR, NULL, &tops) != 0)
        return 0;
    FTS *walk = fts_open(tops.gl_pathv, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    if (!walk)
        return 1;
    size_t sum = 0;
    for (const FTSENT *entry; (entry = fts_read(walk));)
        if (entry->fts_info == FTS_DP)
            sum += visit(entry->fts_path);
    fts_close(walk);
    return sum;
}

static size_t kill_members(const char *path)
{
    AUTO(pids_free) struct pids members = read_members(path);
    for (size_t i = 0; i < members.count; i++) {
        AUTO_CLOSE int fd = open_member(path, members.items[i]);
        if (fd >= 0)
            process_signal(fd, SIGKILL);
    }
    return members.count;
}

static size_t remove_one(const char *path)
{
    kill_members(path);
    return rmdir(path) < 0 && errno != ENOENT;
}

static bool repeat_until_none(const char *name, size_t (*visit)(const char *path))
{
    int64_t deadline = deadline_in(KILL_TIMEOUT_MS);
    while (visit_subtree(name, visit) > 0) {
        if (clock_ms() > deadline)
            return false;
        sleep_ms(5);
    }
    return true;
}

int cgroup_kill(const char *name, struct error *err)
{
    if (!repeat_until_none(name, kill_members))
        return error_set(err, ERR_TIMEOUT, "processes in cgroup %s outlive SIGKILL", name);
    return 0;
}

int cgroup_destroy(const char *name, struct error *err)
{
    if (!repeat_until_none(name, remove_one))
        return error_set(err, ERR_TIMEOUT, "cgroup %s cannot be emptied and removed", name);
    return 0;
}

static size_t count_one(UNUSED const char *path)
{
    return 1;
}

bool cgroup_exists(const char *name)
{
    return visit_subtree(name, count_one) > 0;
}

static size_t count_members(const char *path)
{
    AUTO(pids_free) struct pids members = read_members(path);
    return members.count;
}

bool cgroup_is_empty(const char *name)
{
    return visit_subtree(name, count_members) == 0;
}
