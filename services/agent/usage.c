#include "usage.h"

#include "cgroup.h"

#include "base/fs.h"
#include "base/text.h"

#include <errno.h>
#include <string.h>
#include <sys/statfs.h>

/* Space that was set aside for delayed writes comes back once they are done. */
#define DISK_FULL_BYTES MIB(4)

/* The number that a file starts with, after `prefix`. The word "max" is UINT64_MAX. */
static int read_number(const char *path, const char *prefix, uint64_t *ret, struct error *err)
{
    AUTO_BUF struct buf contents = {0};
    if (fs_read(AT_FDCWD, path, KIB(4), &contents, err) < 0)
        return err->code;
    const char *number = text_after(buf_text(&contents), prefix);
    if (!number)
        return error_set(err, ERR_INTERNAL, "%s does not start with %s", path, prefix);
    *ret = text_after(number, "max") ? UINT64_MAX : strtoull(number, NULL, 10);
    return 0;
}

static int read_pids_max(uint64_t *ret, struct error *err)
{
    static const char *const limits[] = {WORKLOAD_DIR "/pids.max", "/proc/sys/kernel/threads-max",
                                         "/proc/sys/kernel/pid_max"};
    uint64_t lowest = UINT64_MAX;
    for (size_t i = 0; i < ARRAY_LEN(limits); i++) {
        uint64_t limit = 0;
        if (read_number(limits[i], "", &limit, err) < 0)
            return err->code;
        lowest = MIN(lowest, limit);
    }
    *ret = lowest;
    return 0;
}

static uint64_t read_cache_bytes(void)
{
    AUTO_BUF struct buf contents = {0};
    struct error ignored;
    fs_read(AT_FDCWD, WORKLOAD_DIR "/memory.stat", KIB(16), &contents, &ignored);
    const char *line = strstr(buf_text(&contents), "\nfile ");
    return line ? strtoull(line + strlen("\nfile "), NULL, 10) : 0;
}

int usage_read(Guest__Usage *usage, struct error *err)
{
    struct statfs disk;
    if (statfs("/", &disk) < 0)
        return error_errno(err, errno, "measure the root filesystem");
    usage->disk_total_bytes = disk.f_blocks * (uint64_t)disk.f_bsize;
    usage->disk_used_bytes = (disk.f_blocks - disk.f_bfree) * (uint64_t)disk.f_bsize;
    if (read_number(WORKLOAD_DIR "/memory.max", "", &usage->memory_max_bytes, err) < 0 ||
        read_number(WORKLOAD_DIR "/memory.current", "", &usage->memory_current_bytes, err) < 0 ||
        read_number(WORKLOAD_DIR "/pids.current", "", &usage->pids_current, err) < 0 ||
        read_number(WORKLOAD_DIR "/cpu.stat", "usage_usec ", &usage->cpu_usage_us, err) < 0)
        return err->code;
    usage->memory_cache_bytes = read_cache_bytes();
    usage->oom_kills = cgroup_oom_kills(CGROUP_WORKLOAD);
    usage->refused_forks = cgroup_refused_forks(CGROUP_WORKLOAD);
    return read_pids_max(&usage->pids_max, err);
}

void usage_explain_exit(uint64_t cgroup, Guest__Exit *exit)
{
    if (exit->code == 0)
        return;
    exit->oom_killed = cgroup_saw_oom_kill(cgroup);
    exit->out_of_tasks = cgroup_ran_out_of_tasks(cgroup);
    struct statfs disk;
    exit->disk_full = statfs("/", &disk) == 0 &&
                      (disk.f_bavail * (uint64_t)disk.f_bsize < DISK_FULL_BYTES || !disk.f_ffree);
}
