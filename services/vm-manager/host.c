#include "host.h"

#include "base/fs.h"
#include "base/text.h"

#include <cpuid.h>
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

/* The number after `key` in a file of /proc; -1 if there is none. */
static int64_t read_number(const char *path, const char *key)
{
    struct error ignored;
    AUTO_BUF struct buf text = {0};
    fs_read(AT_FDCWD, path, KIB(64), &text, &ignored);
    const char *line = strstr(buf_text(&text), key);
    return line ? strtoll(line + strlen(key), NULL, 10) : -1;
}

static uint64_t meminfo_mib(const char *key)
{
    int64_t size_kib = read_number("/proc/meminfo", key);
    return MAX(size_kib, 0) / 1024;
}

bool host_process_private_mib(int pid_fd, uint64_t *ret)
{
    AUTO_FREE char *info = xasprintf("/proc/self/fdinfo/%d", pid_fd);
    AUTO_FREE char *status = xasprintf("/proc/%d/status", (int)read_number(info, "\nPid:"));
    int64_t resident_kib = read_number(status, "\nRssAnon:");
    int64_t swapped_kib = read_number(status, "\nVmSwap:");
    if (resident_kib < 0 || swapped_kib < 0)
        return false;
    *ret = (resident_kib + swapped_kib) / 1024;
    return true;
}

/* The call frees the memory of a process that is exiting, and refuses any other. */
bool host_process_is_ending(int pid_fd)
{
    return syscall(SYS_process_mrelease, pid_fd, 0) == 0 || errno == ESRCH || errno == EAGAIN;
}

uint64_t host_available_mib(void)
{
    return meminfo_mib("MemAvailable:");
}

struct instant {
    uint64_t ticks, ns;
};

/* The reading that was interrupted least. */
static struct instant read_both_clocks(void)
{
    struct instant best = {0};
    uint64_t best_width = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        struct timespec now;
        uint64_t before = __rdtsc();
        clock_gettime(CLOCK_MONOTONIC_RAW, &now);
        uint64_t width = __rdtsc() - before;
        if (width < best_width) {
            best_width = width;
            best = (struct instant){before + width / 2, now.tv_sec * 1000000000ULL + now.tv_nsec};
        }
    }
    return best;
}

static uint32_t measure_tsc_khz(void)
{
    struct instant start = read_both_clocks();
    usleep(20000);
    struct instant end = read_both_clocks();
    return (uint32_t)(1e6 * (double)(end.ticks - start.ticks) / (double)(end.ns - start.ns));
}

/* The brand alone is too vague on clouds, so the family, model and stepping go with it. */
static void read_cpu_model(char *out, size_t size)
{
    unsigned brand[13] = {0};
    for (size_t i = 0; i < 3; i++)
        __get_cpuid(0x80000002 + i, &brand[4 * i], &brand[4 * i + 1], &brand[4 * i + 2],
                    &brand[4 * i + 3]);
    unsigned signature = 0, unused;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    text_format(out, size, "%s (%x)", text_trim((char *)brand), signature);
}

void host_inspect(struct host *host)
{
    struct utsname system;
    uname(&system);
    text_copy(host->name, sizeof(host->name), system.nodename);
    text_sanitize(host->name);
    text_copy(host->kernel, sizeof(host->kernel), system.release);
    read_cpu_model(host->cpu_model, sizeof(host->cpu_model));

    cpu_set_t cpus;
    host->cpu_count = sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
    host->tsc_khz = measure_tsc_khz();
    host->memory_mib = meminfo_mib("MemTotal:");
}
