/* A fork takes one capture, and each child is then created from it by an operation of its own. It
 * gives all of its children or none. */
#include "base/text.h"
#include "runner.h"
#include "scheduler.h"
#include "steps/mounts.h"
#include "steps/steps.h"

/* For children that another scheduler runs. */
#define RECHECK_MS 200
/* After this the fork lets go of its worker for a moment: its children may need one. */
#define WAIT_MS 30000

/* The children of the operation $1. */
#define CHILDREN \
    "(SELECT jsonb_array_elements_text(args->'children')::uuid FROM operations WHERE id = $1)"

/* A create takes the fork's position, which is ahead of all that users have asked of the child. */
static int queue_children(struct db *transaction, const struct operation *operation,
                          struct error *err)
{
    static const char sql[] =
        "WITH born AS ("
        "  UPDATE sandboxes child SET capture_id = $3, vcpus = parent.vcpus,"
        "    memory_mib = parent.memory_mib, template_digest = parent.template_digest,"
        "    network_policy = parent.network_policy, ingress = parent.ingress,"
        "    deadline_action = CASE WHEN asked_s IS NULL THEN parent.deadline_action"
        "                           ELSE deadline_action_of(parent) END,"
        "    run_timeout_s = coalesce(asked_s, parent.run_timeout_s),"
        "    rest_limit_s = parent.rest_limit_s"
        "  FROM sandboxes parent,"
        "    (SELECT (args->>'timeout_s')::bigint FROM operations WHERE id = $1) AS o (asked_s)"
        "  WHERE parent.id = $2 AND child.id IN " CHILDREN " AND child.state = 'creating'"
        "  RETURNING child.id) "
        "INSERT INTO operations (id, position, org_id, sandbox_id, verb, origin) "
        "OVERRIDING SYSTEM VALUE "
        "SELECT uuid7(), position, org_id, born.id, 'create', 'fork' FROM born, operations "
        "WHERE operations.id = $1";
    return saved_record(transaction, operation, err)
               ?: execute(transaction, sql,
                          DB_ARGS(operation->id, operation->sandbox_id, operation->capture_id), err) ?: mounts_finish_clones(transaction, operation, err);
}

/* Returns how many are still being created, or the error of one that could not be. */
static int count_unborn(const struct operation *operation, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db,
                         "SELECT error_code, error_reason, error_message FROM operations "
                         "WHERE verb = 'create' AND sandbox_id IN " CHILDREN
                         "  AND state NOT IN ('succeeded', 'canceled') "
                         "ORDER BY completed_at NULLS LAST",
                         DB_ARGS(operation->id), &rows, err);
    if (count <= 0 || !db_text(rows, 0, "error_code"))
        return count;
    /* The child has given up for good, so this must not look like something that passes. */
    int code = error_from_name(db_text(rows, 0, "error_code"));
    return error_reason(err, error_is_transient(code) || code == ERR_STALE ? ERR_INTERNAL : code,
                        db_text(rows, 0, "error_reason") ?: "",
                        "a child could not be started, so none is kept: %s",
                        db_text(rows, 0, "error_message") ?: "");
}

static int await_children(struct operation *operation, struct error *err)
{
    size_t total = json_array_size(json_object_get(operation->args, "children"));
    int64_t deadline = deadline_in(WAIT_MS), next_report = deadline_in(500);
    for (;;) {
        uint64_t ended = scheduler.ended_count;
        int unborn = count_unborn(operation, err);
        if (unborn <= 0)
            return unborn;

        AUTO_FREE char *text = xasprintf("starting children: %zu of %zu", total - unborn, total);
        if (clock_ms() >= deadline)
            return error_set(err, ERR_TIMEOUT, "%s", text);
        if (clock_ms() >= next_report) {
            operation_report(operation, text);
            next_report = deadline_in(500);
        }
        if (ended == scheduler.ended_count &&
            waitq_wait(&scheduler.operation_ended, deadline_in(RECHECK_MS)) == ERR_CANCELED)
            return wait_error(err, ERR_CANCELED, "wait for the children");
    }
}

static int record_children(struct db *transaction, const struct operation *operation,
                           struct error *err)
{
    return execute(transaction,
                   "UPDATE operations SET result = jsonb_build_object('children',"
                   "  (SELECT coalesce(jsonb_agg(sandbox_id ORDER BY sandbox_id), '[]')"
                   "   FROM operations WHERE verb = 'create' AND state = 'succeeded'"
                   "     AND sandbox_id IN " CHILDREN ")) "
                   "WHERE id = $1",
                   DB_ARGS(operation->id), err);
}

/* A child with no create would hold up its other operations for ever, so it leaves 'creating' here.
 */
int fork_undo(struct db *transaction, const struct operation *operation, struct error *err)
{
    if (!json_object_get(operation->args, "children"))
        return 0;
    return execute(transaction,
                   "UPDATE sandboxes SET state = 'deleting', updated_at = now() "
                   "WHERE id IN " CHILDREN " AND state = 'creating' AND capture_id IS NULL",
                   DB_ARGS(operation->id), err)
               ?: execute(transaction,
                          "SELECT enqueue_operation(id, uuid7(), 'delete', '{}', 'fork') "
                          "FROM sandboxes WHERE id IN " CHILDREN " AND state <> 'deleted' "
                          "ORDER BY id",
                          DB_ARGS(operation->id), err);
}

void fork_announce(const struct operation *operation)
{
    const json_t *children = json_object_get(operation->args, "children");
    for (size_t i = 0; i < json_array_size(children); i++)
        runner_look_at(json_string_value(json_array_get(children, i)) ?: "");
}

const struct step step_fork = {
    .run = saved_take, .record = queue_children, .changes_vm = true, .captures = true};
const struct step step_children = {
    .run = await_children, .record = record_children, .patience = PATIENCE_WHILE_AWAY};
