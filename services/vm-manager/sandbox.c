#include "sandbox.h"

#include "agent.h"
#include "base.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "capacity.h"
#include "metrics/metrics.h"
#include "node.h"
#include "pool.h"
#include "record.h"
#include "runtime.h"
#include "settings/settings.h"
#include "snapshot.h"

#include <inttypes.h>
#include <search.h>
#include <string.h>
#include <unistd.h>

/* Far longer than a request can be in flight. If one did come later and made a VM, the scheduler
 * would find it and delete it again. */
#define TOMBSTONE_MS 600000
#define SYNC_DELAY_MS 100
#define THAW_RETRY_MS 5000

METRIC_GAUGE(running_count, "space_sandboxes_running", "Sandboxes whose VM is running.");

static struct {
    LIST_HEAD(, sandbox) list;
    void *index; /* a tsearch() tree; a sandbox begins with its id */
    int dir_fd;
    struct coro *janitor;
    struct group syncs, thaws;
} sandboxes = {.dir_fd = -1};

static int compare_ids(const void *a, const void *b)
{
    return strcmp(a, b);
}

static struct sandbox *find(const char *id)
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

/* The record is in the page cache when this returns, which is enough for any crash that the VM
 * itself survives. It reaches the disk just afterwards. Does not yield. */
static int save(const struct sandbox *sandbox, struct error *err)
{
    struct record record = {.generation = sandbox->generation, .deleted = !sandbox->vm};
    if (sandbox->vm) {
        record.vm = sandbox->vm->identity;
        record.capture_unfinished = sandbox->capture_unfinished;
        text_copy(record.runtime, sizeof(record.runtime), record.vm.driver->runtime);
        text_copy(record.failure, sizeof(record.failure), sandbox->vm->failure);
    }
    AUTO_FREE char *text = record_format(&record);
    if (fs_replace(sandboxes.dir_fd, sandbox->id, text, strlen(text), 0600, FS_CACHED, err) < 0)
        return error_wrap(err, "record the sandbox in %s", settings.vm_state_dir);
    group_spawn(&sandboxes.syncs, sync_record, xstrdup(sandbox->id));
    return 0;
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
    struct error err;
    release_memory(sandbox, sandbox->vm);
    if (save(sandbox, &err) < 0)
        log_warn("cannot record a failure", LOG_TEXT("sandbox", sandbox->id), LOG_ERROR(&err));
}

/* For a running VM whose memory is committed. */
static void own(struct sandbox *sandbox)
{
    sandbox->vm->on_failure = on_vm_failure;
    sandbox->vm->owner = sandbox;
    sandbox->memory_committed = true;
    metric_add(&running_count, 1);
}

static void end_change(struct sandbox **sandbox)
{
    if (!*sandbox)
        return;
    lock_release(&(*sandbox)->changing);
    (*sandbox)->users--;
    (*sandbox)->used_ms = clock_ms();
}

/* Waits for earlier changes, and checks the generation. Declare *ret AUTO(end_change). */
static int begin_change(const char *id, uint64_t generation, struct sandbox **ret,
                        struct error *err)
{
    if (!uuid_is_valid(id))
        return error_set(err, ERR_INVALID, "malformed sandbox id");
    struct sandbox *sandbox = find(id) ?: add(id);
    /* Raised before the wait, so that those who are waiting and are superseded do nothing. */
    sandbox->generation = MAX(sandbox->generation, generation);
    sandbox->users++;
    if (lock_acquire(&sandbox->changing, NO_DEADLINE) < 0) {
        sandbox->users--;
        return wait_error(err, ERR_CANCELED, "wait for the sandbox");
    }
    *ret = sandbox;
    if (generation < sandbox->generation)
        return error_set(err, ERR_STALE, "generation %" PRIu64 " is behind %" PRIu64, generation,
                         sandbox->generation);
    return 0;
}

static int start_vm(const struct shape *shape, const char *snapshot_id, const char *hostname,
                    struct vm **ret, struct error *err)
{
    /* A warm VM may have died unnoticed. That is no reason for the create to fail. */
    struct vm *vm = snapshot_id[0] ? NULL : pool_claim(shape);
    int result = vm ? agent_activate(vm, hostname, err) : ERR_NOT_FOUND;
    if (result < 0) {
        vm_destroy(take(&vm));
        result = snapshot_id[0] ? snapshot_restore(snapshot_id, shape, &vm, err)
                                : base_restore(shape, &vm, err);
        result = result ?: agent_activate(vm, hostname, err);
    }
    if (result == 0 && vm->ended)
        result = error_set(err, ERR_UNAVAILABLE, "%s", vm->failure);
    if (result < 0) {
        vm_destroy(vm);
        return result;
    }
    *ret = vm;
    return 0;
}

static int create(struct sandbox *sandbox, const struct shape *shape, const char *snapshot_id,
                  const char *hostname, struct error *err)
{
    int result = capacity_check_disk(err) ?: capacity_commit(shape->memory_mib, err);
    if (result < 0)
        return result;
    pool_create_begins();
    result = start_vm(shape, snapshot_id, hostname, &sandbox->vm, err) ?: save(sandbox, err);
    pool_create_ends();
    if (result < 0) {
        vm_destroy(take(&sandbox->vm));
        capacity_release(shape->memory_mib);
        return result;
    }
    own(sandbox);
    log_info("sandbox created", LOG_TEXT("sandbox", sandbox->id),
             LOG_TEXT("vm", sandbox->vm->identity.id));
    return 0;
}

int sandbox_create(const char *id, uint64_t generation, const struct shape *shape,
                   const char *snapshot_id, const char *hostname, const struct sandbox **ret,
                   struct error *err)
{
    AUTO(end_change) struct sandbox *sandbox = NULL;
    int result = begin_change(id, generation, &sandbox, err);
    if (result < 0)
        return result;
    if (sandbox->deleted)
        return error_set(err, ERR_STALE, "the sandbox has been deleted");
    result = sandbox->vm ? save(sandbox, err) : create(sandbox, shape, snapshot_id, hostname, err);
    if (result == 0)
        *ret = sandbox;
    return result;
}

/* For a sandbox that a capture may have left paused or frozen. The argument is its id. */
static void keep_thawing(void *arg)
{
    AUTO_FREE char *id = arg;
    for (int64_t pause_ms = 0; coro_sleep(pause_ms) == 0; pause_ms = THAW_RETRY_MS) {
        struct error err;
        struct vm *vm = NULL;
        AUTO(end_change) struct sandbox *sandbox = NULL;
        /* Thawing is right under any generation, so it claims none. */
        if (begin_change(id, 0, &sandbox, &err) == ERR_CANCELED ||
            sandbox_find_vm(id, &vm, &err) < 0 || snapshot_thaw(vm, &err) == 0)
            return;
        log_warn("cannot resume a sandbox after a capture", LOG_TEXT("sandbox", id),
                 LOG_ERROR(&err));
    }
}

int sandbox_capture(const char *id, uint64_t generation, const char *snapshot_id, bool full,
                    struct error *err)
{
    if (!text_is_made_of(snapshot_id, TEXT_LOWER TEXT_DIGITS "-", SNAPSHOT_ID_MAX_BYTES) ||
        text_after(snapshot_id, BASE_PREFIX))
        return error_set(err, ERR_INVALID, "malformed snapshot id");
    AUTO(end_change) struct sandbox *sandbox = NULL;
    struct vm *vm = NULL;
    int result = begin_change(id, generation, &sandbox, err) ?: sandbox_find_vm(id, &vm, err);
    if (result < 0)
        return result;

    full |= sandbox->capture_unfinished;
    sandbox->capture_unfinished = true;
    result = save(sandbox, err) ?: snapshot_take(vm, snapshot_id, full ? SNAPSHOT_FULL : 0, err);
    struct error thaw_err;
    if (snapshot_thaw(vm, &thaw_err) < 0) {
        group_spawn(&sandboxes.thaws, keep_thawing, xstrdup(id));
        return result
                   ?: error_set(err, ERR_UNAVAILABLE, "the sandbox has not resumed yet: %s",
                                thaw_err.message);
    }
    if (result < 0)
        return result;
    sandbox->capture_unfinished = false;
    return save(sandbox, err);
}

int sandbox_delete(const char *id, uint64_t generation, struct error *err)
{
    /* A capture that is stuck in the VMM would hold the delete up. */
    const struct sandbox *busy = find(id);
    if (busy && busy->vm && busy->changing.held && generation >= busy->generation)
        vm_kill(busy->vm);

    AUTO(end_change) struct sandbox *sandbox = NULL;
    int result = begin_change(id, generation, &sandbox, err);
    if (result < 0)
        return result;

    /* The record goes first: after a crash the VM is then garbage, and is swept. A full disk must
     * not stop a delete, so no record at all will do. */
    struct vm *vm = take(&sandbox->vm);
    sandbox->deleted = true;
    if (save(sandbox, err) < 0)
        unlinkat(sandboxes.dir_fd, sandbox->id, 0);
    if (!vm)
        return 0;
    release_memory(sandbox, vm);
    vm_destroy(vm);
    node_changed();
    log_info("sandbox deleted", LOG_TEXT("sandbox", id));
    return 0;
}

int sandbox_find_vm(const char *id, struct vm **ret, struct error *err)
{
    const struct sandbox *sandbox = find(id);
    if (!sandbox || !sandbox->vm || sandbox->vm->ended)
        return error_reason(err, ERR_CONFLICT, "sandbox_not_running",
                            "the sandbox is not running%s%s", sandbox && sandbox->vm ? ": " : "",
                            sandbox && sandbox->vm ? sandbox->vm->failure : "");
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
    sandbox->generation = record.generation;
    sandbox->deleted = record.deleted;
    if (record.deleted)
        return 0;
    record.vm.driver = runtime_find(record.runtime);
    if (!record.vm.driver)
        return error_set(err, ERR_UNSUPPORTED, "this release has no runtime %s", record.runtime);

    result = vm_adopt(&record.vm, &sandbox->vm, err);
    if (result < 0)
        return result;
    if (!sandbox->vm->ended) {
        capacity_recommit(record.vm.shape.memory_mib);
        own(sandbox);
        sandbox->capture_unfinished = record.capture_unfinished;
        if (record.capture_unfinished)
            group_spawn(&sandboxes.thaws, keep_thawing, xstrdup(id));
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
    group_stop(&sandboxes.thaws);
    for (struct sandbox *sandbox = LIST_FIRST(&sandboxes.list), *next; sandbox; sandbox = next) {
        next = LIST_NEXT(sandbox, link);
        vm_abandon(sandbox->vm);
        forget(sandbox);
    }
    group_stop(&sandboxes.syncs);
    close_fd(&sandboxes.dir_fd);
}
