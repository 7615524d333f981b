/* Starting Firecracker under its jailer.
 *
 * By the time the jailer runs, the process is in the VM's cgroup and slot, and in PID, IPC and UTS
 * namespaces of its own. The jailer adds a mount namespace with the jail as its root, drops to the
 * slot's user, and becomes Firecracker, which installs its own seccomp filters. */
#include "base/fs.h"
#include "base/text.h"
#include "helper/cgroup.h"
#include "helper/jail.h"
#include "helper/launch.h"
#include "settings/settings.h"

#include <ctype.h>
#include <errno.h>
#include <grp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define FIRECRACKER_OLDEST "1.16.1"
#define PROGRAM_MAX_BYTES MIB(256)
#define PLACEHOLDER_BYTES MIB(1)

/* The jailer names a jail after the program, and copies the program into it. From a copy in the
 * pool that name is always the same and the copy is a reflink; nor can an upgrade of the host's
 * programs change them under a running node. */
static char *pool_copy_of(const char *name)
{
    return xasprintf("%s/vmm/%s", settings.pool_dir, name);
}

static int copy_to_pool(const char *source, const char *target, struct error *err)
{
    AUTO_BUF struct buf wanted = {0};
    AUTO_BUF struct buf present = {0};
    int result = fs_read(AT_FDCWD, source, PROGRAM_MAX_BYTES, &wanted, err);
    if (result < 0)
        return result;
    if (fs_read(AT_FDCWD, target, PROGRAM_MAX_BYTES, &present, err) == 0 &&
        present.length == wanted.length && memcmp(present.data, wanted.data, wanted.length) == 0)
        return 0;
    AUTO_FREE char *directory = xstrndup(target, strrchr(target, '/') - target);
    return fs_make_dirs(AT_FDCWD, directory, 0700, err)
               ?: fs_replace(AT_FDCWD, target, wanted.data, wanted.length, 0755, FS_SYNCED, err);
}

static int install(const char *setting_name, const char *setting, const char *name,
                   struct helper_version *ret, struct error *err)
{
    AUTO_FREE char *source = NULL;
    AUTO_FREE char *target = pool_copy_of(name);
    return launch_find_program(setting_name, setting, name, &source, err)
               ?: launch_read_version(source, ret, err) ?: copy_to_pool(source, target, err);
}

/* Of "Firecracker v1.16.1". */
static const char *number_of(const struct helper_version *version)
{
    const char *marker = strstr(version->text, " v");
    return marker ? marker + 2 : "";
}

/* Any release may change the format of snapshots, so each that the node has run is kept, in a
 * directory named after its number. NULL if the number is not fit to name one. */
static char *kept_copy_of(const char *name, const struct helper_version *version)
{
    const char *number = number_of(version);
    if (!isdigit((unsigned char)number[0]) ||
        !text_is_made_of(number, TEXT_LOWER TEXT_DIGITS ".-+", sizeof(version->text)))
        return NULL;
    return xasprintf("%s/vmm/%s/%s", settings.pool_dir, number, name);
}

static bool firecracker_keeps(const struct helper_version *version)
{
    AUTO_FREE char *firecracker = kept_copy_of("firecracker", version);
    return text_after(version->text, "Firecracker ") && firecracker &&
           access(firecracker, X_OK) == 0;
}

/* Firecracker goes last, since it stands for the pair. */
static int keep(const struct helper_version *version, struct error *err)
{
    static const char *const names[] = {"jailer", "firecracker"};
    int result = 0;
    for (size_t i = 0; i < ARRAY_LEN(names) && result == 0; i++) {
        AUTO_FREE char *source = pool_copy_of(names[i]);
        AUTO_FREE char *target = kept_copy_of(names[i], version);
        result = target ? copy_to_pool(source, target, err) : 0;
    }
    return result;
}

static char *program_of(const char *name, const struct helper_version *version)
{
    return firecracker_keeps(version) ? kept_copy_of(name, version) : pool_copy_of(name);
}

static int check_host(struct error *err)
{
    AUTO_CLOSE int kvm_fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (kvm_fd < 0)
        return error_errno(err, errno, "open /dev/kvm");
    struct statvfs pool;
    if (statvfs(settings.pool_dir, &pool) == 0 && pool.f_flag & (ST_NODEV | ST_NOEXEC))
        return error_set(err, ERR_PRECONDITION,
                         "jails need devices and programs, but %s is mounted nodev or noexec",
                         settings.pool_dir);
    return 0;
}

static int firecracker_version(struct helper_version *ret, struct error *err)
{
    struct helper_version jailer;
    if (install("SPACE_FIRECRACKER_BIN", settings.firecracker_bin, "firecracker", ret, err) < 0 ||
        install("SPACE_JAILER_BIN", settings.jailer_bin, "jailer", &jailer, err) < 0)
        return error_failure(err->code);
    if (!text_after(ret->text, "Firecracker ") ||
        strverscmp(number_of(ret), FIRECRACKER_OLDEST) < 0)
        return error_set(err, ERR_PRECONDITION,
                         "found \"%s\", but Firecracker " FIRECRACKER_OLDEST " or later is needed",
                         ret->text);
    if (!text_after(jailer.text, "Jailer ") || !text_equal(number_of(&jailer), number_of(ret)))
        return error_set(err, ERR_PRECONDITION, "found \"%s\", which is not the jailer of \"%s\"",
                         jailer.text, ret->text);
    return check_host(err) ?: keep(ret, err);
}

static int make_placeholder(const struct helper_vm *vm, const char *name, mode_t mode,
                            struct error *err)
{
    AUTO_CLOSE int root_fd = jail_open(vm, "root", O_PATH | O_DIRECTORY, err);
    if (root_fd < 0)
        return root_fd;
    AUTO_CLOSE int fd = openat(root_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0 || ftruncate(fd, PLACEHOLDER_BYTES) < 0 ||
        fchown(fd, jail_uid(vm), jail_uid(vm)) < 0)
        return error_errno(err, errno, "make drive %s", name);
    return 0;
}

static int firecracker_exec(const struct helper_launch *launch, struct error *err)
{
    const struct helper_vm *vm = &launch->vm;
    if (!launch->has_drives && (make_placeholder(vm, EARLY_DRIVE_WRITABLE, 0600, err) < 0 ||
                                make_placeholder(vm, EARLY_DRIVE_READ_ONLY, 0400, err) < 0))
        return error_failure(err->code);
    if (setgroups(0, NULL) < 0)
        return error_errno(err, errno, "drop groups");

    AUTO_FREE char *jailer = program_of("jailer", &launch->version);
    AUTO_FREE char *firecracker = program_of("firecracker", &launch->version);
    AUTO_FREE char *jails = xasprintf("%s/" JAILS_DIR, settings.pool_dir);
    AUTO_FREE char *uid = xasprintf("%u", jail_uid(vm));
    /* The jailer would move the process to its parent cgroup if that existed. */
    AUTO_FREE char *no_cgroup = xasprintf("%s/none", settings.cgroup_name);

    /* clang-format off */
    const char *argv[] = {
        jailer, "--id", vm->id, "--exec-file", firecracker, "--uid", uid, "--gid", uid,
        "--chroot-base-dir", jails,
        "--cgroup-version", cgroup_is_v2() ? "2" : "1", "--parent-cgroup", no_cgroup,
        "--resource-limit", "no-file=256",
        "--", "--api-sock", JAIL_SOCKET_NAME, "--level", "Warning",
        NULL,
    };
    /* clang-format on */
    return launch_exec(argv, err);
}

const struct launcher firecracker_launcher = {
    .overhead_mib = 64,
    .version = firecracker_version,
    .keeps = firecracker_keeps,
    .exec = firecracker_exec,
};
