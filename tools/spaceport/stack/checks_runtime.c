/* What the host offers for running VMs. */
#include "checks.h"

#include "base/fs.h"
#include "process.h"
#include "settings/settings.h"

#include <string.h>
#include <unistd.h>

static void check_qemu(struct findings *out)
{
    if (*settings.qemu_bin) {
        bool found = access(settings.qemu_bin, X_OK) == 0;
        findings_add(out, "qemu", found ? VERDICT_OK : VERDICT_FAIL,
                     "Correct or unset SPACE_QEMU_BIN.", "%s%s", settings.qemu_bin,
                     found ? "" : " is not a program");
        return;
    }
    AUTO_FREE char *path = program_find("qemu-system-x86_64");
    findings_add(out, "qemu", path ? VERDICT_OK : VERDICT_FAIL, "apt-get install qemu-system-x86",
                 "%s", path ?: "qemu-system-x86_64 is not installed");
}

static bool cpu_can_virtualize(void)
{
    struct error ignored;
    AUTO_BUF struct buf cpus = {0};
    fs_read(AT_FDCWD, "/proc/cpuinfo", MIB(16), &cpus, &ignored);
    return strstr(buf_text(&cpus), " vmx ") || strstr(buf_text(&cpus), " svm ");
}

/* Only hints: some hosts have a /dev/kvm that opens, and on which no guest boots. */
static void check_kvm(struct findings *out)
{
    bool has_device = path_exists("/dev/kvm");
    if (!cpu_can_virtualize())
        findings_add(out, "kvm", VERDICT_WARN,
                     "Emulation needs none. For KVM, turn on virtualization in the firmware, or "
                     "nested virtualization for this machine.",
                     "the CPU has no vmx or svm flag%s",
                     has_device ? ", so /dev/kvm is unlikely to work" : "");
    else
        findings_add(out, "kvm", has_device ? VERDICT_OK : VERDICT_WARN,
                     "Emulation needs none. For KVM, run `modprobe kvm_intel` or `kvm_amd`.", "%s",
                     has_device ? "/dev/kvm" : "/dev/kvm is missing");
}

void checks_runtime(struct findings *out)
{
    check_qemu(out);
    check_kvm(out);
    if (settings.allow_emulation)
        findings_add(out, "runtime", VERDICT_WARN, "Run only code that you trust.",
                     "sandboxes run in QEMU's emulation, which is not a security boundary");
    else
        findings_add(out, "runtime", VERDICT_FAIL, "Unset SPACE_ALLOW_EMULATION.",
                     "SPACE_ALLOW_EMULATION forbids emulation, which is the only runtime");
}
