#include "steps/steps.h"

#include "base/text.h"
#include "nodes.h"
#include "scheduler.h"

const struct step *step_of(enum step_kind kind)
{
    static const struct step nothing;
    static const struct step *const steps[] = {
        [STEP_NONE] = &nothing,           [STEP_LAUNCH] = &step_launch,
        [STEP_BOOT] = &step_boot,         [STEP_DELETE] = &step_delete,
        [STEP_PAUSE] = &step_pause,       [STEP_RESUME] = &step_resume,
        [STEP_SUSPEND] = &step_suspend,   [STEP_STOP] = &step_stop,
        [STEP_KILL] = &step_kill,         [STEP_KEEP_DISK] = &step_keep_disk,
        [STEP_SNAPSHOT] = &step_snapshot, [STEP_UPLOAD] = &step_upload,
        [STEP_REWIND] = &step_rewind,     [STEP_FORK] = &step_fork,
        [STEP_CHILDREN] = &step_children, [STEP_UPDATE] = &step_update,
        [STEP_SCHEDULE] = &step_schedule, [STEP_SAVE_VOLUMES] = &step_save_volumes,
        [STEP_DEPART] = &step_depart,     [STEP_ARRIVE] = &step_arrive,
        [STEP_ABANDON] = &step_abandon,
    };
    return steps[kind];
}

static bool is_lost(const struct operation *operation, const struct error *err)
{
    return !operation->node_id || text_equal(err->reason, REASON_NODE_LOST);
}

int step_call(const struct operation *operation, const char *method, const void *request, void *ret,
              struct error *err)
{
    AUTO_LINK struct link *link = NULL;
    if (link_open(operation->node_id, &link, err) == 0)
        return rpc_call(link->vm_manager, method, request, ret, deadline_in(NODE_TIMEOUT_MS), err);
    if (!is_lost(operation, err))
        return error_failure(err->code);
    return error_reason(err, ERR_CONFLICT, "sandbox_not_running",
                        "the sandbox is not running: its node is lost");
}

int step_call_node(const char *method, const struct operation *operation, void *ret,
                   struct error *err)
{
    bool ends = text_equal(method, "Discard") || text_equal(method, "Delete");
    bool rests = text_equal(operation->from_state, "suspended") ||
                 text_equal(operation->from_state, "stopped");
    AUTO_LINK struct link *link = NULL;
    int result = link_open(operation->node_id, &link, err);
    if (result < 0 && !is_lost(operation, err))
        return result;
    /* Should such a node have a VM after all, it is ended when the node is next compared. */
    if (ends && (!link || (rests && !link->is_heard && !operation->is_placed)))
        return 0;
    if (!link && text_equal(method, "Inspect")) {
        Node__Sandbox none = NODE__SANDBOX__INIT;
        none.absent = true;
        *(Node__Sandbox **)ret = message_copy(&none);
        return 0;
    }
    Node__ChangeRequest change = NODE__CHANGE_REQUEST__INIT;
    Node__DeleteRequest deletion = NODE__DELETE_REQUEST__INIT;
    change.sandbox_id = deletion.sandbox_id = (char *)operation->sandbox_id;
    change.generation = deletion.generation = operation->generation;
    return step_call(operation, method,
                     text_equal(method, "Delete") ? &deletion.base : &change.base, ret, err);
}

int step_set_node(struct operation *operation, const char *node_id, struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    int result = operation_begin(operation, &transaction, err)
                     ?: execute(transaction, "UPDATE sandboxes SET node_id = $2 WHERE id = $1",
                                DB_ARGS(operation->sandbox_id, node_id), err)
                     ?: db_commit(&transaction, err);
    if (result != 0)
        return result;
    text_copy(operation->placed_on, UUID_SIZE, node_id ?: "");
    operation->node_id = node_id ? operation->placed_on : NULL;
    /* From here on the node may have a VM, so a Discard must reach it. */
    operation->is_placed = node_id != NULL;
    return 0;
}
