#include "table.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "capacity.h"
#include "metrics/metrics.h"
#include "node.h"
#include "runtime.h"
#include "settings/settings.h"
#include "settle.h"

#include <inttypes.h>
#include <search.h>
#include <string.h>
#include <unistd.h>

/* How long the generation of a sandbox with no VM is kept: far longer than a request can be in
 * flight. If one did come later and made a VM, the scheduler would find it and end it again. */
#define TOMBSTONE_MS 600000
#define SYNC_DELAY_MS 100

METRIC_GAUGE(running_count, "space_sandboxes_running", "Sandboxes whose VM is running or paused.");

static struct {
    LIST_HEAD(, sandbox) list;
    void *index; /* a tsearch() tree; a sandbox begins with its id */
    int dir_fd;
    struct coro *janitor;
    struct group syncs;
} sandboxes = {.dir_fd = -1};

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

static int sync_file(void *name)
{
    struct error ignored;
    return fs_sync(sandboxes.dir_fd, name, &ignored) ?: fs_sync(sandboxes.dir_fd, ".", &ignored);
}

static void sync_record(void *arg)
{
    AUTO_FREE char *name = arg;
    coro_sleep(SYNC_DELAY_MS);
    loop_offload(sync_file, name);
}

int sandbox_record(struct sandbox *sandbox, struct error *err)
{
    struct record record = {.state = sandbox->state, .has_vm = sandbox->vm};
    if (sandbox->vm) {
        record.vm = sandbox->vm->identity;
        text_copy(record.runtime, sizeof(record.runtime), record.vm.driver->runtime);
        text_copy(record.failure, sizeof(record.failure), sandbox->vm->failure);
    }
    AUTO_FREE char *text = record_format(&record);
    if (fs_replace(sandboxes.dir_fd, sandbox->id, text, strlen(text), 0600, FS_CACHED, err) < 0)
        return error_wrap(err, "record the sandbox in %s", settings.vm_state_dir);
    sandbox->recorded_generation = sandbox->state.generation;
    group_spawn(&sandboxes.syncs, sync_record, xstrdup(sandbox->id));
    return 0;
}

void sandbox_try_record(struct sandbox *sandbox)
{
    struct error err;
    if (sandbox_record(sandbox, &err) < 0)
        log_warn("cannot update a record", LOG_TEXT("sandbox", sandbox->id), LOG_ERROR(&err));
}

static void release_memory(struct sandbox *sandbox)
{
    if (!sandbox->memory_committed)
        return;
    sandbox->memory_committed = false;
    capacity_release(sandbox->vm->identity.shape.memory_mib);
    metric_add(&running_count, -1);
}

static void on_vm_failure(void *owner)
{
    release_memory(owner);
    sandbox_try_record(owner);
}

void sandbox_own_vm(struct sandbox *sandbox)
{
    sandbox->vm->on_failure = on_vm_failure;
    sandbox->vm->owner = sandbox;
    sandbox->memory_committed = true;
    metric_add(&running_count, 1);
}

struct vm *sandbox_disown_vm(struct sandbox *sandbox)
{
    release_memory(sandbox);
    struct vm *vm = take(&sandbox->vm);
    if (vm)
        vm->on_failure = NULL;
    sandbox->state = (struct sandbox_state){.generation = sandbox->state.generation,
                                            .deleted = sandbox->state.deleted};
    /* A full disk must not stop a delete, so no record at all will do. */
    struct error ignored;
    if (sandbox_record(sandbox, &ignored) < 0)
        unlinkat(sandboxes.dir_fd, sandbox->id, 0);
    node_changed();
    return vm;
}

int change_begin(const char *id, uint64_t generation, struct sandbox **ret, struct error *err)
{
    if (!uuid_is_valid(id))
        return error_set(err, ERR_INVALID, "malformed sandbox id");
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
    int result = sandbox_check_alive(sandbox, err);
    if (result < 0)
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
    while (coro_sleep(TOMBSTONE_MS / 10) == 0) {
        for (struct sandbox *sandbox = LIST_FIRST(&sandboxes.list), *next; sandbox;
             sandbox = next) {
            next = LIST_NEXT(sandbox, link);
            if (!sandbox->vm && sandbox->users == 0 &&
                clock_ms() - sandbox->used_ms > TOMBSTONE_MS) {
                unlinkat(sandboxes.dir_fd, sandbox->id, 0);
                forget(sandbox);
            }
        }
    }
}

static int load(const char *id, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    struct record record;
    int result = fs_read(sandboxes.dir_fd, id, KIB(64), &text, err)
                     ?: record_parse(buf_text(&text), text.length, &record, err);
    /* A power cut can leave an empty file, and then the VM is gone too. */
    if (result == ERR_INVALID && text.length == 0) {
        unlinkat(sandboxes.dir_fd, id, 0);
        return 0;
    }
    if (result != 0)
        return result;

    struct sandbox *sandbox = add(id);
    sandbox->state = record.state;
    sandbox->recorded_generation = record.state.generation;
    if (!record.has_vm)
        return 0;
    record.vm.driver = runtime_find(record.runtime);
    if (!record.vm.driver)
        return error_set(err, ERR_UNSUPPORTED, "this release has no runtime %s", record.runtime);

    result = vm_adopt(&record.vm, &sandbox->vm, err);
    if (result < 0)
        return result;
    if (!sandbox->vm->ended) {
        capacity_recommit(record.vm.shape.memory_mib);
        sandbox_own_vm(sandbox);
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
    if (fs_make_dirs(node.state_fd, RECORDS_DIR, 0700, err) < 0 ||
        (sandboxes.dir_fd = fs_open_beneath(node.state_fd, RECORDS_DIR, O_DIRECTORY, 0, err)) < 0 ||
        fs_list(sandboxes.dir_fd, ".", &files, err) < 0)
        return error_wrap(err, "%s", settings.vm_state_dir);

    /* To go on without a record would have its VM and disk swept away. */
    for (size_t i = 0; i < files.count; i++) {
        const char *name = files.names[i];
        if (text_equal(strchr(name, '.'), ".tmp"))
            unlinkat(sandboxes.dir_fd, name, 0);
        else if (uuid_is_valid(name) && load(name, err) < 0)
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
    group_stop(&sandboxes.syncs);
    close_fd(&sandboxes.dir_fd);
}
