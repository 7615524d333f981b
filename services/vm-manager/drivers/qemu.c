/* QEMU's microvm machine in software emulation. Its command line is in qemu_launch.c.
 *
 * Guest memory is a mapped file whose changes the helper can see, so a snapshot needs only the
 * devices' state from QEMU. xen-save-devices-state writes that; despite its name it needs no Xen.
 */
#include "drivers/qemu_launch.h"
#include "drivers/qmp.h"
#include "drivers/vmm.h"
#include "guest/versions.h"
#include "vm.h"

#define AUTO_QMP AUTO(qmp_close)

static int open_monitor(struct vm *vm, struct qmp *qmp, int64_t deadline, struct error *err)
{
    *qmp = (struct qmp){.fd = vm_connect_vmm(vm, err), .deadline = deadline};
    return qmp->fd < 0 ? qmp->fd : qmp_greet(qmp, err);
}

static int execute(struct vm *vm, const char *command, const char *arguments, int64_t deadline,
                   struct error *err)
{
    AUTO_QMP struct qmp qmp;
    return open_monitor(vm, &qmp, deadline, err) ?: qmp_execute(&qmp, command, arguments, err);
}

static int qemu_resume(struct vm *vm, int64_t deadline, struct error *err)
{
    return execute(vm, "cont", NULL, deadline, err);
}

static int qemu_pause(struct vm *vm, int64_t deadline, struct error *err)
{
    return execute(vm, "stop", NULL, deadline, err);
}

static int qemu_restore(struct vm *vm, int64_t deadline, struct error *err)
{
    /* The state says "running", so the guest resumes as soon as it has loaded. */
    AUTO_QMP struct qmp qmp;
    return open_monitor(vm, &qmp, deadline, err)
               ?: qmp_execute(&qmp, "migrate-incoming", "{\"uri\":\"" QEMU_STATE_URI "\"}", err)
               ?: qmp_wait_resumed(&qmp, err);
}

/* Every page written since the restore is looked at each time. Only a capture that is not full
 * skips those that the file seems to have already. */
static int qemu_capture(struct vm *vm, bool full, int64_t deadline, struct error *err)
{
    /* The copy occupies one of the few helpers, which commands need too. */
    static struct lock copying;
    int result = lock_acquire(&copying, deadline);
    if (result < 0)
        return wait_error(err, result, "wait for another capture");
    result = vm_save_dirty_pages(vm, full, err);
    lock_release(&copying);
    return result
               ?: execute(vm, "xen-save-devices-state", "{\"filename\":\"state\",\"live\":false}",
                          deadline, err);
}

static int qemu_grow_drive(struct vm *vm, uint32_t drive, uint32_t size_mib, int64_t deadline,
                           struct error *err)
{
    static const char *const names[] = {DRIVE_NAME_LIST};
    AUTO_FREE char *arguments =
        xasprintf("{\"device\":\"%s\",\"size\":%zu}", names[drive], MIB(size_mib));
    return execute(vm, "block_resize", arguments, deadline, err);
}

const struct vmm_driver qemu_driver = {
    .kind = VMM_QEMU,
    .runtime = "qemu-emulated",
    .revision = MACHINE_REVISION,
    .needs_writable_mapping = true,
    /* QEMU boots by itself; an answer to "cont" shows that it has. */
    .boot = qemu_resume,
    .restore = qemu_restore,
    .pause = qemu_pause,
    .resume = qemu_resume,
    .capture = qemu_capture,
    .grow_drive = qemu_grow_drive,
};
