/* A VM is whole once it has its "origin": a symlink, never followed, whose text is one of
 *
 *     snapshot <id>
 *     boot <template digest> <memory MiB> <disk MiB> <boot digest>
 *     boot disk:<snapshot id> <memory MiB> <disk MiB> <boot digest>
 *
 * A symlink appears with its text in one step, even across a power cut, and needs no sync. */
#include "vms.h"

#include "boot.h"
#include "files.h"
#include "snapshots.h"
#include "templates.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/message.h"
#include "base/text.h"
#include "guest/drives.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ORIGIN "origin"
#define ORIGIN_SIZE 256
#define VM_FILE_MODE 0660

const char *const vm_files[VM_FILE_COUNT] = {"disk", "memory", "state"};
const char *const vm_drives[DRIVE_COUNT] = {DRIVE_NAME_LIST};

static int check_id(const char *id, struct error *err)
{
    return uuid_is_valid(id) ? 0 : error_set(err, ERR_INVALID, "malformed VM id");
}

static int read_origin(const struct pool *pool, const char *id, char origin[ORIGIN_SIZE],
                       struct error *err)
{
    AUTO_FREE char *path = xasprintf("vms/%s/" ORIGIN, id);
    ssize_t length = readlinkat(pool->fd, path, origin, ORIGIN_SIZE - 1);
    origin[MAX(length, 0)] = '\0';
    if (length >= 0)
        return 0;
    if (errno == ENOENT || errno == ENOTDIR)
        return error_set(err, ERR_NOT_FOUND, "this node has no files of VM %s", id);
    return error_errno(err, errno, "read %s", path);
}

/* The boot digest that an origin ends with; NULL for a VM from a snapshot. */
static const char *boot_digest_of(const char *origin)
{
    const char *last_word = strrchr(origin, ' ');
    return last_word && text_after(origin, "boot ") ? last_word + 1 : NULL;
}

static bool boots(const Store__CreateVmRequest *request)
{
    return request->source_case == STORE__CREATE_VM_REQUEST__SOURCE_BOOT;
}

static char *origin_for(const Store__CreateVmRequest *request, const char *boot_digest)
{
    if (!boots(request))
        return xasprintf("snapshot %s", request->snapshot_id);
    bool saved = request->disk_snapshot_id[0];
    return xasprintf("boot %s%s %u %u %s", saved ? "disk:" : "",
                     saved ? request->disk_snapshot_id : request->boot->template_digest,
                     request->boot->memory_mib, request->boot->disk_mib, boot_digest);
}

static int check_request(const Store__CreateVmRequest *request, struct error *err)
{
    if (check_id(request->vm_id, err) < 0)
        return err->code;
    if (request->drive_count > DRIVE_COUNT)
        return error_set(err, ERR_INVALID, "a VM has at most %d drives", DRIVE_COUNT);
    if (request->disk_snapshot_id[0] && !boots(request))
        return error_set(err, ERR_INVALID, "a snapshot's disk needs a shape to boot");
    if (request->source_case == STORE__CREATE_VM_REQUEST__SOURCE_SNAPSHOT_ID)
        return snapshots_check_id(request->snapshot_id, err);
    if (!boots(request) || !request->boot)
        return error_set(err, ERR_INVALID, "a VM needs a shape to boot or a snapshot to restore");
    if (request->boot->memory_mib == 0)
        return error_set(err, ERR_INVALID, "a VM needs memory");
    return 0;
}

static int open_image(const struct pool *pool, const Store__CreateVmRequest *request,
                      struct error *err)
{
    if (!request->disk_snapshot_id[0])
        return templates_open(pool, request->boot->template_digest, err);
    AUTO_CLOSE int fd = snapshots_open(pool, request->disk_snapshot_id, err);
    return fd < 0 ? fd : fs_open_beneath(fd, vm_files[VM_DISK], O_RDONLY, 0, err);
}

static int fill_to_boot(const struct pool *pool, const Store__CreateVmRequest *request, int dir_fd,
                        struct error *err)
{
    const Common__Shape *shape = request->boot;
    const char *source = request->disk_snapshot_id[0] ? "snapshot" : "template";
    AUTO_CLOSE int image_fd = open_image(pool, request, err);
    if (image_fd < 0)
        return image_fd;
    struct stat image;
    if (fstat(image_fd, &image) < 0)
        return error_errno(err, errno, "examine the %s", source);
    if (MIB(shape->disk_mib) < (size_t)image.st_size)
        return error_set(err, ERR_INVALID, "a disk of %u MiB is too small: the %s needs %zu MiB",
                         shape->disk_mib, source, ((size_t)image.st_size + MIB(1) - 1) / MIB(1));

    AUTO_CLOSE int disk = files_clone_fd(image_fd, dir_fd, vm_files[VM_DISK], VM_FILE_MODE, err);
    if (disk < 0 || files_resize(disk, MIB(shape->disk_mib), err) < 0)
        return err->code;
    AUTO_CLOSE int memory = files_create(dir_fd, vm_files[VM_MEMORY], VM_FILE_MODE, err);
    if (memory < 0 || files_resize(memory, MIB(shape->memory_mib), err) < 0)
        return err->code;
    AUTO_CLOSE int state = files_create(dir_fd, vm_files[VM_STATE], VM_FILE_MODE, err);
    return MIN(state, 0);
}

static int fill_to_restore(const struct pool *pool, const Store__CreateVmRequest *request,
                           int dir_fd, struct error *err)
{
    AUTO_CLOSE int snapshot_fd = snapshots_open(pool, request->snapshot_id, err);
    if (snapshot_fd < 0)
        return snapshot_fd;
    if (faccessat(snapshot_fd, vm_files[VM_MEMORY], F_OK, 0) < 0 && errno == ENOENT)
        return error_reason(err, ERR_PRECONDITION, "snapshot_disk_only",
                            "snapshot %s has no memory, so it can only be booted",
                            request->snapshot_id);
    for (size_t i = 0; i < VM_FILE_COUNT; i++) {
        AUTO_CLOSE int fd =
            files_clone(snapshot_fd, vm_files[i], dir_fd, vm_files[i], VM_FILE_MODE, err);
        if (fd < 0)
            return fd;
    }
    return snapshots_map(pool, request->snapshot_id, request->writable_mapping, err);
}

static int fill(const struct pool *pool, const Store__CreateVmRequest *request, struct error *err)
{
    AUTO_FREE char *path = xasprintf("vms/%s", request->vm_id);
    AUTO_CLOSE int dir_fd = files_make_dir(pool->fd, path, err);
    if (dir_fd < 0)
        return dir_fd;
    int result = boots(request) ? fill_to_boot(pool, request, dir_fd, err)
                                : fill_to_restore(pool, request, dir_fd, err);
    for (size_t i = 0; i < request->drive_count && result == 0; i++) {
        AUTO_CLOSE int fd = files_create(dir_fd, vm_drives[i], VM_FILE_MODE, err);
        result = MIN(fd, 0);
    }
    if (result < 0)
        return result;

    AUTO_FREE char *origin = origin_for(request, pool->boot_digest);
    if (symlinkat(origin, dir_fd, ORIGIN) < 0)
        return error_errno(err, errno, "finish %s", path);
    return 0;
}

static int build(const struct pool *pool, const Store__CreateVmRequest *request, struct error *err)
{
    if (vms_delete(pool, request->vm_id, err) < 0 || pool_check_room(pool, 0, err) < 0)
        return err->code;
    if (fill(pool, request, err) == 0)
        return 0;

    struct error undo;
    if (vms_delete(pool, request->vm_id, &undo) < 0)
        log_warn("cannot remove a half-made VM", LOG_ERROR(&undo));
    return error_failure(err->code);
}

static Store__VmFiles *name_files(const Store__CreateVmRequest *request, const char *boot_digest)
{
    Store__VmFiles *files = xmalloc(sizeof(*files));
    store__vm_files__init(files);
    files->disk = xasprintf("vms/%s/%s", request->vm_id, vm_files[VM_DISK]);
    files->memory = xasprintf("vms/%s/%s", request->vm_id, vm_files[VM_MEMORY]);
    files->state = xasprintf("vms/%s/%s", request->vm_id, vm_files[VM_STATE]);
    files->n_drives = request->drive_count;
    files->drives = xcalloc(files->n_drives + 1, sizeof(char *));
    for (size_t i = 0; i < files->n_drives; i++)
        files->drives[i] = xasprintf("vms/%s/%s", request->vm_id, vm_drives[i]);
    if (boots(request)) {
        files->kernel = xasprintf("boot/%s/" BOOT_KERNEL, boot_digest);
        files->initramfs = xasprintf("boot/%s/" BOOT_INITRAMFS, boot_digest);
    } else {
        files->mapped_memory = xasprintf("mapped/%s", request->snapshot_id);
    }
    return files;
}

int vms_create(const struct pool *pool, const Store__CreateVmRequest *request, Store__VmFiles **ret,
               struct error *err)
{
    if (check_request(request, err) < 0)
        return err->code;

    char origin[ORIGIN_SIZE];
    const char *boot_digest = pool->boot_digest;
    int result = read_origin(pool, request->vm_id, origin, err);
    if (result == ERR_NOT_FOUND) {
        result = build(pool, request, err);
    } else if (result == 0) {
        /* The kernel may have changed since, and the VM keeps the one that it was given. */
        boot_digest = boot_digest_of(origin) ?: boot_digest;
        AUTO_FREE char *wanted = origin_for(request, boot_digest);
        if (!text_equal(origin, wanted))
            return error_set(err, ERR_CONFLICT, "VM %s exists, from: %s", request->vm_id, origin);
    }
    if (result < 0)
        return result;
    *ret = name_files(request, boot_digest);
    return 0;
}

/* Only unlinks, for which btrfs keeps a reserve. A rename could fail on a full pool. */
static int remove_entry(const struct pool *pool, const char *name, struct error *err)
{
    AUTO_FREE char *path = xasprintf("vms/%s", name);
    AUTO_FREE char *origin = xasprintf("%s/" ORIGIN, path);
    if (unlinkat(pool->fd, origin, 0) < 0 && errno != ENOENT && errno != ENOTDIR)
        return error_errno(err, errno, "remove %s", origin);
    return fs_remove_tree(pool->fd, path, err);
}

int vms_delete(const struct pool *pool, const char *id, struct error *err)
{
    return check_id(id, err) < 0 ? err->code : remove_entry(pool, id, err);
}

int vms_list(const struct pool *pool, Store__VmList **ret, struct error *err)
{
    struct fs_names ids;
    if (fs_list(pool->fd, "vms", &ids, err) < 0)
        return err->code;
    Store__VmList *list = xmalloc(sizeof(*list));
    store__vm_list__init(list);
    list->vm_ids = ids.names;
    list->n_vm_ids = ids.count;
    *ret = list;
    return 0;
}

int vms_open(const struct pool *pool, const char *id, struct error *err)
{
    char origin[ORIGIN_SIZE];
    if (check_id(id, err) < 0 || read_origin(pool, id, origin, err) < 0)
        return err->code;
    AUTO_FREE char *path = xasprintf("vms/%s", id);
    return files_open_dir(pool->fd, path, err);
}

char *vms_source_snapshot(const struct pool *pool, const char *id)
{
    char origin[ORIGIN_SIZE];
    struct error ignored;
    read_origin(pool, id, origin, &ignored);
    const char *source = text_after(origin, "snapshot ") ?: text_after(origin, "boot disk:");
    return source ? xstrndup(source, strcspn(source, " ")) : NULL;
}

int vms_use_boot_set(const struct pool *pool, const char *digest, struct error *err)
{
    AUTO(fs_names_free) struct fs_names ids = {0};
    if (fs_list(pool->fd, "vms", &ids, err) < 0)
        return err->code;

    for (size_t i = 0; i < ids.count; i++) {
        char origin[ORIGIN_SIZE];
        int result = read_origin(pool, ids.names[i], origin, err);
        if (result < 0 && result != ERR_NOT_FOUND)
            return result;
        if (text_equal(boot_digest_of(origin) ?: "", digest))
            return 1;
    }
    return 0;
}

int vms_sweep(const struct pool *pool, struct error *err)
{
    AUTO(fs_names_free) struct fs_names ids = {0};
    if (fs_list(pool->fd, "vms", &ids, err) < 0)
        return err->code;

    for (size_t i = 0; i < ids.count; i++) {
        char origin[ORIGIN_SIZE];
        int result = read_origin(pool, ids.names[i], origin, err);
        if (result == 0)
            continue;
        if (result != ERR_NOT_FOUND || remove_entry(pool, ids.names[i], err) < 0)
            return err->code;
        log_info("swept a half-made VM", LOG_TEXT("vm", ids.names[i]));
    }
    return 0;
}
