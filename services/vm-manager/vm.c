#include "vm.h"

#include "agent.h"
#include "base/log.h"
#include "base/text.h"
#include "base/trace.h"
#include "lease.h"
#include "metrics/metrics.h"
#include "node.h"
#include "prefetch.h"
#include "settings/settings.h"
#include "store.pb-c.h"
#include "sweep.h"
#include "task.h"
#include "volumes.h"

#include <unistd.h>

/* A guest that floods its console gets at most a pipe's worth through in this time. */
#define CONSOLE_PAUSE_MS 100
#define EXIT_TIMEOUT_MS 10000
#define START_FAILED "vm_start_failed"

METRIC_HISTOGRAM(start_seconds, "space_vm_start_seconds",
                 "From nothing to the agent's first answer, by boot or restore and by result.",
                 "how", "result");
METRIC_COUNTER(failures, "space_vm_failures_total", "VMs that ended unasked.");

static LIST_HEAD(, vm) table;

static struct vm *vm_new(const struct vm_identity *identity)
{
    struct vm *vm = xcalloc(1, sizeof(*vm));
    vm->identity = *identity;
    vm->references = 1;
    vm->pid_fd = vm->console_fd = -1;
    LIST_INSERT_HEAD(&table, vm, table_link);
    return vm;
}

struct vm *vm_hold(struct vm *vm)
{
    vm->references++;
    return vm;
}

void vm_let_go(struct vm *vm)
{
    if (--vm->references == 0)
        free(vm);
}

const struct vm *vm_find(const char *id)
{
    const struct vm *vm;
    LIST_FOREACH(vm, &table, table_link)
        if (text_equal(vm->identity.id, id))
            return vm;
    return NULL;
}

static struct helper_vm helper_name(const struct vm *vm)
{
    struct helper_vm name = {.kind = vm->identity.driver->kind, .slot = vm->identity.slot};
    text_copy(name.id, sizeof(name.id), vm->identity.id);
    return name;
}

/* For the requests that give a descriptor. */
static int helper_open(const struct vm *vm, enum helper_request type, struct error *err)
{
    struct helper_vm name = helper_name(vm);
    struct privsep_message message = {.request = &name, .request_size = sizeof(name)};
    return privsep_call(node.helper, type, &message, err) ?: message.fd;
}

static struct helper_end kill_by_name(struct helper_vm name)
{
    struct error ignored;
    struct helper_end end = {0};
    struct privsep_message message = {&name, sizeof(name), &end, sizeof(end), -1};
    privsep_call(node.helper, HELPER_KILL, &message, &ignored);
    return end;
}

static struct helper_end helper_kill(const struct vm *vm)
{
    return kill_by_name(helper_name(vm));
}

int vm_connect_vmm(struct vm *vm, struct error *err)
{
    return helper_open(vm, HELPER_CONNECT_VMM, err);
}

int vm_slot_socket(struct vm *vm, struct error *err)
{
    return helper_open(vm, HELPER_SLOT_SOCKET, err);
}

int vm_save_dirty_pages(struct vm *vm, bool full, struct error *err)
{
    struct helper_capture request = {.vm = helper_name(vm), .full = full};
    struct privsep_message message = {.request = &request, .request_size = sizeof(request)};
    return privsep_call(node.helper, HELPER_SAVE_DIRTY_PAGES, &message, err);
}

bool vm_is_ending(const struct vm *vm)
{
    return vm->ended || host_process_is_ending(vm->pid_fd);
}

uint64_t vm_private_mib(const struct vm *vm)
{
    uint64_t size_mib;
    return host_process_private_mib(vm->pid_fd, &size_mib)
               ? MIN(size_mib, vm->identity.shape.memory_mib)
               : vm->identity.shape.memory_mib;
}

static void drain_console(struct vm *vm)
{
    char bytes[KIB(4)];
    ssize_t got;
    for (int i = 0; i < 16 && (got = read(vm->console_fd, bytes, sizeof(bytes))) > 0; i++)
        console_append(&vm->console, bytes, got);
}

static void read_console(void *arg)
{
    trace_end();
    struct vm *vm = arg;
    while (coro_wait_fd(vm->console_fd, WAIT_READ, NO_DEADLINE) == 0) {
        drain_console(vm);
        coro_sleep(CONSOLE_PAUSE_MS);
    }
}

static void mark_ended(struct vm *vm)
{
    vm->ended = true;
    vm_cut_links(vm);
}

static void explain_end(struct vm *vm)
{
    struct helper_end end = helper_kill(vm);
    drain_console(vm);
    char line[200];
    bool panicked = console_explain(&vm->console, line, sizeof(line));
    if (end.oom_kills > 0)
        text_copy(vm->failure, sizeof(vm->failure), "the host killed the VM for lack of memory");
    else if (panicked)
        text_format(vm->failure, sizeof(vm->failure), "the guest's kernel panicked: %s", line);
    else
        text_format(vm->failure, sizeof(vm->failure),
                    "the VMM was killed, or the guest shut down%s%s",
                    line[0] ? "; its last output: " : "", line);
}

static void watch_exit(void *arg)
{
    trace_end();
    struct vm *vm = arg;
    if (coro_wait_fd(vm->pid_fd, WAIT_READ, NO_DEADLINE) < 0)
        return;
    if (!vm->failure[0])
        explain_end(vm);
    if (vm->ended)
        return;
    mark_ended(vm);
    metric_add(&failures, 1);
    char trace[1024];
    console_trace(&vm->console, trace, sizeof(trace));
    log_warn("a VM has ended unasked", LOG_TEXT("vm", vm->identity.id),
             LOG_TEXT("why", vm->failure), LOG_TEXT("trace", trace));
    sweep_soon();
    if (vm->on_failure)
        vm->on_failure(vm->owner);
}

static int start_watching(struct vm *vm, struct error *err)
{
    int fd = helper_open(vm, HELPER_FIND_PROCESS, err);
    if (fd < 0)
        return fd;
    vm->pid_fd = fd;
    vm->watcher = coro_start(watch_exit, vm);
    if (vm->console_fd >= 0)
        vm->console_reader = coro_start(read_console, vm);
    return 0;
}

struct slot_order {
    struct vm *vm;
    const struct binding *binding;
};

static int prepare_slot(void *arg, struct error *err)
{
    const struct slot_order *order = arg;
    struct vm_identity *identity = &order->vm->identity;
    int result = network_acquire_slot(identity->id, &identity->slot, err);
    return result == 0 && order->binding ? network_bind(identity->id, order->binding, err) : result;
}

static int make_files(struct vm *vm, const struct vm_plan *plan, Store__VmFiles **ret,
                      struct error *err)
{
    Common__Shape shape = shape_to_message(&vm->identity.shape);
    Store__CreateVmRequest request = STORE__CREATE_VM_REQUEST__INIT;
    request.vm_id = vm->identity.id;
    request.drive_count = vm_has_drives(vm) ? DRIVE_COUNT : 0;
    request.writable_mapping = vm->identity.driver->needs_writable_mapping;
    if (vm_plan_restores(plan)) {
        request.source_case = STORE__CREATE_VM_REQUEST__SOURCE_SNAPSHOT_ID;
        request.snapshot_id = (char *)plan->snapshot_id;
    } else {
        request.source_case = STORE__CREATE_VM_REQUEST__SOURCE_BOOT;
        request.boot = &shape;
        request.disk_snapshot_id = (char *)(plan->snapshot_id ?: "");
    }
    return rpc_call(node.store, "CreateVm", &request, ret, deadline_in(PEER_TIMEOUT_MS), err);
}

static int make_jail(struct vm *vm, const struct vm_plan *plan, struct error *err)
{
    struct slot_order order = {vm, plan->binding};
    struct task slot;
    task_start(&slot, prepare_slot, &order);
    AUTO_MESSAGE Store__VmFiles *made = NULL;
    int result = make_files(vm, plan, &made, err) ?: volumes_refill(vm, plan->volumes, err);
    result = task_finish(&slot, result, err);
    if (result != 0)
        return result;

    const char *paths[JAIL_FILE_COUNT] = {
        [JAIL_DISK] = made->disk,           [JAIL_MEMORY] = made->memory,
        [JAIL_STATE] = made->state,         [JAIL_KERNEL] = made->kernel,
        [JAIL_INITRAMFS] = made->initramfs, [JAIL_MAPPED_MEMORY] = made->mapped_memory};
    for (size_t i = 0; i < DRIVE_COUNT; i++)
        paths[JAIL_FIRST_DRIVE + i] = i < made->n_drives ? made->drives[i] : "";
    struct helper_files files = {.vm = helper_name(vm)};
    for (size_t i = 0; i < JAIL_FILE_COUNT; i++)
        text_copy(files.paths[i], sizeof(files.paths[i]), paths[i]);
    struct privsep_message message = {.request = &files, .request_size = sizeof(files)};
    return privsep_call(node.helper, HELPER_MAKE_JAIL, &message, err);
}

static int launch(struct vm *vm, bool restore, struct error *err)
{
    int fd = helper_open(vm, HELPER_OPEN_CONSOLE, err);
    if (fd < 0)
        return fd;
    vm->console_fd = fd;

    struct helper_launch request = {.vm = helper_name(vm),
                                    .vcpus = vm->identity.shape.vcpus,
                                    .memory_mib = vm->identity.shape.memory_mib,
                                    .restore = restore,
                                    .has_drives = vm_has_drives(vm),
                                    .tsc_khz = node.host.tsc_khz,
                                    .version = vm->identity.vmm_version};
    struct privsep_message message = {.request = &request, .request_size = sizeof(request)};
    return privsep_call(node.helper, HELPER_LAUNCH, &message, err);
}

/* NULL if it cannot be done, which only costs time. */
static struct coro *start_prefetch(const struct vm *vm)
{
    struct error ignored;
    int fd = helper_open(vm, HELPER_OPEN_MAPPED_MEMORY, &ignored);
    return fd < 0 ? NULL : prefetch_start(fd);
}

/* What the VMM printed says why better than the call that then failed. This is no passing trouble,
 * for the caller to try again at once. */
static int start_failed(struct vm *vm, struct error *err)
{
    if (err->code == ERR_CANCELED || err->code == ERR_CAPACITY)
        return error_failure(err->code);
    if (lease_check(err) < 0)
        return error_failure(err->code);
    if (vm->pid_fd >= 0 && coro_wait_fd(vm->pid_fd, WAIT_READ, deadline_in(500)) == 0) {
        explain_end(vm);
        return error_reason(err, ERR_INTERNAL, START_FAILED, "%s", vm->failure);
    }
    char line[200];
    drain_console(vm);
    console_explain(&vm->console, line, sizeof(line));
    return error_reason(err, ERR_INTERNAL, START_FAILED, "%s%s%s", err->message,
                        line[0] ? "; the VM's last output: " : "", line);
}

bool vm_failed_to_start(const struct error *err)
{
    return text_equal(err->reason, START_FAILED);
}

int vm_start(const struct vm_identity *wanted, const struct vm_plan *plan, struct vm **ret,
             struct error *err)
{
    if (lease_check(err) < 0)
        return error_failure(err->code);
    const char *hostname = plan->activation ? plan->activation->hostname : NULL;
    bool restore = vm_plan_restores(plan);
    int64_t start_us = clock_us();
    struct vm *vm = vm_new(wanted);
    uuid_generate(vm->identity.id);
    vm->identity.epoch++;
    if (!wanted->vmm_version.text[0])
        vm->identity.vmm_version = node.vmm_version;
    vm->identity.machine_revision = wanted->machine_revision ?: wanted->driver->revision;
    vm->identity.tracks_dirty_pages = !settings.full_snapshots;

    const struct vmm_driver *driver = wanted->driver;
    int result = make_jail(vm, plan, err);
    struct coro *prefetch = result == 0 && plan->prefetch ? start_prefetch(vm) : NULL;
    result = result ?: launch(vm, restore, err);
    /* Only a VMM that exists by now is sure to be stopped with the rest when the lease runs out. */
    if (result == 0 && plan->activation)
        result = lease_check_create(plan->activation, err);
    int64_t deadline = deadline_in(plan->timeout_ms);
    if (result == 0 && (start_watching(vm, err) < 0 ||
                        (restore ? driver->restore : driver->boot)(vm, deadline, err) < 0 ||
                        agent_wait(vm, hostname, deadline, err) < 0))
        result = start_failed(vm, err);
    coro_stop(prefetch);

    metric_since(&start_seconds, start_us, restore ? "restore" : "boot", error_name(result));
    if (result < 0) {
        vm_destroy(vm);
        return error_wrap(err, "%s a VM", restore ? "restore" : "boot");
    }
    *ret = vm;
    return 0;
}

int vm_adopt(const struct vm_identity *identity, struct vm **ret, struct error *err)
{
    struct vm *vm = vm_new(identity);
    vm->pause_unknown = true;
    vm->console_fd = helper_open(vm, HELPER_OPEN_CONSOLE, err);
    int result = start_watching(vm, err);
    if (result == ERR_NOT_FOUND) {
        vm->ended = true;
        text_copy(vm->failure, sizeof(vm->failure),
                  "the VM ended while vm-manager was not running; the host or the stack may have "
                  "been shut down");
    } else if (result < 0) {
        vm_abandon(vm);
        return result;
    }
    *ret = vm;
    return 0;
}

static int set_paused(struct vm *vm, bool paused, struct error *err)
{
    if (vm->paused == paused && !vm->pause_unknown)
        return 0;
    const struct vmm_driver *driver = vm->identity.driver;
    bool shielded = coro_shield(true);
    int result = (paused ? driver->pause : driver->resume)(vm, deadline_in(PEER_TIMEOUT_MS), err);
    coro_shield(shielded);
    vm->pause_unknown = result < 0;
    if (result == 0)
        vm->paused = paused;
    return result;
}

int vm_pause(struct vm *vm, struct error *err)
{
    return set_paused(vm, true, err);
}

int vm_resume(struct vm *vm, struct error *err)
{
    return set_paused(vm, false, err);
}

void vm_abandon(struct vm *vm)
{
    if (!vm)
        return;
    mark_ended(vm);
    group_stop(&vm->spares.makers);
    coro_stop(vm->watcher);
    coro_stop(vm->console_reader);
    close_fd(&vm->pid_fd);
    close_fd(&vm->console_fd);
    LIST_REMOVE(vm, table_link);
    vm_let_go(vm);
}

void vm_kill(struct vm *vm)
{
    mark_ended(vm);
    helper_kill(vm);
}

int vm_fail(struct vm *vm, struct error *err)
{
    helper_kill(vm);
    int result = coro_wait_fd(vm->pid_fd, WAIT_READ, deadline_in(EXIT_TIMEOUT_MS));
    if (result < 0)
        return wait_error(err, result, "wait for the VMM to end");
    coro_join(take(&vm->watcher));
    return 0;
}

void vm_fail_all(const char *why)
{
    AUTO_FREE struct helper_vm *names = NULL;
    size_t count = 0;
    struct vm *vm;
    LIST_FOREACH(vm, &table, table_link) {
        names = xreallocarray(names, count + 1, sizeof(*names));
        names[count++] = helper_name(vm);
        if (vm->ended)
            continue;
        text_copy(vm->failure, sizeof(vm->failure), why);
        mark_ended(vm);
        if (vm->on_failure)
            vm->on_failure(vm->owner);
    }
    for (size_t i = 0; i < count; i++)
        kill_by_name(names[i]);
    sweep_soon();
    node_changed();
}

void vm_destroy(struct vm *vm)
{
    if (!vm)
        return;
    bool shielded = coro_shield(true);
    vm_kill(vm);
    if (vm->pid_fd >= 0 && coro_wait_fd(vm->pid_fd, WAIT_READ, deadline_in(EXIT_TIMEOUT_MS)) < 0)
        log_warn("a killed VMM is slow to end", LOG_TEXT("vm", vm->identity.id));
    coro_shield(shielded);
    vm_abandon(vm);
    sweep_soon();
}

void vm_release(struct vm *vm)
{
    vm_kill(vm);
    vm_abandon(vm);
    sweep_soon();
}
