/* The kernel calls its OOM killer only when it can reclaim nothing. A workload that has filled its
 * memory still has a few pages of program code to give up, and then reads them straight back: it
 * can go on like that for minutes, getting nowhere and keeping the host's disk busy. So when the
 * page cache has been squeezed to nearly nothing, and is read back again and again, the agent calls
 * the OOM killer itself. The kernel still picks the victim and counts the kill. */
#include "thrash.h"

#include "base/fs.h"
#include "base/log.h"
#include "loop/loop.h"

#include <errno.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#define SAMPLE_MS 500
#define SAMPLES_BEFORE_KILL 4
#define REREAD_MIN_BYTES MIB(4) /* in one sample */
#define PAGE_BYTES 4096

static struct {
    int inotify_fd;
    char *stat_path;
    uint64_t cache_min_bytes;
} watch;

struct sample {
    uint64_t cache_bytes, reread_bytes;
};

static uint64_t field(const struct buf *stat, const char *label)
{
    const char *found = strstr(buf_text(stat), label);
    return found ? strtoull(found + strlen(label), NULL, 10) : 0;
}

static struct sample take_sample(void)
{
    struct error err;
    AUTO_BUF struct buf stat = {0};
    fs_read(AT_FDCWD, watch.stat_path, KIB(64), &stat, &err);
    return (struct sample){
        .cache_bytes = field(&stat, "\nactive_file ") + field(&stat, "\ninactive_file "),
        .reread_bytes = field(&stat, "\nworkingset_refault_file ") * PAGE_BYTES,
    };
}

static bool is_thrashing(void)
{
    struct sample before = take_sample();
    for (int i = 0; i < SAMPLES_BEFORE_KILL; i++) {
        coro_sleep(SAMPLE_MS);
        struct sample now = take_sample();
        if (now.cache_bytes > watch.cache_min_bytes ||
            now.reread_bytes < before.reread_bytes + REREAD_MIN_BYTES)
            return false;
        before = now;
    }
    return true;
}

static void keep_watch(UNUSED void *arg)
{
    while (coro_wait_fd(watch.inotify_fd, WAIT_READ, NO_DEADLINE) == 0) {
        /* Equal events are merged, so there is only one. */
        struct inotify_event event;
        struct error err;
        if (read(watch.inotify_fd, &event, sizeof(event)) > 0 && is_thrashing() &&
            fs_put(AT_FDCWD, "/proc/sysrq-trigger", "f", &err) < 0)
            log_warn("cannot call the OOM killer", LOG_ERROR(&err));
    }
}

int thrash_watch(const char *cgroup_dir, uint64_t memory_max_bytes, struct error *err)
{
    /* This file changes whenever the cgroup meets its limit. */
    AUTO_FREE char *events_path = xasprintf("%s/memory.events", cgroup_dir);
    watch.inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (watch.inotify_fd < 0 || inotify_add_watch(watch.inotify_fd, events_path, IN_MODIFY) < 0)
        return error_errno(err, errno, "watch %s", events_path);
    watch.stat_path = xasprintf("%s/memory.stat", cgroup_dir);
    watch.cache_min_bytes = MIN(MAX(memory_max_bytes / 64, MIB(4)), MIB(64));
    coro_start(keep_watch, NULL);
    return 0;
}
