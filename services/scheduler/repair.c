#include "repair.h"

#include "base/log.h"
#include "base/text.h"
#include "scheduler.h"
#include "settings/settings.h"
#include "json/json.h"

#define DROP_BATCH 5000
#define LIVE "('running', 'paused')"

/* A node's sandboxes as a parameter, and the table that a statement reads it as. */
#define REPORTED                                                                               \
    "jsonb_to_recordset($1) AS reported (id uuid, generation bigint, failure text, is_unused " \
    "boolean)"

static char *as_parameter(Node__Sandbox *const *sandboxes, size_t count)
{
    AUTO_JSON json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        if (uuid_is_valid(sandboxes[i]->sandbox_id))
            json_array_append_new(list, json_pack("{s:b, s:o, s:I, s:o}", "is_unused",
                                                  sandboxes[i]->is_unused, "id",
                                                  json_text(sandboxes[i]->sandbox_id), "generation",
                                                  (json_int_t)sandboxes[i]->generation, "failure",
                                                  json_text(sandboxes[i]->failure)));
    return json_format(list);
}

/* A report may be older than the sandbox's latest launch, so it only prompts a fresh look. */
int repair_failures(struct link *link, const Node__Status *status, struct error *err)
{
    if (status->n_failed == 0)
        return 0;
    AUTO_FREE char *failed = as_parameter(status->failed, status->n_failed);
    int count = db_query(scheduler.db,
                         "SELECT FROM " REPORTED " JOIN sandboxes USING (id) WHERE state IN " LIVE,
                         DB_ARGS(failed), NULL, err);
    return count > 0 ? repair_node(link, status->node_id, err) : count;
}

/* Unless it has changed since it had that generation. */
static int mark_failed(const char *id, const char *generation, const char *why, struct error *err)
{
    int count = db_query(scheduler.db,
                         "UPDATE sandboxes SET state = 'failed', updated_at = now(), failure = $3 "
                         "WHERE id = $1 AND generation = $2 AND state IN " LIVE,
                         DB_ARGS(id, generation, why), NULL, err);
    if (count > 0) {
        log_warn("a sandbox has failed", LOG_TEXT("sandbox", id), LOG_TEXT("why", why));
        queue_publish(scheduler.queue, id);
    }
    return MIN(count, 0);
}

/* `live` has the sandboxes that should be in the list. As a rule all are, and nothing is run. */
static int fail_missing(const PGresult *live, const Node__SandboxList *list, struct error *err)
{
    AUTO_JSON json_t *failures = json_object();
    for (size_t i = 0; i < list->n_sandboxes; i++)
        json_object_set_new(failures, list->sandboxes[i]->sandbox_id,
                            json_text(list->sandboxes[i]->failure));
    for (int row = 0; row < PQntuples(live); row++) {
        const char *id = db_text(live, row, "id");
        const char *why = json_get_text(failures, id) ?: "its node no longer has the sandbox";
        if (*why && mark_failed(id, db_text(live, row, "generation"), why, err) < 0)
            return error_failure(err->code);
    }
    return 0;
}

static int end_vm(struct link *link, const char *id, uint64_t generation, bool for_good,
                  struct error *err)
{
    Node__ChangeRequest change = NODE__CHANGE_REQUEST__INIT;
    Node__DeleteRequest deletion = NODE__DELETE_REQUEST__INIT;
    change.sandbox_id = deletion.sandbox_id = (char *)id;
    change.generation = deletion.generation = generation;
    return rpc_call(link->vm_manager, for_good ? "Delete" : "Discard",
                    for_good ? &deletion.base : &change.base, NULL, deadline_in(NODE_TIMEOUT_MS),
                    err);
}

/* The api has taken its VM from a pool, and may not have committed that yet. */
static int end_if_abandoned(struct link *link, const char *id, struct error *err)
{
    int count =
        db_query(scheduler.db, "SELECT WHERE claim_was_abandoned($1)", DB_ARGS(id), NULL, err);
    if (count <= 0)
        return count;
    log_info("a claim was never committed", LOG_TEXT("sandbox", id));
    return end_vm(link, id, 1, true, err);
}

/* One that PostgreSQL has never heard of is left alone once it has been used: the mistake may be
 * the database's. A failed sandbox keeps a VM that has ended, for the sake of its disk. One at rest
 * must have none: a stale scheduler's would be taken for the answer to its next wake. The
 * generation spares a later VM. One that has gone to another node may be on its way back, so only
 * the VM that was reported goes.
 */
static int end_unwanted(struct link *link, const char *node_id, const char *held, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(
        scheduler.db,
        "SELECT id, s.state, is_unused, CASE WHEN s.state IN ('deleted', 'suspended', 'stopped')"
        "  OR coalesce(s.node_id = $2, $2 IS NULL) THEN s.generation ELSE reported.generation END "
        "AS generation "
        "FROM " REPORTED " LEFT JOIN sandboxes s USING (id) "
        "WHERE s.state IS NULL OR s.state = 'deleted'"
        "  OR (s.state = 'failed' AND reported.failure = '' AND s.runtime IS NULL)"
        "  OR s.state IN ('suspended', 'stopped')"
        "  OR (NOT coalesce(s.node_id = $2, $2 IS NULL) AND reported.generation < s.generation)",
        DB_ARGS(held, nodes_are_many() ? node_id : NULL), &rows, err);
    for (int i = 0; i < count; i++) {
        const char *id = db_text(rows, i, "id"), *state = db_text(rows, i, "state");
        uint64_t generation = db_int(rows, i, "generation");
        int result = 0;
        if (!state && db_bool(rows, i, "is_unused"))
            result = end_if_abandoned(link, id, err);
        else if (!state)
            log_warn("the node has a sandbox that the database lacks", LOG_TEXT("sandbox", id));
        else
            result = end_vm(link, id, generation, text_equal(state, "deleted"), err);
        if (result < 0 && result != ERR_STALE)
            return result;
    }
    return MIN(count, 0);
}

int repair_node(struct link *link, const char *node_id, struct error *err)
{
    /* Only a sandbox that had a VM before the node was asked, and is unchanged since, must be in
     * its answer. For the one node, those of a node that it has replaced count too. */
    AUTO_ROWS PGresult *before = NULL;
    AUTO_MESSAGE Node__SandboxList *list = NULL;
    if (db_query(scheduler.db,
                 "SELECT id, generation FROM sandboxes "
                 "WHERE state IN " LIVE " AND state <> 'deleted' AND node_id = ANY (ARRAY("
                 "  SELECT $1::uuid UNION SELECT id FROM nodes WHERE address = $2))",
                 DB_ARGS(node_id, nodes_are_many() ? NULL : settings.vm_manager_address), &before,
                 err) < 0 ||
        rpc_call(link->vm_manager, "List", NULL, &list, deadline_in(30000), err) < 0)
        return error_failure(err->code);
    if (list->node_id[0] && !text_equal(list->node_id, node_id))
        return error_set(err, ERR_UNAVAILABLE, "another node has taken its address");

    AUTO_FREE char *held = as_parameter(list->sandboxes, list->n_sandboxes);
    return fail_missing(before, list, err) ?: end_unwanted(link, node_id, held, err);
}

static int drop_in_batches(const char *sql, struct error *err)
{
    int count;
    do
        count = db_query(scheduler.db, sql,
                         DB_ARGS(DB_INT(settings.operation_retention_h), DB_INT(DROP_BATCH)), NULL,
                         err);
    while (count == DROP_BATCH && !coro_is_canceled());
    return MIN(count, 0);
}

int repair_drop_old_rows(struct error *err)
{
    return drop_in_batches("DELETE FROM operations WHERE id IN (SELECT id FROM operations"
                           "  WHERE completed_at < now() - $1 * interval '1 hour' LIMIT $2)",
                           err)
               ?: drop_in_batches("DELETE FROM sandboxes WHERE id IN (SELECT id FROM sandboxes"
                                  "  WHERE state = 'deleted'"
                                  "    AND updated_at < now() - $1 * interval '1 hour' LIMIT $2)",
                                  err);
}
