#include "table.h"

#include "base/log.h"
#include "base/text.h"
#include "capacity.h"
#include "lease.h"
#include "metrics/metrics.h"
#include "node.h"
#include "record_file.h"
#include "runtime.h"
#include "settings/settings.h"
#include "settle.h"

#include <inttypes.h>
#include <search.h>
#include <string.h>

/* How long the generation of a sandbox with no VM is kept: far longer than a request can be in
 * flight. If one did come later and made a VM, the scheduler would find it and end it again. */
#define TOMBSTONE_MS 600000

METRIC_GAUGE(running_count, "space_sandboxes_running", "Sandboxes whose VM is running or paused.");

static struct {
    LIST_HEAD(, sandbox) list;
    void *index; /* a tsearch() tree; a sandbox begins with its id */
    struct coro *janitor;
} sandboxes;

static int compare_ids(const void *a, const void *b)
{
    return strcmp(a, b);
}

struct sandbox *table_find(const char *id)
{
    struct sandbox **found = tfind(id, &sandboxes.index, compare_ids);
    return found ? *found : NULL;
}

static struct sandbox *add(const char *id)
{
    struct sandbox *sandbox = xcalloc(1, sizeof(*sandbox));
    text_copy(sandbox->id, sizeof(sandbox->id), id);
    sandbox->used_ms = clock_ms();
    if (!tsearch(sandbox, &sandboxes.index, compare_ids))
        abort();
    LIST_INSERT_HEAD(&sandboxes.list, sandbox, link);
    return sandbox;
}

static void forget(struct sandbox *sandbox)
{
    tdelete(sandbox, &sandboxes.index, compare_ids);
    LIST_REMOVE(sandbox, link);
    free(sandbox);
}

int sandbox_record(struct sandbox *sandbox, struct error *err)
{
    struct record record = {.state = sandbox->state, .has_vm = sandbox->vm};
    if (sandbox->vm) {
        record.vm = sandbox->vm->identity;
        text_copy(record.runtime, sizeof(record.runtime), record.vm.driver->runtime);
        text_copy(record.failure, sizeof(record.failure), sandbox->vm->failure);
    }
    if (record_file_write(sandbox->id, &record, err) < 0)
        return error_wrap(err, "record the sandbox in %s", settings.vm_state_dir);
    sandbox->recorded_generation = sandbox->state.generation;
    return 0;
}

void sandbox_try_record(struct sandbox *sandbox)
{
    struct error err;
    if (sandbox_record(sandbox, &err) < 0)
        log_warn("cannot update a record", LOG_TEXT("sandbox", sandbox->id), LOG_ERROR(&err));
}

static void release_memory(struct sandbox *sandbox, const struct vm *vm)
{
    if (!sandbox->memory_committed)
        return;
    sandbox->memory_committed = false;
    capacity_release(vm->identity.shape.memory_mib);
    metric_add(&running_count, -1);
}

static void on_vm_failure(void *owner)
{
    struct sandbox *sandbox = owner;
    release_memory(sandbox, sandbox->vm);
    sandbox_try_record(sandbox);
}

void sandbox_own_vm(struct sandbox *sandbox, struct vm *replaced)
{
    if (replaced) {
        replaced->on_failure = NULL;
        release_memory(sandbox, replaced);
    }
    sandbox->vm->on_failure = on_vm_failure;
    sandbox->vm->owner = sandbox;
    sandbox->memory_committed = true;
    metric_add(&running_count, 1);
}

struct vm *sandbox_disown_vm(struct sandbox *sandbox)
{
    release_memory(sandbox, sandbox->vm);
    struct vm *vm = take(&sandbox->vm);
    if (vm)
        vm->on_failure = NULL;
    sandbox->state = (struct sandbox_state){.generation = sandbox->state.generation,
                                            .deleted = sandbox->state.deleted};
    /* A full disk must not stop a delete, so no record at all will do. */
    struct error ignored;
    if (sandbox_record(sandbox, &ignored) < 0)
        record_file_remove(sandbox->id);
    node_changed();
    return vm;
}

int change_begin(const char *id, uint64_t generation, struct sandbox **ret, struct error *err)
{
    if (!uuid_is_valid(id))
        return error_set(err, ERR_INVALID, "malformed sandbox id");
    if (lease_check(err) < 0)
        return error_failure(err->code);
    struct sandbox *sandbox = table_find(id) ?: add(id);
    /* Raised before the wait, so that those who are waiting and are superseded do nothing. */
    sandbox->state.generation = MAX(sandbox->state.generation, generation);
    sandbox->users++;
    if (lock_acquire(&sandbox->changing, NO_DEADLINE) < 0) {
        sandbox->users--;
        return wait_error(err, ERR_CANCELED, "wait for the sandbox");
    }
    *ret = sandbox;
    settle_stop(sandbox);
    if (generation < sandbox->state.generation)
        return error_set(err, ERR_STALE, "generation %" PRIu64 " is behind %" PRIu64, generation,
                         sandbox->state.generation);
    return 0;
}

void change_end(struct sandbox **changed)
{
    struct sandbox *sandbox = *changed;
    if (!sandbox)
        return;
    if (sandbox->recorded_generation != sandbox->state.generation)
        sandbox_try_record(sandbox);
    settle_start(sandbox);
    lock_release(&sandbox->changing);
    sandbox->users--;
    sandbox->used_ms = clock_ms();
}

static int not_running(struct error *err, const char *why)
{
    return error_reason(err, ERR_CONFLICT, "sandbox_not_running", "the sandbox is not running%s%s",
                        why[0] ? ": " : "", why);
}

int sandbox_check_alive(const struct sandbox *sandbox, struct error *err)
{
    if (!sandbox || !sandbox->vm)
        return not_running(err, "");
    return sandbox->vm->ended ? not_running(err, sandbox->vm->failure) : 0;
}

int sandbox_find_vm(const char *id, struct vm **ret, struct error *err)
{
    const struct sandbox *sandbox = table_find(id);
    int result = lease_check(err) ?: sandbox_check_alive(sandbox, err);
    if (result != 0)
        return result;
    if (sandbox->state.paused)
        return not_running(err, "it is paused");
    *ret = sandbox->vm;
    return 0;
}

void sandboxes_visit(void (*visit)(const struct sandbox *sandbox, void *arg), void *arg)
{
    const struct sandbox *sandbox;
    LIST_FOREACH(sandbox, &sandboxes.list, link)
        if (sandbox->vm)
            visit(sandbox, arg);
}

static void drop_tombstones(UNUSED void *arg)
{
    do {
        for (struct sandbox *sandbox = LIST_FIRST(&sandboxes.list), *next; sandbox;
             sandbox = next) {
            next = LIST_NEXT(sandbox, link);
            if (!sandbox->vm && sandbox->users == 0 &&
                clock_ms() - sandbox->used_ms > TOMBSTONE_MS) {
                record_file_remove(sandbox->id);
                forget(sandbox);
            }
        }
    } while (coro_sleep(TOMBSTONE_MS / 10) == 0);
}

static int load(const char *id, struct error *err)
{
    struct record record;
    int result = record_file_read(id, &record, err);
    if (result == ERR_NOT_FOUND)
        return 0;
    if (result != 0)
        return result;

    struct sandbox *sandbox = add(id);
    sandbox->state = record.state;
    sandbox->recorded_generation = record.state.generation;
    if (!record.has_vm) {
        /* Or a node that is restarted often would keep every one. */
        sandbox->used_ms -= record_file_age_ms(id);
        return 0;
    }
    record.vm.driver = runtime_find(record.runtime);
    if (!record.vm.driver)
        return error_set(err, ERR_UNSUPPORTED, "this release has no runtime %s", record.runtime);

    result = vm_adopt(&record.vm, &sandbox->vm, err);
    if (result < 0)
        return result;
    if (!sandbox->vm->ended) {
        capacity_recommit(record.vm.shape.memory_mib);
        sandbox_own_vm(sandbox, NULL);
        settle_start(sandbox);
    } else if (record.failure[0]) {
        text_copy(sandbox->vm->failure, sizeof(sandbox->vm->failure), record.failure);
    }
    log_info(sandbox->vm->ended ? "found a failed sandbox" : "adopted a sandbox",
             LOG_TEXT("sandbox", id));
    return 0;
}

int sandboxes_load(struct error *err)
{
    AUTO(fs_names_free) struct fs_names files = {0};
    if (record_files_open(node.state_fd, &files, err) < 0)
        return error_wrap(err, "%s", settings.vm_state_dir);

    /* To go on without a record would have its VM and disk swept away. */
    for (size_t i = 0; i < files.count; i++) {
        const char *name = files.names[i];
        if (uuid_is_valid(name) && load(name, err) < 0)
            return error_wrap(err, "record %s/" RECORDS_DIR "/%s", settings.vm_state_dir, name);
    }
    sandboxes.janitor = coro_start(drop_tombstones, NULL);
    return 0;
}

void sandboxes_unload(void)
{
    coro_stop(take(&sandboxes.janitor));
    for (struct sandbox *sandbox = LIST_FIRST(&sandboxes.list), *next; sandbox; sandbox = next) {
        next = LIST_NEXT(sandbox, link);
        settle_stop(sandbox);
        vm_abandon(sandbox->vm);
        forget(sandbox);
    }
    record_files_close();
}
