/* Steps that take a sandbox off a node: a drain's, and those that follow the loss of a node.
 *
 * A migration is a suspend, an upload and a wake elsewhere. If anything after the suspend fails,
 * the sandbox is woken where it was, and the operation fails with the cause. */
#include "base/text.h"
#include "metrics/metrics.h"
#include "nodes.h"
#include "placement.h"
#include "scheduler.h"
#include "steps/steps.h"

METRIC_COUNTER(migrations, "space_migrations_total",
               "Tries at moving a sandbox, by how they ended.", "outcome");

static int stays(const char *why, struct error *err)
{
    metric_add(&migrations, 1, "stayed");
    return error_reason(err, ERR_PRECONDITION, "not_moved", "it cannot move: %s", why);
}

static int choose(const struct operation *operation, char ret[UUID_SIZE], struct error *err)
{
    struct placement_need need = {.vcpus = operation->vcpus,
                                  .memory_mib = operation->memory_mib,
                                  .disk_mib = operation->disk_mib,
                                  .leaves_node = json_get_text(operation->args, "from"),
                                  .needs_room = true};
    if (!nodes_are_many())
        return error_set(err, ERR_UNAVAILABLE, "there is no other node");
    int result = placement_choose(&need, ret, err);
    if (result == ERR_UNAVAILABLE)
        return error_wrap(err, "no other node takes it");
    return result;
}

static int check_uploads(const struct operation *operation, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(scheduler.db,
                         "SELECT upload_problem FROM pending_uploads "
                         "WHERE node_id = $1 AND upload_attempts > 1 LIMIT 1",
                         DB_ARGS(operation->node_id), &row, err);
    return count <= 0 ? count
                      : error_set(err, ERR_UNAVAILABLE, "the node's uploads fail: %s",
                                  db_text(row, 0, "upload_problem"));
}

/* A sandbox is not disturbed for a move that is bound to fail. A later attempt must go on, since
 * the VM may be gone. */
static int depart(struct operation *operation, struct error *err)
{
    char target[UUID_SIZE];
    if (operation->attempt == 1 &&
        (choose(operation, target, err) ?: check_uploads(operation, err)) < 0)
        return coro_is_canceled() ? error_failure(err->code) : stays(err->message, err);
    return step_suspend.run(operation, err);
}

static int record_departure(struct db *transaction, const struct operation *operation,
                            struct error *err)
{
    return step_suspend.record(transaction, operation, err)
               ?: execute(transaction,
                          "WITH noted AS (UPDATE operations"
                          "  SET args = args || jsonb_build_object('paused', $3 = 'paused')"
                          "  WHERE id = $1) "
                          "UPDATE sandboxes SET parked_from = $3 WHERE id = $2",
                          DB_ARGS(operation->id, operation->sandbox_id, operation->from_state),
                          err);
}

static bool is_at_home(const struct operation *operation)
{
    return text_equal(operation->node_id, json_get_text(operation->args, "from"));
}

static int set_out(struct operation *operation, struct error *err)
{
    if (operation->node_id && step_upload.run(operation, err) < 0)
        return error_failure(err->code);
    char target[UUID_SIZE];
    return choose(operation, target, err) ?: step_set_node(operation, target, err);
}

/* Recorded, so that a later attempt does not set out again. */
static int turn_back(struct operation *operation, struct error why, struct error *err)
{
    text_sanitize(why.message);
    json_object_set_new(operation->args, "stays", json_text(why.message));
    return execute(scheduler.db,
                   "UPDATE operations SET args = args || jsonb_build_object('stays', $2::text) "
                   "WHERE id = $1",
                   DB_ARGS(operation->id, why.message), err)
               ?: step_set_node(operation, json_get_text(operation->args, "from"), err);
}

static int wake_at_home(struct operation *operation, struct error *err)
{
    int result = vm_launch_here(operation, err);
    if (result == 0 && operation_has_flag(operation, "paused"))
        result = step_call_node("Pause", operation, NULL, err);
    return result ?: stays(json_get_text(operation->args, "stays"), err);
}

/* With no node, the one that it was on has been lost. If that was its home, the wake there fails,
 * and the next attempt sets out again. */
static int arrive(struct operation *operation, struct error *err)
{
    if (is_at_home(operation) && json_get_text(operation->args, "stays"))
        return wake_at_home(operation, err);

    if ((is_at_home(operation) || !operation->node_id) && set_out(operation, err) < 0) {
        if (coro_is_canceled() || err->code == ERR_STALE)
            return error_failure(err->code);
    } else if (vm_launch_here(operation, err) == 0) {
        metric_add(&migrations, 1, "moved");
        return 0;
    } else {
        /* Only that node can say that it has no VM. */
        struct error ignored;
        if (coro_is_canceled() || operation_void_calls(operation, &ignored) < 0 ||
            step_call_node("Discard", operation, NULL, &ignored) < 0)
            return error_failure(err->code);
    }
    return turn_back(operation, *err, err) ?: wake_at_home(operation, err);
}

static int abandon(struct operation *operation, struct error *err)
{
    const json_t *recovery = json_object_get(operation->args, "recovery");
    return error_reason(err, ERR_PRECONDITION, REASON_NODE_LOST, "%s",
                        json_get_text(recovery, "message") ?: "the sandbox's node was lost");
}

const struct step step_depart = {
    .run = depart, .record = record_departure, .changes_vm = true, .captures = true};
const struct step step_arrive = {.run = arrive, .changes_vm = true};
const struct step step_abandon = {.run = abandon, .captures = true};
