/* Host settings that Firecracker's production guide (docs/prod-host-setup.md in its source) advises
 * against. Each is only a warning, and a setting that cannot be read is passed over. */
#include "checks.h"

#include "base/fs.h"
#include "base/text.h"

#include <string.h>
#include <unistd.h>

#define VULNERABILITIES "/sys/devices/system/cpu/vulnerabilities"

static bool reads(const struct host *host, const char *path, const char *value)
{
    AUTO_FREE char *text = host_read(host, path);
    return text_equal(text, value);
}

static void check_sharing(const struct host *host, struct findings *out)
{
    if (reads(host, "/sys/devices/system/cpu/smt/active", "1"))
        findings_add(out, "smt", VERDICT_WARN, "Boot with nosmt, or turn SMT off in the firmware.",
                     "SMT is on, so sandboxes share cores and their side channels");
    if (reads(host, "/sys/kernel/mm/ksm/run", "1"))
        findings_add(out, "ksm", VERDICT_WARN,
                     "Write 2 to /sys/kernel/mm/ksm/run, and disable what turns it on.",
                     "same-page merging is on, which can reveal one sandbox's memory to another");
}

static void check_swap(const struct host *host, struct findings *out)
{
    AUTO_FREE char *swaps = host_read(host, "/proc/swaps");
    for (const char *line = swaps; (line = strchr(line, '\n'));) {
        line++;
        if (!text_after(line, "/dev/zram")) {
            findings_add(out, "swap", VERDICT_WARN, "Run `swapoff -a`, or encrypt the swap.",
                         "guests' memory can be left behind in %.*s", (int)strcspn(line, " \t\n"),
                         line);
            return;
        }
    }
}

static void check_cpu(const struct host *host, struct findings *out)
{
    struct error ignored;
    AUTO(fs_names_free) struct fs_names flaws = {0};
    AUTO_BUF struct buf open_flaws = {0};
    if (fs_list(host->root_fd, &VULNERABILITIES[1], &flaws, &ignored) < 0)
        return;
    for (size_t i = 0; i < flaws.count; i++) {
        AUTO_FREE char *path = xasprintf(VULNERABILITIES "/%s", flaws.names[i]);
        AUTO_FREE char *state = host_read(host, path);
        /* Also as a part: "Mitigation: Retpolines; BHI: Vulnerable". "SMT vulnerable" is smt's. */
        if (strstr(state, "Vulnerable") || strstr(state, "VMX: vulnerable"))
            buf_printf(&open_flaws, "%s%s", open_flaws.length ? ", " : "", flaws.names[i]);
    }
    if (open_flaws.length)
        findings_add(out, "cpu", VERDICT_WARN,
                     "Update the microcode and the kernel, and boot without mitigations=off. "
                     "Details are in " VULNERABILITIES ".",
                     "the kernel reports it vulnerable to %s", buf_text(&open_flaws));
}

static bool cgroups_favor_moves(const struct host *host)
{
    AUTO_FREE char *mounts = host_read(host, "/proc/mounts");
    return host_has_word(mounts, "favordynmods");
}

static void check_start_time(const struct host *host, struct findings *out)
{
    bool unified = faccessat(host->root_fd, "sys/fs/cgroup/cgroup.controllers", F_OK, 0) == 0;
    if (!unified)
        findings_add(out, "cgroup-v1", VERDICT_WARN,
                     "Boot with systemd.unified_cgroup_hierarchy=1.",
                     "restoring a snapshot is slow under cgroup v1");

    /* Since Linux 6.0 a move between cgroups is slow, and KVM makes one for each new VM. */
    AUTO_FREE char *kernel = host_read(host, "/proc/sys/kernel/osrelease");
    AUTO_FREE char *nx_huge_pages = host_read(host, "/sys/module/kvm/parameters/nx_huge_pages");
    if (strverscmp(kernel, "6.0") < 0 || !*nx_huge_pages || text_equal(nx_huge_pages, "never") ||
        cgroups_favor_moves(host))
        return;
    const char *remedy = unified ? "Run `mount -o remount,favordynmods /sys/fs/cgroup`."
                                 : "Boot with cgroup_favordynmods=true.";
    if (reads(host, VULNERABILITIES "/itlb_multihit", "Not affected"))
        remedy = "Boot with kvm.nx_huge_pages=never, which this CPU can do without, or mount "
                 "cgroups with favordynmods.";
    findings_add(out, "vm-start", VERDICT_WARN, remedy,
                 "VMs start slowly with neither favordynmods nor kvm.nx_huge_pages=never");
}

static void check_console(const struct host *host, struct findings *out)
{
    AUTO_FREE char *arguments = host_read(host, "/proc/cmdline");
    AUTO_FREE char *levels = host_read(host, "/proc/sys/kernel/printk");
    /* The console gets messages below the first level, and those about taps are of level 6. */
    if (strstr(arguments, "console=ttyS") && strtol(levels, NULL, 10) > 6)
        findings_add(out, "console", VERDICT_WARN, "Boot with `quiet loglevel=1`.",
                     "the kernel logs to a serial console, which slows restores");
}

void checks_production(const struct host *host, struct findings *out)
{
    size_t before = out->count;
    check_sharing(host, out);
    check_swap(host, out);
    check_cpu(host, out);
    check_start_time(host, out);
    check_console(host, out);
    if (out->count == before)
        findings_add(out, "production", VERDICT_OK, NULL,
                     "SMT, KSM, swap, CPU mitigations and cgroups are as Firecracker advises");
}
