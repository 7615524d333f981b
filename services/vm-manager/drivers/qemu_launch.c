/* QEMU's command line. QEMU needs the host's libraries, so it has the jail as its working
 * directory rather than its root; that, and the emulator itself, are why it is no security
 * boundary.
 *
 * A snapshot restores only into the same devices: raise the driver's revision with any change. */
#include "drivers/qemu_launch.h"

#include "base/mem.h"
#include "drivers/boot_args.h"
#include "guest/link.h"
#include "helper/jail.h"
#include "helper/launch.h"
#include "settings/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#define QMP_FD 101
#define DATA_TAP_FD 102
#define CONTROL_TAP_FD 103

#define TEXT_OF(token) #token
#define NUMBER(macro) TEXT_OF(macro)

/* Without the TSC's frequency an emulated boot can hang while calibrating it. In QEMU 7.2
 * cmpxchg16b can leave stray bits in the flags, which an interrupt then turns into a double fault,
 * so the kernel does without it. The rest halve the cost of starting a program, and give up only
 * defences that emulation does not have anyway. */
#define EMULATION_BOOT_ARGS                                                         \
    "tsc_early_khz=%u tsc=reliable no_timer_check clearcpuid=cx16 mitigations=off " \
    "init_on_alloc=0 audit=0 apparmor=0 norandmaps"

/* Without "arat" the guest believes that its timer halts with the CPU, and so ticks while idle. */
#define EMULATED_CPU "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16,+arat,-svm"

/* With a thread for each vCPU, QEMU 7.2 can keep its translation of code that another vCPU has
 * just changed. The guest's kernel patches itself, and then dies of an int3 that is long gone. */
static const char *accelerator(uint32_t vcpus)
{
    return vcpus > 1 ? "tcg,tb-size=64,thread=single" : "tcg,tb-size=64";
}

static int find_qemu(char **ret, struct error *err)
{
    if (!settings.allow_emulation)
        return error_set(
            err, ERR_FORBIDDEN,
            "emulation is not a security boundary; SPACE_ALLOW_EMULATION=1 permits it");
    return launch_find_program("SPACE_QEMU_BIN", settings.qemu_bin, "qemu-system-x86_64", ret, err);
}

static int qemu_version(struct helper_version *ret, struct error *err)
{
    AUTO_FREE char *program = NULL;
    return find_qemu(&program, err) ?: launch_read_version(program, ret, err);
}

static int open_tap(const char *name, struct error *err)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    strncpy(request.ifr_name, name, IFNAMSIZ - 1);
    AUTO_CLOSE int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0)
        return error_errno(err, errno, "open %s", name);
    return take_fd(&fd);
}

/* Leaves the descriptor open across exec, under the given number. */
static int pass_as(int number, int fd_or_error, struct error *err)
{
    if (fd_or_error < 0)
        return fd_or_error;
    AUTO_CLOSE int fd = fd_or_error;
    return dup2(fd, number) < 0 ? error_errno(err, errno, "pass a descriptor") : 0;
}

static int enter_jail(const struct helper_vm *vm, struct error *err)
{
    AUTO_CLOSE int root_fd = jail_open(vm, "root", O_PATH | O_DIRECTORY, err);
    if (root_fd < 0)
        return root_fd;
    uid_t id = jail_uid(vm);
    if (fchdir(root_fd) < 0 || setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 ||
        setresuid(id, id, id) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_errno(err, errno, "enter the jail");
    return 0;
}

static char *drive_options(const char *name)
{
    return xasprintf("id=%s,if=none,format=raw,file=%s,file.locking=off,discard=unmap,"
                     "werror=report,throttling.bps-total=%zu,throttling.iops-total=%" PRId64,
                     name, name, MIB(settings.disk_mib_per_s), settings.disk_ops_per_s);
}

/* They come last, so that the other devices are where they were before there were drives. */
static int exec_with_drives(const char *const *argv, struct error *err)
{
    static const char *const names[] = {DRIVE_NAME_LIST};
    size_t count = 0;
    while (argv[count])
        count++;
    AUTO_FREE const char **all = xcalloc(count + 4 * ARRAY_LEN(names) + 1, sizeof(*all));
    memcpy(all, argv, count * sizeof(*all));
    char *options[ARRAY_LEN(names)][2];
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        all[count++] = "-drive";
        all[count++] = options[i][0] = drive_options(names[i]);
        all[count++] = "-device";
        all[count++] = options[i][1] = xasprintf("virtio-blk-device,drive=%s", names[i]);
    }
    int result = launch_exec(all, err);
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        free(options[i][0]);
        free(options[i][1]);
    }
    return result;
}

static int qemu_exec(const struct helper_launch *launch, struct error *err)
{
    const struct helper_vm *vm = &launch->vm;
    AUTO_FREE char *program = NULL;
    if (find_qemu(&program, err) < 0 ||
        pass_as(QEMU_STATE_FD, jail_open(vm, "root/state", O_RDONLY, err), err) < 0 ||
        pass_as(QMP_FD, jail_listen(vm, err), err) < 0 ||
        pass_as(DATA_TAP_FD, open_tap(LINK_DATA_TAP, err), err) < 0 ||
        pass_as(CONTROL_TAP_FD, open_tap(LINK_CONTROL_TAP, err), err) < 0 ||
        enter_jail(vm, err) < 0)
        return error_failure(err->code);

    /* The mapping is private, so that a running guest's memory needs no room in the pool. A booted
     * guest maps its own empty file: what captures write there, it has its own copies of. */
    AUTO_FREE char *backend =
        xasprintf("memory-backend-file,id=ram,size=%uM,mem-path=%s,share=off", launch->memory_mib,
                  launch->restore ? "mapped-memory" : "memory");
    AUTO_FREE char *memory = xasprintf("%uM", launch->memory_mib);
    AUTO_FREE char *vcpus = xasprintf("%u", launch->vcpus);
    AUTO_FREE char *boot_args = xasprintf(BOOT_ARGS " reboot=t " EMULATION_BOOT_ARGS " %s",
                                          launch->tsc_khz, settings.guest_boot_args);
    AUTO_FREE char *drive = drive_options("disk");

    // NOLINTBEGIN(bugprone-suspicious-missing-comma): values are joined to their options
    /* clang-format off */
    const char *argv[] = {
        program, "-name", vm->id, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
        "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
        "-machine", "microvm,acpi=on,rtc=on,pit=off,pic=off,suppress-vmdesc=on,memory-backend=ram",
        "-accel", accelerator(launch->vcpus), "-cpu", EMULATED_CPU,
        "-smp", vcpus, "-m", memory, "-object", backend,
        "-global", "migration.send-configuration=off", "-global", "virtio-mmio.force-legacy=false",
        "-chardev", "socket,id=qmp,server=on,wait=off,fd=" NUMBER(QMP_FD), "-mon", "qmp,mode=control",
        "-serial", "stdio",
        "-drive", drive, "-device", "virtio-blk-device,drive=disk",
        "-netdev", "tap,id=data,fd=" NUMBER(DATA_TAP_FD),
        "-device", "virtio-net-device,netdev=data,mac=" LINK_DATA_GUEST_MAC,
        "-netdev", "tap,id=control,fd=" NUMBER(CONTROL_TAP_FD),
        "-device", "virtio-net-device,netdev=control,mac=" LINK_CONTROL_GUEST_MAC,
        launch->restore ? "-incoming" : "-kernel", launch->restore ? "defer" : "kernel",
        launch->restore ? NULL : "-initrd", "initramfs", "-append", boot_args,
        NULL,
    };
    /* clang-format on */
    // NOLINTEND(bugprone-suspicious-missing-comma)
    return launch->has_drives ? exec_with_drives(argv, err) : launch_exec(argv, err);
}

const struct launcher qemu_launcher = {
    .overhead_mib = 256,
    .version = qemu_version,
    .exec = qemu_exec,
};
