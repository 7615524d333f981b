#include "steps/steps.h"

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
    };
    return steps[kind];
}

int step_call_node(const char *method, const char *sandbox_id, uint64_t generation, void *ret,
                   struct error *err)
{
    Node__ChangeRequest request = NODE__CHANGE_REQUEST__INIT;
    request.sandbox_id = (char *)sandbox_id;
    request.generation = generation;
    return rpc_call(scheduler.vm_manager, method, &request, ret, deadline_in(NODE_TIMEOUT_MS), err);
}

int step_delete_on_node(const char *sandbox_id, uint64_t generation, struct error *err)
{
    Node__DeleteRequest request = NODE__DELETE_REQUEST__INIT;
    request.sandbox_id = (char *)sandbox_id;
    request.generation = generation;
    return rpc_call(scheduler.vm_manager, "Delete", &request, NULL, deadline_in(NODE_TIMEOUT_MS),
                    err);
}
