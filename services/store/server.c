/* Every method has two halves: the handler, on the loop, says which ids the call concerns, and the
 * work runs on a pool thread while those are claimed. */
#include "server.h"

#include "claims.h"
#include "snapshots.h"
#include "templates.h"
#include "upkeep.h"
#include "vms.h"

#include "rpc/rpc.h"
#include "service/service.h"

static struct {
    const struct pool *pool;
    struct claims claims;
    struct upkeep *upkeep;
} server;

struct call {
    int (*work)(void *call);
    const void *request;
    struct claim claim;
    bool deletes;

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
    if (claims_acquire(&server.claims, &call.claim, err) < 0)
        return err->code;
    int result = loop_offload(call.work, &call);
    claims_release(&server.claims, &call.claim);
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
    struct call call = {.work = create_vm_work, .request = request, .claim.vm_id = request->vm_id};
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
    struct call call = {.work = get_snapshot_work, .claim.snapshot_id = request->snapshot_id};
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

static int delete_snapshot(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Store__SnapshotRequest *request = message;
    struct call call = {
        .work = delete_snapshot_work, .claim.snapshot_id = request->snapshot_id, .deletes = true};
    return perform(exchange, call, err);
}

static const struct rpc_method methods[] = {
    {.name = "Describe", .handle = describe},
    {.name = "CreateVm", .handle = create_vm},
    {.name = "DeleteVm", .handle = delete_vm},
    {.name = "ListVms", .handle = list_vms},
    {.name = "CreateSnapshot", .handle = create_snapshot},
    {.name = "CopyDisk", .handle = copy_disk},
    {.name = "GetSnapshot", .handle = get_snapshot},
    {.name = "ListSnapshots", .handle = list_snapshots},
    {.name = "DeleteSnapshot", .handle = delete_snapshot},
    {0},
};

int server_run(const struct pool *pool, struct error *err)
{
    server.pool = pool;
    server.upkeep = upkeep_start(pool);

    struct rpc_server *listener = NULL;
    int result = rpc_server_start(settings.store_address, &store__store__descriptor, methods,
                                  &listener, err);
    if (result == 0)
        service_wait();
    rpc_server_stop(listener);
    upkeep_stop(take(&server.upkeep));
    return result;
}
