/* spaceport-vm-manager-helper: the part of vm-manager that stays root. It parses nothing that a
 * guest or a VMM has written; it makes jails and cgroups, starts VMMs, and hands back descriptors.
 */
#include "base/mem.h"
#include "guest/link.h"
#include "helper/cgroup.h"
#include "helper/dirty_pages.h"
#include "helper/fence.h"
#include "helper/jail.h"
#include "helper/launch.h"
#include "helper/slot.h"
#include "privsep/privsep.h"
#include "settings/settings.h"

#include <fcntl.h>
#include <string.h>

static const struct launcher *const launchers[VMM_KIND_COUNT] = {
    [VMM_FIRECRACKER] = &firecracker_launcher, [VMM_QEMU] = &qemu_launcher};

static int refuse(struct error *err)
{
    return error_set(err, ERR_INVALID, "the helper refuses a malformed request");
}

/* uuid_is_valid() reads no further than UUID_SIZE. */
static bool vm_is_valid(const struct helper_vm *vm)
{
    return uuid_is_valid(vm->id) && vm->kind < VMM_KIND_COUNT && vm->slot < SLOT_COUNT_MAX;
}

static int hand_over(struct privsep_message *message, int fd_or_error)
{
    message->fd = MAX(fd_or_error, -1);
    return MIN(fd_or_error, 0);
}

static int vmm_version(struct privsep_message *message, struct error *err)
{
    const struct helper_vmm *vmm = message->request;
    return vmm->kind < VMM_KIND_COUNT ? launchers[vmm->kind]->version(message->reply, err)
                                      : refuse(err);
}

static bool version_is_valid(const struct helper_version *version)
{
    return memchr(version->text, '\0', sizeof(version->text));
}

static int find_kept_vmm(struct privsep_message *message, struct error *err)
{
    const struct helper_kept *request = message->request;
    if (request->kind >= VMM_KIND_COUNT || !version_is_valid(&request->version))
        return refuse(err);
    const struct launcher *launcher = launchers[request->kind];
    return launcher->keeps && launcher->keeps(&request->version)
               ? 0
               : error_set(err, ERR_NOT_FOUND, "the node has no copy of that VMM");
}

static int make_jail(struct privsep_message *message, struct error *err)
{
    const struct helper_files *files = message->request;
    for (size_t i = 0; i < JAIL_FILE_COUNT; i++)
        if (!memchr(files->paths[i], '\0', sizeof(files->paths[i])))
            return refuse(err);
    return vm_is_valid(&files->vm) ? jail_make(files, err) : refuse(err);
}

static int open_console(struct privsep_message *message, struct error *err)
{
    const struct helper_vm *vm = message->request;
    return vm_is_valid(vm) ? hand_over(message, jail_open_console(vm, O_RDWR, err)) : refuse(err);
}

static int open_mapped_memory(struct privsep_message *message, struct error *err)
{
    const struct helper_vm *vm = message->request;
    return vm_is_valid(vm) ? hand_over(message, jail_open_mapped_memory(vm, err)) : refuse(err);
}

static int launch(struct privsep_message *message, struct error *err)
{
    const struct helper_launch *request = message->request;
    if (!vm_is_valid(&request->vm) || request->vcpus < 1 || request->vcpus > VM_VCPUS_MAX ||
        request->memory_mib < VM_MEMORY_MIB_MIN || request->memory_mib > VM_MEMORY_MIB_MAX ||
        !version_is_valid(&request->version))
        return refuse(err);
    return launch_vmm(launchers[request->vm.kind], request, err);
}

static int find_process(struct privsep_message *message, struct error *err)
{
    const struct helper_vm *vm = message->request;
    return vm_is_valid(vm) ? hand_over(message, cgroup_open_process(vm->id, err)) : refuse(err);
}

static int connect_vmm(struct privsep_message *message, struct error *err)
{
    const struct helper_vm *vm = message->request;
    return vm_is_valid(vm) ? hand_over(message, jail_connect(vm, err)) : refuse(err);
}

static int make_slot_socket(struct privsep_message *message, struct error *err)
{
    const struct helper_vm *vm = message->request;
    return vm_is_valid(vm) ? hand_over(message, slot_socket(vm->slot, err)) : refuse(err);
}

static int save_dirty_pages(struct privsep_message *message, struct error *err)
{
    const struct helper_capture *request = message->request;
    return vm_is_valid(&request->vm) ? dirty_pages_save(&request->vm, request->full, err)
                                     : refuse(err);
}

static int kill_vm(struct privsep_message *message, struct error *err)
{
    const struct helper_vm *vm = message->request;
    if (!vm_is_valid(vm))
        return refuse(err);
    cgroup_kill(vm->id);
    ((struct helper_end *)message->reply)->oom_kills = cgroup_oom_kills(vm->id);
    return 0;
}

/* The jail goes last, so that the list of jails names all that is left to remove. */
static int remove_vm(struct privsep_message *message, struct error *err)
{
    const struct helper_vm *vm = message->request;
    if (!vm_is_valid(vm))
        return refuse(err);
    cgroup_kill(vm->id);
    return cgroup_remove(vm->id, err) ?: jail_remove(vm, err);
}

static int extend_lease(struct privsep_message *message, struct error *err)
{
    const struct helper_lease *asked = message->request;
    return fence_extend(asked->until_ms, &((struct helper_lease *)message->reply)->until_ms, err);
}

static int remove_lease(UNUSED struct privsep_message *message, struct error *err)
{
    return fence_remove(err);
}

static const struct privsep_handler handlers[HELPER_REQUEST_COUNT] = {
    [HELPER_VMM_VERSION] = {sizeof(struct helper_vmm), sizeof(struct helper_version), vmm_version},
    [HELPER_FIND_KEPT_VMM] = {sizeof(struct helper_kept), 0, find_kept_vmm},
    [HELPER_MAKE_JAIL] = {sizeof(struct helper_files), 0, make_jail},
    [HELPER_OPEN_CONSOLE] = {sizeof(struct helper_vm), 0, open_console},
    [HELPER_OPEN_MAPPED_MEMORY] = {sizeof(struct helper_vm), 0, open_mapped_memory},
    [HELPER_LAUNCH] = {sizeof(struct helper_launch), 0, launch},
    [HELPER_FIND_PROCESS] = {sizeof(struct helper_vm), 0, find_process},
    [HELPER_CONNECT_VMM] = {sizeof(struct helper_vm), 0, connect_vmm},
    [HELPER_SLOT_SOCKET] = {sizeof(struct helper_vm), 0, make_slot_socket},
    [HELPER_SAVE_DIRTY_PAGES] = {sizeof(struct helper_capture), 0, save_dirty_pages},
    [HELPER_KILL] = {sizeof(struct helper_vm), sizeof(struct helper_end), kill_vm},
    [HELPER_REMOVE] = {sizeof(struct helper_vm), 0, remove_vm},
    [HELPER_EXTEND_LEASE] = {sizeof(struct helper_lease), sizeof(struct helper_lease),
                             extend_lease},
    [HELPER_REMOVE_LEASE] = {0, 0, remove_lease},
};

static int init(struct error *err)
{
    return jail_init(err) ?: cgroup_init(err);
}

int main(void)
{
    return privsep_serve("vm-manager-helper", FOR_VM_MANAGER, init, handlers, ARRAY_LEN(handlers));
}
