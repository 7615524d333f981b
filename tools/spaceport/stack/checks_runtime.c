/* What the host offers for running VMs, and so which runtime a node would choose.
 *
 * Only booting a guest shows that KVM works, and that is vm-manager's job. These checks fail only
 * where it is certain to fail too: a remembered failure must not keep it from trying again. */
#include "checks.h"

#include "base/fs.h"
#include "base/text.h"
#include "elf_file.h"
#include "process.h"
#include "settings/settings.h"
#include "state.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define FIRECRACKER_OLDEST "1.16.1"
#define VERSION_TIMEOUT_MS 30000
#define PROBE_VERSION 1

/* Whether Firecracker will run, from worst to best. */
enum outlook {
    OUTLOOK_NO,
    OUTLOOK_UNLIKELY,
    OUTLOOK_LIKELY,
    OUTLOOK_PROVED
};

struct program {
    const char *name, *title, *variable, *setting;
    char version[32];
};

/* What it means that Firecracker cannot run. */
static enum check_verdict lack(void)
{
    return text_equal(settings.runtime, "firecracker") ? VERDICT_FAIL : VERDICT_WARN;
}

static void check_qemu(bool needed, struct findings *out)
{
    if (*settings.qemu_bin) {
        bool found = access(settings.qemu_bin, X_OK) == 0;
        findings_add(out, "qemu", found ? VERDICT_OK : VERDICT_FAIL,
                     "Correct or unset SPACE_QEMU_BIN.", "%s%s", settings.qemu_bin,
                     found ? "" : " is not a program");
        return;
    }
    AUTO_FREE char *path = program_find("qemu-system-x86_64");
    if (path || needed)
        findings_add(out, "qemu", path ? VERDICT_OK : VERDICT_FAIL,
                     "apt-get install qemu-system-x86", "%s",
                     path ?: "qemu-system-x86_64 is not installed");
}

static int read_version(const char *path, struct program *program, struct error *err)
{
    AUTO_COMMAND struct command command = {0};
    AUTO_BUF struct buf output = {0};
    WORDS_ADD(&command.args, path, "--version");
    int result = command_run(&command, NULL, VERSION_TIMEOUT_MS, &output, err);
    if (result < 0)
        return result;
    AUTO_FREE char *prefix = xasprintf("%s v", program->title);
    const char *number = text_after(buf_text(&output), prefix);
    if (!number)
        return error_set(err, ERR_PRECONDITION, "%s is some other program", path);
    text_format(program->version, sizeof(program->version), "%.*s", (int)strcspn(number, " \r\n"),
                number);
    return 0;
}

/* `partner` is the release that the program must belong to, or "". */
static int examine(const char *path, struct program *program, const char *partner,
                   struct error *err)
{
    if (!path)
        return error_set(err, ERR_NOT_FOUND, "%s is not on the PATH", program->name);
    if (access(path, X_OK) < 0)
        return error_errno(err, errno, "%s=%s", program->variable, path);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0 && elf_needs_loader(fd))
        return error_set(err, ERR_PRECONDITION,
                         "%s is dynamically linked, and a jail has no libraries", path);
    if (read_version(path, program, err) < 0)
        return error_failure(err->code);
    if (*partner && !text_equal(program->version, partner))
        return error_set(err, ERR_PRECONDITION, "%s is %s, and not the jailer of Firecracker %s",
                         path, program->version, partner);
    if (strverscmp(program->version, FIRECRACKER_OLDEST) < 0)
        return error_set(err, ERR_PRECONDITION,
                         "%s is %s, but " FIRECRACKER_OLDEST " or later is needed", path,
                         program->version);
    return 0;
}

/* Adds the program's finding. What is wrong with it is also appended to *obstacles. */
static void check_vmm_program(struct program *program, const char *partner, struct buf *obstacles,
                              struct findings *out)
{
    struct error err;
    AUTO_FREE char *path =
        *program->setting ? xstrdup(program->setting) : program_find(program->name);
    if (examine(path, program, partner, &err) == 0) {
        findings_add(out, program->name, VERDICT_OK, NULL, "%s, %s", path, program->version);
        return;
    }
    findings_add(out, program->name, lack(),
                 "Run `sudo tools/install-firecracker`, or name an official release's programs in "
                 "SPACE_FIRECRACKER_BIN and SPACE_JAILER_BIN.",
                 "%s", err.message);
    buf_printf(obstacles, "%s%s", obstacles->length ? "; " : "", err.message);
}

/* vm-manager's answer (services/vm-manager/runtime.h), or NULL if it has none that still holds. */
static json_t *recall_probe(const struct host *host, const char *firecracker_version)
{
    AUTO_JSON json_t *probe = json_load_file(host->probe_path, 0, NULL);
    const char *conditions = json_string_value(json_object_get(probe, "conditions"));
    if (!conditions || json_integer_value(json_object_get(probe, "version")) != PROBE_VERSION)
        return NULL;

    AUTO_FREE char *kernel = host_read(host, "/proc/sys/kernel/osrelease");
    AUTO_FREE char *boot_id = host_read(host, "/proc/sys/kernel/random/boot_id");
    AUTO_FREE char *start = xasprintf("Firecracker v%s; %s;", firecracker_version, kernel);
    bool works = json_is_true(json_object_get(probe, "works"));
    return text_after(conditions, start) && (works || strstr(conditions, boot_id))
               ? json_incref(probe)
               : NULL;
}

static bool cpu_can_virtualize(const struct host *host)
{
    AUTO_FREE char *cpus = host_read(host, "/proc/cpuinfo");
    return host_has_word(cpus, "vmx") || host_has_word(cpus, "svm");
}

static const char enable_virtualization[] =
    "Turn on virtualization in the firmware, or nested virtualization for this machine.";

static enum outlook explain_closed_kvm(int problem, bool has_flag, struct findings *out)
{
    if (problem == EACCES && geteuid() != 0) {
        findings_add(out, "kvm", VERDICT_WARN, "Use sudo: a stack opens it as root.",
                     "this user has no permission to open /dev/kvm");
        return has_flag ? OUTLOOK_LIKELY : OUTLOOK_UNLIKELY;
    }
    if (problem == EACCES || problem == EPERM)
        findings_add(out, "kvm", lack(),
                     "Allow the device in the container, service unit or security policy.",
                     "even root has no permission to open /dev/kvm");
    else
        findings_add(out, "kvm", lack(),
                     has_flag ? "Run `modprobe kvm_intel` or `modprobe kvm_amd`. A container must "
                                "be given the device."
                              : enable_virtualization,
                     "%s%s%s",
                     problem == ENOENT ? "there is no /dev/kvm" : "/dev/kvm does not open: ",
                     problem == ENOENT ? "" : strerror(problem),
                     has_flag ? "" : ", and the CPU has no vmx or svm flag");
    return OUTLOOK_NO;
}

static enum outlook check_kvm(const struct host *host, const char *firecracker_version,
                              struct findings *out)
{
    bool has_flag = cpu_can_virtualize(host);
    AUTO_CLOSE int fd = openat(host->root_fd, "dev/kvm", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return explain_closed_kvm(errno, has_flag, out);

    AUTO_JSON json_t *probe = recall_probe(host, firecracker_version);
    if (json_is_true(json_object_get(probe, "works"))) {
        findings_add(out, "kvm", VERDICT_OK, NULL, "a guest has booted on it");
        return OUTLOOK_PROVED;
    }
    if (probe) {
        findings_add(out, "kvm", VERDICT_WARN,
                     has_flag ? "See logs/vm-manager.log. SPACE_RUNTIME=firecracker tries again; a "
                                "slow host needs a higher SPACE_PROBE_TIMEOUT_S."
                              : enable_virtualization,
                     "/dev/kvm opens, but does not work: %s",
                     json_string_value(json_object_get(probe, "reason")) ?: "no guest booted");
        return OUTLOOK_UNLIKELY;
    }
    findings_add(out, "kvm", has_flag ? VERDICT_OK : VERDICT_WARN, enable_virtualization,
                 "/dev/kvm opens%s",
                 has_flag ? "; `up` boots a guest to try it"
                          : ", but is unlikely to work: the CPU has no vmx or svm flag");
    return has_flag ? OUTLOOK_LIKELY : OUTLOOK_UNLIKELY;
}

static enum outlook check_firecracker(const struct host *host, struct buf *obstacles,
                                      struct findings *out)
{
    struct program vmm = {"firecracker", "Firecracker", "SPACE_FIRECRACKER_BIN",
                          settings.firecracker_bin, ""};
    struct program jailer = {"jailer", "Jailer", "SPACE_JAILER_BIN", settings.jailer_bin, ""};
    check_vmm_program(&vmm, "", obstacles, out);
    check_vmm_program(&jailer, vmm.version, obstacles, out);
    enum outlook outlook = check_kvm(host, vmm.version, out);
    if (obstacles->length)
        return OUTLOOK_NO;
    if (outlook < OUTLOOK_LIKELY)
        buf_puts(obstacles, out->items[out->count - 1].detail);
    return outlook;
}

void checks_runtime(const struct host *host, struct findings *out)
{
    AUTO_BUF struct buf why_not = {0};
    enum outlook outlook = check_firecracker(host, &why_not, out);
    if (text_equal(settings.runtime, "qemu")) {
        outlook = OUTLOOK_NO;
        buf_clear(&why_not);
        buf_puts(&why_not, "SPACE_RUNTIME=qemu");
    }

    bool insists = text_equal(settings.runtime, "firecracker");
    bool may_emulate = settings.allow_emulation && !insists;
    check_qemu(may_emulate && outlook == OUTLOOK_NO, out);

    if (outlook >= OUTLOOK_LIKELY) {
        findings_add(out, "runtime", VERDICT_OK, NULL, "Firecracker%s",
                     outlook == OUTLOOK_PROVED ? "" : ", if a guest boots under it");
        checks_production(host, out);
    } else if (may_emulate) {
        findings_add(out, "runtime", VERDICT_WARN, "Run only code that you trust.",
                     "sandboxes %s in QEMU's emulation, which is not a security boundary",
                     outlook == OUTLOOK_NO ? "run" : "are likely to run");
    } else {
        findings_add(out, "runtime", outlook == OUTLOOK_NO ? VERDICT_FAIL : VERDICT_WARN,
                     insists ? "Repair that, or unset SPACE_RUNTIME."
                             : "Repair that, or set SPACE_ALLOW_EMULATION=1 and run only code that "
                               "you trust.",
                     "%s forbids emulation, and Firecracker %s: %s",
                     insists ? "SPACE_RUNTIME" : "SPACE_ALLOW_EMULATION",
                     outlook == OUTLOOK_NO ? "cannot be used" : "is unlikely to run",
                     buf_text(&why_not));
    }
}
