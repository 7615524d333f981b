#include "helper/jail.h"

#include "base/fs.h"
#include "base/text.h"
#include "settings/settings.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define CONSOLE_NAME "console"

static const char *const vmm_names[] = VMM_NAMES;
static const char *const file_names[] = JAIL_FILE_NAMES;

static int pool_fd = -1;

int jail_init(struct error *err)
{
    struct stat status;
    pool_fd = open(settings.pool_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (pool_fd < 0 || fstat(pool_fd, &status) < 0)
        return error_errno(err, errno, "SPACE_POOL_DIR=%s", settings.pool_dir);
    if (status.st_uid != 0 || status.st_mode & (S_IWGRP | S_IWOTH))
        return error_set(err, ERR_INVALID, "SPACE_POOL_DIR=%s must be writable by root alone",
                         settings.pool_dir);

    /* vm-manager lists these, to find what is left over. It cannot enter a jail. */
    for (size_t kind = 0; kind < VMM_KIND_COUNT; kind++) {
        AUTO_FREE char *path = xasprintf(JAILS_DIR "/%s", vmm_names[kind]);
        if (fs_make_dirs(pool_fd, path, 0755, err) < 0)
            return error_failure(err->code);
    }
    return 0;
}

uid_t jail_uid(const struct helper_vm *vm)
{
    return settings.vm_uid_base + vm->slot;
}

static char *jail_path(const struct helper_vm *vm, const char *path)
{
    return xasprintf(JAILS_DIR "/%s/%s%s%s", vmm_names[vm->kind], vm->id, path ? "/" : "",
                     path ?: "");
}

int jail_open(const struct helper_vm *vm, const char *path, int flags, struct error *err)
{
    AUTO_FREE char *whole = jail_path(vm, path);
    return fs_open_beneath(pool_fd, whole, flags, 0, err);
}

static bool is_a_vms_file(const char *path)
{
    return text_after(path, "vms/") && !strstr(path, "..");
}

static int link_file(int store_fd, const char *path, int root_fd, enum jail_file file, uid_t uid,
                     struct error *err)
{
    AUTO_CLOSE int fd = fs_open_beneath(store_fd, path, O_PATH, 0, err);
    if (fd < 0)
        return fd;
    /* A file is given away only while it is the store's and has no other name, so that neither a
     * shared file nor another VM's can be. */
    struct stat store, status;
    bool own = file < JAIL_OWN_FILES;
    if (fstat(store_fd, &store) < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        status.st_uid != store.st_uid || (own && (status.st_nlink != 1 || !is_a_vms_file(path))))
        return error_set(err, ERR_FORBIDDEN, "%s cannot be a VM's %s", path, file_names[file]);

    if (linkat(fd, "", root_fd, file_names[file], AT_EMPTY_PATH) < 0 ||
        (own && fchownat(fd, "", uid, (gid_t)-1, AT_EMPTY_PATH) < 0))
        return error_errno(err, errno, "link %s into a jail", path);
    return 0;
}

int jail_make(const struct helper_files *files, struct error *err)
{
    const struct helper_vm *vm = &files->vm;
    AUTO_FREE char *jail = jail_path(vm, NULL);
    AUTO_FREE char *root = jail_path(vm, "root");
    AUTO_FREE char *console = jail_path(vm, CONSOLE_NAME);
    if (mkdirat(pool_fd, jail, 0700) < 0 || mkdirat(pool_fd, root, 0755) < 0 ||
        mkfifoat(pool_fd, console, 0600) < 0)
        return error_errno(err, errno, "make a jail");

    AUTO_CLOSE int store_fd = fs_open_beneath(pool_fd, "store", O_PATH | O_DIRECTORY, 0, err);
    AUTO_CLOSE int root_fd = store_fd < 0 ? store_fd : jail_open(vm, "root", O_PATH, err);
    if (root_fd < 0)
        return root_fd;
    for (enum jail_file file = 0; file < JAIL_FILE_COUNT; file++) {
        const char *path = files->paths[file];
        int result = path[0] ? link_file(store_fd, path, root_fd, file, jail_uid(vm), err) : 0;
        if (result < 0)
            return result;
    }
    return 0;
}

int jail_remove(const struct helper_vm *vm, struct error *err)
{
    AUTO_FREE char *jail = jail_path(vm, NULL);
    return fs_remove_tree(pool_fd, jail, err);
}

int jail_open_console(const struct helper_vm *vm, int access_mode, struct error *err)
{
    return jail_open(vm, CONSOLE_NAME, access_mode | O_NONBLOCK, err);
}

int jail_open_mapped_memory(const struct helper_vm *vm, struct error *err)
{
    /* A VMM that has started could have put anything under that name. */
    struct stat status;
    AUTO_FREE char *path = xasprintf("root/%s", file_names[JAIL_MAPPED_MEMORY]);
    AUTO_CLOSE int fd = jail_open(vm, path, O_RDONLY | O_NONBLOCK, err);
    if (fd >= 0 && (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)))
        return error_set(err, ERR_FORBIDDEN, "the mapped memory is not a file");
    return take_fd(&fd);
}

/* A jail's path is too long for a socket's address; its descriptor's is not. */
static struct sockaddr_un address_at(int fd, const char *suffix)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    text_format(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d%s", fd, suffix);
    return address;
}

int jail_listen(const struct helper_vm *vm, struct error *err)
{
    AUTO_CLOSE int root_fd = jail_open(vm, "root", O_PATH, err);
    if (root_fd < 0)
        return root_fd;
    struct sockaddr_un address = address_at(root_fd, "/" JAIL_SOCKET_NAME);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, 8) < 0)
        return error_errno(err, errno, "make the VMM's socket");
    return take_fd(&fd);
}

int jail_connect(const struct helper_vm *vm, struct error *err)
{
    AUTO_CLOSE int name_fd = jail_open(vm, "root/" JAIL_SOCKET_NAME, O_PATH, err);
    if (name_fd < 0)
        return error_set(err, ERR_UNAVAILABLE, "the VMM has no API socket");
    struct sockaddr_un address = address_at(name_fd, "");
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return error_errno(err, errno == EAGAIN ? ECONNREFUSED : errno, "connect to the VMM");
    return take_fd(&fd);
}
