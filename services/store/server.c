/* Every method has two halves: the handler, on the loop, says which ids the call concerns, and the
 * work runs on a pool thread while those are claimed. */
#include "server.h"

#include "background.h"
#include "cache.h"
#include "collector.h"
#include "digest.h"
#include "drives.h"
#include "durable/vault.h"
#include "import/methods.h"
#include "snapshots.h"
#include "templates.h"
#include "transfers.h"
#include "upkeep.h"
#include "vms.h"

#include "base/fs.h"
#include "base/text.h"
#include "rpc/rpc.h"
#include "service/service.h"

static struct store server;

struct call {
    int (*work)(void *call);
    const void *request;
    struct claim claim;
    bool uses_snapshot, deletes;

    struct error *err;
    union {
        void *any;
        Store__Description *description;
        Store__VmFiles *files;
        Store__VmList *vms;
        Store__Snapshot *snapshot;
        Store__SnapshotList *snapshots;
    } reply;
};

static int perform(struct rpc_exchange *exchange, struct call call, struct error *err)
{
    call.err = err;
    if (call.uses_snapshot && call.claim.snapshot_id)
        cache_touch(server.cache, call.claim.snapshot_id);
    int result = store_offload(&server, call.claim, call.work, &call, err);
    if (result < 0 && text_equal(err->reason, "disk_full") && cache_make_room(server.cache, 0))
        result = store_offload(&server, call.claim, call.work, &call, err);
    if (call.claim.vm_id || call.claim.snapshot_id)
        upkeep_request(server.upkeep, call.deletes);

    AUTO_MESSAGE void *reply = call.reply.any;
    return result == 0 && reply ? rpc_reply(exchange, reply) : result;
}

static int describe_work(void *arg)
{
    struct call *call = arg;
    struct pool_space space;
    if (pool_measure(server.pool, &space, call->err) < 0)
        return call->err->code;

    Store__Description *description = call->reply.description = xmalloc(sizeof(*description));
    store__description__init(description);
    description->boot_digest = xstrdup(server.pool->boot_digest);
    description->total_bytes = space.total_bytes;
    description->free_bytes = space.free_bytes;
    return templates_describe(server.pool, description, call->err);
}

static int describe(struct rpc_exchange *exchange, UNUSED const void *message, struct error *err)
{
    return perform(exchange, (struct call){.work = describe_work}, err);
}

static int create_vm_work(void *arg)
{
    struct call *call = arg;
    return vms_create(server.pool, call->request, &call->reply.files, call->err);
}

static int create_vm(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Store__CreateVmRequest *request = message;
    struct call call = {.work = create_vm_work,
                        .request = request,
                        .claim.vm_id = request->vm_id,
                        .uses_snapshot = true};
    if (request->source_case == STORE__CREATE_VM_REQUEST__SOURCE_SNAPSHOT_ID)
        call.claim.snapshot_id = request->snapshot_id;
    else if (request->disk_snapshot_id[0])
        call.claim.snapshot_id = request->disk_snapshot_id;
    return perform(exchange, call, err);
}

static int delete_vm_work(void *arg)
{
    struct call *call = arg;
    return vms_delete(server.pool, call->claim.vm_id, call->err);
}

static int delete_vm(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Store__VmRequest *request = message;
    struct call call = {.work = delete_vm_work, .claim.vm_id = request->vm_id, .deletes = true};
    return perform(exchange, call, err);
}

static int list_vms_work(void *arg)
{
    struct call *call = arg;
    return vms_list(server.pool, &call->reply.vms, call->err);
}

static int list_vms(struct rpc_exchange *exchange, UNUSED const void *message, struct error *err)
{
    return perform(exchange, (struct call){.work = list_vms_work}, err);
}

static int fill_drive_work(void *arg)
{
    struct call *call = arg;
    return drives_fill(server.pool, call->request, call->err);
}

static int fill_drive(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Store__FillDriveRequest *request = message;
    struct call call = {
        .work = fill_drive_work,
        .request = request,
        .claim = {request->vm_id, request->snapshot_id[0] ? request->snapshot_id : NULL},
        .uses_snapshot = true,
    };
    return perform(exchange, call, err);
}

static int seal_drive_work(void *arg)
{
    struct call *call = arg;
    return drives_seal(server.pool, call->request, &call->reply.snapshot, call->err);
}

static int seal_drive(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Store__SealDriveRequest *request = message;
    struct call call = {
        .work = seal_drive_work,
        .request = request,
        .claim = {.vm_id = request->vm_id, .snapshot_id = request->snapshot_id},
    };
    return perform(exchange, call, err);
}

static int make_room(UNUSED struct rpc_exchange *exchange, const void *message,
                     UNUSED struct error *err)
{
    const Store__MakeRoomRequest *request = message;
    cache_make_room(server.cache, MIB(request->size_mib));
    return 0;
}

static int create_snapshot_work(void *arg)
{
    struct call *call = arg;
    return snapshots_create(server.pool, call->request, &call->reply.snapshot, call->err);
}

static int create_snapshot(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Store__CreateSnapshotRequest *request = message;
    struct call call = {
        .work = create_snapshot_work,
        .request = request,
        .claim = {.vm_id = request->vm_id, .snapshot_id = request->snapshot_id},
    };
    return perform(exchange, call, err);
}

static int copy_disk_work(void *arg)
{
    struct call *call = arg;
    return snapshots_copy_disk(server.pool, call->request, &call->reply.snapshot, call->err);
}

static int copy_disk(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Store__CopyDiskRequest *request = message;
    struct call call = {
        .work = copy_disk_work,
        .request = request,
        .claim = {.snapshot_id = request->source_id, .copy_id = request->snapshot_id},
        .uses_snapshot = true,
    };
    return perform(exchange, call, err);
}

static int get_snapshot_work(void *arg)
{
    struct call *call = arg;
    return snapshots_get(server.pool, call->claim.snapshot_id, &call->reply.snapshot, call->err);
}

static int get_snapshot(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Store__SnapshotRequest *request = message;
    struct call call = {.work = get_snapshot_work,
                        .claim.snapshot_id = request->snapshot_id,
                        .uses_snapshot = true};
    return perform(exchange, call, err);
}

static int list_snapshots_work(void *arg)
{
    struct call *call = arg;
    return snapshots_list(server.pool, &call->reply.snapshots, call->err);
}

static int list_snapshots(struct rpc_exchange *exchange, UNUSED const void *message,
                          struct error *err)
{
    return perform(exchange, (struct call){.work = list_snapshots_work}, err);
}

static int delete_snapshot_work(void *arg)
{
    struct call *call = arg;
    return snapshots_delete(server.pool, call->claim.snapshot_id, call->err);
}

struct purge {
    struct vault vault;
    const char *id;
};

static int forget_work(void *arg, struct error *err)
{
    const struct purge *purge = arg;
    return vault_forget(&purge->vault, purge->id, err);
}

static int forget(const char *id, struct error *err)
{
    struct task task = {0};
    struct purge purge = {.vault = {server.objects, &task, server.pool}, .id = id};
    int result = background_run(&task, BACKGROUND_URGENT, forget_work, &purge, err);
    store_count_traffic(&server);
    collector_request(server.collector);
    return result;
}

static int remove_snapshot(struct rpc_exchange *exchange, const char *id, bool everywhere,
                           struct error *err)
{
    struct transfer *barrier = NULL;
    if (transfers_bar(id, &barrier, err) < 0)
        return err->code;
    struct call call = {.work = delete_snapshot_work, .claim.snapshot_id = id, .deletes = true};
    int result = perform(exchange, call, err);
    if (result == 0 && everywhere)
        result = forget(id, err);
    transfers_lift(barrier);
    return result;
}

static int delete_snapshot(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Store__SnapshotRequest *request = message;
    return remove_snapshot(exchange, request->snapshot_id, false, err);
}

static int purge_snapshot(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Store__SnapshotRequest *request = message;
    return remove_snapshot(exchange, request->snapshot_id, true, err);
}

static int upload_snapshot(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Store__SnapshotRequest *request = message;
    return snapshots_check_id(request->snapshot_id, err)
               ?: transfers_follow(&server, TRANSFER_UPLOAD, request->snapshot_id, exchange, err);
}

static int find_snapshot_work(void *arg)
{
    struct call *call = arg;
    AUTO_CLOSE int fd = snapshots_open(server.pool, call->claim.snapshot_id, call->err);
    return MIN(fd, 0);
}

static int fetch_snapshot(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const char *id = ((const Store__SnapshotRequest *)message)->snapshot_id;
    struct call call = {.work = find_snapshot_work, .claim.snapshot_id = id, .uses_snapshot = true};
    int result = perform(exchange, call, err);
    if (result != ERR_NOT_FOUND)
        return result;
    return transfers_follow(&server, TRANSFER_FETCH, id, exchange, err);
}

struct digesting {
    const char *id;
    struct task task;
    char digest[DIGEST_SIZE];
    uint64_t size_bytes;
};

/* It claims nothing: a snapshot that is deleted meanwhile can still be read. */
static int digest_work(void *arg, struct error *err)
{
    struct digesting *job = arg;
    AUTO_CLOSE int dir_fd = snapshots_open(server.pool, job->id, err);
    AUTO_CLOSE int fd =
        dir_fd < 0 ? dir_fd : fs_open_beneath(dir_fd, vm_files[VM_DISK], O_RDONLY, 0, err);
    return fd < 0 ? fd : digest_disk(fd, &job->task, job->digest, &job->size_bytes, err);
}

static int digest_snapshot(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    struct digesting job = {.id = ((const Store__SnapshotRequest *)message)->snapshot_id};
    cache_touch(server.cache, job.id);
    int result = background_run(&job.task, BACKGROUND_URGENT, digest_work, &job, err);
    Store__DiskDigest reply = STORE__DISK_DIGEST__INIT;
    reply.digest = job.digest;
    reply.size_bytes = job.size_bytes;
    return result ?: rpc_reply(exchange, &reply);
}

static const struct rpc_method methods[] = {
    {.name = "Describe", .handle = describe},
    {.name = "CreateVm", .handle = create_vm},
    {.name = "DeleteVm", .handle = delete_vm},
    {.name = "ListVms", .handle = list_vms},
    {.name = "FillDrive", .handle = fill_drive},
    {.name = "SealDrive", .handle = seal_drive},
    {.name = "MakeRoom", .handle = make_room},
    {.name = "CreateSnapshot", .handle = create_snapshot},
    {.name = "CopyDisk", .handle = copy_disk},
    {.name = "DigestDisk", .handle = digest_snapshot},
    {.name = "GetSnapshot", .handle = get_snapshot},
    {.name = "ListSnapshots", .handle = list_snapshots},
    {.name = "DeleteSnapshot", .handle = delete_snapshot},
    {.name = "UploadSnapshot", .handle = upload_snapshot, .streams = true},
    {.name = "FetchSnapshot", .handle = fetch_snapshot, .streams = true},
    {.name = "PurgeSnapshot", .handle = purge_snapshot},
    {0},
};

int server_run(const struct pool *pool, struct objects *objects, struct error *err)
{
    server.pool = pool;
    server.objects = objects;
    server.upkeep = upkeep_start(pool);
    server.cache = cache_start(&server);
    server.collector = collector_start(&server);
    store_count_traffic(&server);

    struct rpc_server *listener = NULL;
    int result = rpc_server_start(settings.store_address, &store__store__descriptor, methods,
                                  &listener, err);
    if (result == 0) {
        import_serve(listener, &server);
        service_wait();
    }
    rpc_server_stop(listener);
    collector_stop(take(&server.collector));
    cache_stop(take(&server.cache));
    upkeep_stop(take(&server.upkeep));
    return result;
}
