/* Steps that give a sandbox a VM, hold it still, or end it. */
#include "base/text.h"
#include "captures.h"
#include "guest/hostname.h"
#include "nodes.h"
#include "placement.h"
#include "release_config.h"
#include "releases.h"
#include "scheduler.h"
#include "steps/mounts.h"
#include "steps/steps.h"

/* A request must not outlive the loss of its node. So it names the node's epoch, and that is one
 * which was known while the operation's lease was still held. */
static int open_node(struct operation *operation, struct link **ret, uint64_t *ret_epoch,
                     struct error *err)
{
    if (link_open(operation->node_id, ret, err) < 0) {
        if (text_equal(err->reason, REASON_NODE_LOST) && step_set_node(operation, NULL, err) == 0)
            return error_set(err, ERR_UNAVAILABLE, "its node is lost");
        return error_failure(err->code);
    }
    *ret_epoch = (*ret)->epoch;
    return *ret_epoch > 0 ? operation_renew(operation, err) : 0;
}

static int create_on_node(struct operation *operation, struct error *err)
{
    AUTO_MESSAGE Node__Release *release = NULL;
    if (release_from_columns(operation->release_capture_id, operation->release_config, &release,
                             err) < 0)
        return error_failure(err->code);
    Common__Shape shape = COMMON__SHAPE__INIT;
    shape.template_digest = (char *)operation->template_digest;
    shape.vcpus = operation->vcpus;
    shape.memory_mib = operation->memory_mib;
    shape.disk_mib = operation->disk_mib;
    Common__Network network = COMMON__NETWORK__INIT;
    network.rules = (char *)(operation->network ?: "");

    AUTO_FREE char *hostname = guest_hostname(operation->sandbox_id);
    Node__CreateRequest request = NODE__CREATE_REQUEST__INIT;
    request.sandbox_id = (char *)operation->sandbox_id;
    request.generation = operation->generation;
    request.shape = &shape;
    request.hostname = hostname;
    request.network = &network;
    request.release = release;
    if (operation->saved_id) {
        request.snapshot_id = (char *)operation->saved_id;
        request.boot_disk = !operation->saved_is_restorable;
    }

    struct mounts mounts;
    if (mounts_to_start(operation, &mounts, err) < 0)
        return error_failure(err->code);
    mounts_put_in(&request, &mounts);
    request.serves_volume = operation->is_helper;

    AUTO_MESSAGE Node__Sandbox *made = NULL;
    AUTO_LINK struct link *link = NULL;
    int result = open_node(operation, &link, &request.node_epoch, err);
    if (result < 0)
        return result;
    if (nodes_are_many())
        request.node_id = link->node_id;
    result =
        rpc_call(link->vm_manager, "Create", &request, &made, deadline_in(NODE_TIMEOUT_MS), err);
    if (result != 0)
        return result;
    text_copy(operation->runtime, sizeof(operation->runtime), made->runtime);
    return made->failure[0] ? error_set(err, ERR_INTERNAL, "%s", made->failure) : 0;
}

int vm_launch_here(struct operation *operation, struct error *err)
{
    int result = create_on_node(operation, err);
    if (result != ERR_NOT_FOUND || !(operation->saved_id || operation->mounts) ||
        !text_equal(err->reason, "snapshot_not_local"))
        return result;
    result = operation->saved_id ? saved_fetch(operation, operation->saved_id, err) : 0;
    return result ?: mounts_fetch(operation, err) ?: create_on_node(operation, err);
}

static int launch(struct operation *operation, struct error *err)
{
    if (placement_ensure(operation, err) < 0)
        return error_failure(err->code);
    if (!operation->template_digest)
        return release_missing(operation->template, operation->template_has_releases, err);
    while (vm_launch_here(operation, err) < 0)
        if (!placement_try_another(operation, err))
            return error_failure(err->code);
    return 0;
}

static int record_size(struct db *transaction, const struct operation *operation, struct error *err)
{
    return execute(
        transaction,
        "UPDATE sandboxes SET vcpus = $2, memory_mib = $3 "
        "WHERE id = $1 AND (vcpus, memory_mib) <> ($2, $3)",
        DB_ARGS(operation->sandbox_id, DB_INT(operation->vcpus), DB_INT(operation->memory_mib)),
        err);
}

static int delete_sandbox(struct operation *operation, struct error *err)
{
    if (!operation->node_id)
        return 0;
    return mounts_save_writable(operation, true, err)
               ?: step_call_node("Delete", operation, NULL, err);
}

/* The node has also finished any capture that an operation left behind when it gave way. So its
 * purge need wait no longer than one whose upload has just been stopped. */
static int let_go(struct db *transaction, const struct operation *operation, struct error *err)
{
    return mounts_record(transaction, operation, err)
               ?: execute(transaction,
                          "WITH dropped AS (DELETE FROM snapshots WHERE sandbox_id = $1"
                          "    AND (kind <> 'manual' OR state = 'failed')),"
                          "  abandoned AS (UPDATE captures"
                          "    SET held_until = least(held_until, now() + $2 * interval '1 s')"
                          "    WHERE state = 'purging' AND held_until IS NOT NULL"
                          "    AND id IN (SELECT id FROM operations WHERE sandbox_id = $1 UNION ALL"
                          "      SELECT part_id(id, drive) FROM operations JOIN volume_mounts "
                          "USING (sandbox_id)"
                          "      WHERE sandbox_id = $1)) "
                          "UPDATE sandboxes SET capture_id = NULL, fallback_capture_id = NULL,"
                          "  snapshot_schedule = NULL, snapshot_due_at = NULL, parked_from = NULL "
                          "WHERE id = $1",
                          DB_ARGS(operation->sandbox_id, DB_INT(STRAGGLER_WAIT_S)), err);
}

static int pause_vm(struct operation *operation, struct error *err)
{
    return step_call_node("Pause", operation, NULL, err);
}

static int resume_vm(struct operation *operation, struct error *err)
{
    return step_call_node("Resume", operation, NULL, err);
}

const struct step step_launch = {.run = launch, .changes_vm = true};
const struct step step_boot = {.run = launch, .record = record_size, .changes_vm = true};
const struct step step_delete = {
    .run = delete_sandbox, .record = let_go, .patience = PATIENCE_ENDLESS};
const struct step step_pause = {.run = pause_vm, .changes_vm = true};
const struct step step_resume = {.run = resume_vm, .changes_vm = true};
