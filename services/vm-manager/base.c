#include "base.h"

#include "agent.h"
#include "base/log.h"
#include "base/text.h"
#include "crypto/sha256.h"
#include "node.h"
#include "pace.h"
#include "pool.h"
#include "settings/settings.h"
#include "snapshot.h"
#include "startup.h"

#include <string.h>

/* A base snapshot is taken from a VM that was booted, whose epoch is the first. */
#define BASE_EPOCH 1
#define FETCH_SILENCE_MS 120000

struct base {
    char id[48];
    char boot_digest[DIGEST_SIZE];
    struct shape shape; /* zeroed until it is asked for */
    bool exists;
    int64_t used_unix_ms;
    unsigned users;
    struct lock building;
    unsigned builds;      /* that have ended */
    struct error failure; /* of the last one; its code is 0 if it succeeded */
    LIST_ENTRY(base) link;
};

static struct {
    LIST_HEAD(, base) list;
    bool listed; /* the list has those that the store held at our start */
} bases;

static struct base *find_or_add(const char *id)
{
    struct base *base;
    LIST_FOREACH(base, &bases.list, link)
        if (text_equal(base->id, id))
            return base;
    base = xcalloc(1, sizeof(*base));
    text_copy(base->id, sizeof(base->id), id);
    LIST_INSERT_HEAD(&bases.list, base, link);
    return base;
}

static void put_back(struct base *base)
{
    if (--base->users == 0 && !base->exists) {
        LIST_REMOVE(base, link);
        free(base);
    }
}

static int list_stored(struct error *err)
{
    AUTO_MESSAGE Store__SnapshotList *stored = NULL;
    int result = snapshot_list(&stored, err);
    if (result < 0 || bases.listed)
        return result;
    for (size_t i = 0; i < stored->n_snapshots; i++) {
        const Store__Snapshot *snapshot = stored->snapshots[i];
        if (snapshot->info && snapshot->info->is_base) {
            struct base *base = find_or_add(snapshot->snapshot_id);
            base->exists = true;
            base->used_unix_ms = snapshot->created_unix_ms;
        }
    }
    bases.listed = true;
    return 0;
}

/* Unless it has been built again since `builds`. The caller is one of its users. */
static void discard(struct base *base, unsigned builds)
{
    struct error err;
    if (lock_acquire(&base->building, NO_DEADLINE) < 0)
        return;
    base->exists &= base->builds != builds;
    if (!base->exists && snapshot_delete(base->id, &err) < 0)
        log_warn("cannot delete a base snapshot", LOG_TEXT("snapshot", base->id), LOG_ERROR(&err));
    lock_release(&base->building);
}

/* Those of warm pools stay, and do not count. */
static void evict_least_used(void)
{
    while (!coro_is_canceled()) {
        int64_t count = 0;
        struct base *base, *oldest = NULL;
        LIST_FOREACH(base, &bases.list, link) {
            if (pool_is_wanted(&base->shape))
                continue;
            count += base->exists;
            if (base->users == 0 && (!oldest || base->used_unix_ms < oldest->used_unix_ms))
                oldest = base;
        }
        if (count <= settings.base_snapshots_max || !oldest)
            return;
        oldest->users++;
        discard(oldest, oldest->builds);
        put_back(oldest);
    }
}

static int start_vm(const struct base *base, const struct shape *shape, struct vm_plan plan,
                    struct vm **ret, struct error *err)
{
    struct vm_identity wanted = {
        .driver = node.driver, .shape = *shape, .epoch = vm_plan_restores(&plan) ? BASE_EPOCH : 0};
    text_copy(wanted.boot_digest, sizeof(wanted.boot_digest), base->boot_digest);
    plan.timeout_ms = settings.boot_timeout_s * 1000;
    return vm_start(&wanted, &plan, ret, err);
}

/* This also keeps the node's copy from being evicted for a while. */
static int fetch_disk(const Node__Release *release, struct error *err)
{
    if (!release)
        return 0;
    Store__SnapshotRequest request = STORE__SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = release->disk_snapshot_id;
    struct rpc_stream *stream = rpc_stream_open(node.store, "FetchSnapshot", &request);
    int result;
    do {
        AUTO_MESSAGE Store__Progress *progress = NULL;
        result = rpc_stream_read(stream, &progress, deadline_in(FETCH_SILENCE_MS), err);
    } while (result > 0);
    rpc_stream_close(stream);
    if (result == ERR_NOT_FOUND)
        return error_reason(err, ERR_PRECONDITION, "template_lost",
                            "the template's disk is lost, so build it again: %s", err->message);
    return result < 0 ? error_wrap(err, "fetch the template") : 0;
}

/* Neither a download nor a slow start command holds up other boots. */
static int boot(const struct base *base, const struct shape *shape, const Node__Release *release,
                struct vm **vm, struct error *err)
{
    struct vm_plan plan = {.snapshot_id = release ? release->disk_snapshot_id : NULL,
                           .boot_disk = release != NULL};
    int result = fetch_disk(release, err) ?: pace_enter(PACE_BASE_BOOT, err);
    if (result < 0)
        return result;
    result = fetch_disk(release, err)
                 ?: start_vm(base, shape, plan, vm, err)
                 ?: startup_configure(*vm, release, err)
                 ?: agent_activate(*vm, "", err) ?: agent_warm(*vm, true, err);
    pace_leave(PACE_BASE_BOOT);
    return result ?: startup_await(*vm, release, err);
}

static int build(struct base *base, const struct shape *shape, const Node__Release *release,
                 struct error *err)
{
    int64_t start_ms = clock_ms();
    struct vm *vm = NULL;
    int result = boot(base, shape, release, &vm, err)
                     ?: agent_freeze(vm, err)
                     ?: vm_pause(vm, err) ?: snapshot_take(vm, base->id, SNAPSHOT_BASE, NULL, err);
    vm_destroy(vm);
    if (result < 0)
        return error_wrap(err, "make a base snapshot");

    base->exists = true;
    log_info("made a base snapshot", LOG_TEXT("snapshot", base->id), LOG_INT("vcpus", shape->vcpus),
             LOG_INT("memory_mib", shape->memory_mib), LOG_INT("took_ms", clock_ms() - start_ms));
    evict_least_used();
    return 0;
}

/* Those who waited for a build that failed share its failure, instead of each booting in turn. */
static int ensure_built(struct base *base, const struct shape *shape, const Node__Release *release,
                        struct error *err)
{
    unsigned builds = base->builds;
    if (lock_acquire(&base->building, NO_DEADLINE) < 0)
        return wait_error(err, ERR_CANCELED, "wait for a base snapshot");
    bool has_failed =
        base->builds != builds && base->failure.code != 0 && base->failure.code != ERR_CANCELED;
    if (!base->exists && !has_failed) {
        base->failure.code = build(base, shape, release, &base->failure);
        base->builds++;
    }
    lock_release(&base->building);
    if (base->exists)
        return 0;
    *err = base->failure;
    return error_failure(err->code);
}

/* Hand *ret to put_back() afterwards. */
static int take_base(const struct shape *shape, const Node__Release *release, struct base **ret,
                     struct error *err)
{
    AUTO_MESSAGE Store__Description *store = NULL;
    if (node_wait_for_runtime(err) < 0 ||
        rpc_call(node.store, "Describe", NULL, &store, deadline_in(PEER_TIMEOUT_MS), err) < 0 ||
        (!bases.listed && list_stored(err) < 0))
        return error_failure(err->code);

    AUTO_FREE char *key =
        xasprintf("%s\n%u\n%u\n%u\n%s\n%s\n%u\n%s\n%s\n%s\n%s", shape->template_digest,
                  shape->vcpus, shape->memory_mib, shape->disk_mib, store->boot_digest,
                  node.driver->runtime, node.driver->revision, node.vmm_version.text,
                  node.host.cpu_model, node.host.kernel, settings.guest_boot_args);
    char digest[DIGEST_SIZE];
    sha256_hex(key, strlen(key), digest);
    AUTO_FREE char *id = xasprintf(BASE_PREFIX "%.32s", digest);

    struct base *base = find_or_add(id);
    text_copy(base->boot_digest, sizeof(base->boot_digest), store->boot_digest);
    base->shape = *shape;
    base->users++;
    base->used_unix_ms = clock_unix_ms();
    int result = ensure_built(base, shape, release, err);
    if (result < 0) {
        put_back(base);
        return result;
    }
    *ret = base;
    return 0;
}

int base_prepare(const struct shape *shape, const Node__Release *release, struct error *err)
{
    struct base *base = NULL;
    int result = take_base(shape, release, &base, err);
    if (result == 0)
        put_back(base);
    return result;
}

static bool blames_snapshot(const struct error *err)
{
    return err->code == ERR_NOT_FOUND || vm_failed_to_start(err);
}

int base_restore(const struct shape *shape, const Node__Release *release,
                 const Node__CreateRequest *activation, struct vm **ret, struct error *err)
{
    /* A snapshot that fails twice running is taken to be damaged, and made anew. */
    for (int attempt = 1;; attempt++) {
        struct base *base = NULL;
        int result = take_base(shape, release, &base, err);
        if (result < 0)
            return result;
        unsigned builds = base->builds;
        result = pace_enter(PACE_BASE_RESTORE, err);
        if (result == 0) {
            struct vm_plan plan = {.snapshot_id = base->id, .activation = activation};
            result = start_vm(base, shape, plan, ret, err);
            pace_leave(PACE_BASE_RESTORE);
        }

        bool again = result < 0 && blames_snapshot(err) && attempt < 3;
        if (again)
            log_warn("a restore has failed", LOG_TEXT("snapshot", base->id), LOG_ERROR(err));
        if (again && attempt == 2)
            discard(base, builds);
        put_back(base);
        if (!again)
            return result;
    }
}

void base_shutdown(void)
{
    for (struct base *base = LIST_FIRST(&bases.list), *next; base; base = next) {
        next = LIST_NEXT(base, link);
        free(base);
    }
    LIST_INIT(&bases.list);
}
