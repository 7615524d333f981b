#include "operation.h"

#include "base/text.h"
#include "base/trace.h"
#include "census.h"
#include "nodes.h"
#include "scheduler.h"

#include <string.h>

#define RETRY_PAUSE_MAX_MS 5000

/* These take the operation's id as $1, and the attempt as $2. */
#define HELD "id = $1 AND attempts = $2 AND state = 'running'"
#define HELD_AND_LOCKED                                \
    HELD " AND sandbox_id = (SELECT id FROM sandboxes" \
         "  WHERE id = (SELECT sandbox_id FROM operations WHERE id = $1) FOR NO KEY UPDATE)"

void operation_free(struct operation *operation)
{
    json_decref(take(&operation->args));
    json_decref(take(&operation->mounts));
    json_decref(take(&operation->saved_drives));
    db_rows_free(&operation->row);
}

bool operation_has_flag(const struct operation *operation, const char *name)
{
    return json_is_true(json_object_get(operation->args, name));
}

static enum waiting waiting_in(const PGresult *row)
{
    const char *whom = db_text(row, 0, "kept_waiting");
    return !whom ? WAITING_NONE : text_equal(whom, "delete") ? WAITING_DELETE : WAITING_OTHER;
}

int operation_claim(const char *sandbox_id, struct operation *ret, struct error *err)
{
    /* A start is when a change of size takes effect. */
    static const char sql[] =
        "SELECT (o).id, (o).sandbox_id, (o).origin, coalesce((o).next_verb, (o).verb) AS verb,"
        "  (o).from_state, (o).args, (o).attempts, (o).capture_id, (s).generation, (s).node_id,"
        "  (o).request_id, (o).traceparent,"
        "  (s).template, (s).template_digest, (s).disk_mib, (saved).id AS saved_id, network,"
        "  state_changed, moot, kept_waiting, size.*,"
        "  mounts_for_operation(s, (o).id) AS mounts, (s).helper_of IS NOT NULL AS is_helper,"
        "  (saved).type = 'full' AND (s).state <> 'starting' AND (saved).vcpus = size.vcpus"
        "    AND (saved).memory_mib = size.memory_mib AS restorable,"
        "  (extract(epoch FROM now() - (o).started_at) * 1000)::bigint AS age_ms,"
        "  (s).template_digest IS NOT NULL"
        "    OR has_releases((s).org_id, template_name((s).template)) AS template_has_releases,"
        "  contents.capture_id AS release_capture_id, contents.config AS release_config,"
        "  (s).node_id IS NOT NULL AND CASE WHEN $2 THEN sole.id IS NOT NULL"
        "    ELSE (o).is_placed OR (o).next_verb IS NOT DISTINCT FROM 'arrive' END AS is_placed,"
        "  CASE WHEN NOT $2 AND (s).state IN ('creating', 'restoring', 'starting')"
        "    THEN holder_for(s) END AS holder_id, coalesce((s).node_id, (saved).node_id) AS "
        "home_id,"
        "  (saved).runtime AS saved_runtime, (saved).cpu_model, (saved).vmm_version "
        "FROM (SELECT (SELECT id FROM nodes WHERE $2 AND takes_work AND " CENSUS_IS_KNOWN(
            "$2") "    LIMIT 1) OFFSET 0) AS sole (id)"
                  "  CROSS JOIN claim_operation($1, sole.id, $3, $4)"
                  "  LEFT JOIN release_contents contents ON contents.digest = (s).template_digest,"
                  "  LATERAL (SELECT CASE WHEN (s).state = 'starting' THEN (s).requested_resources "
                  "END)"
                  "    AS asked (size),"
                  "  LATERAL (SELECT coalesce(nullif((asked.size->>'vcpus')::int, 0), (s).vcpus),"
                  "    coalesce(nullif((asked.size->>'memory_mib')::int, 0), (s).memory_mib))"
                  "    AS size (vcpus, memory_mib)";
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(scheduler.db, sql,
                         DB_ARGS(sandbox_id, nodes_are_many() ? "f" : "t", DB_INT(LEASE_MS),
                                 scheduler.passing_states),
                         &row, err);
    if (count <= 0)
        return count;

    trace_resume(db_text(row, 0, "request_id"), db_text(row, 0, "traceparent"),
                 db_text(row, 0, "id"));
    const char *args_text = db_text(row, 0, "args");
    json_t *args;
    if (json_parse(args_text, strlen(args_text), &args, err) < 0)
        return error_wrap(err, "the operation's arguments");
    *ret = (struct operation){
        .id = db_text(row, 0, "id"),
        .sandbox_id = db_text(row, 0, "sandbox_id"),
        .origin = db_text(row, 0, "origin"),
        .verb = db_text(row, 0, "verb"),
        .from_state = db_text(row, 0, "from_state"),
        .args = args,
        .attempt = db_int(row, 0, "attempts"),
        .generation = db_int(row, 0, "generation"),
        .age_ms = db_int(row, 0, "age_ms"),
        .entered_state = db_bool(row, 0, "state_changed"),
        .moot = db_bool(row, 0, "moot"),
        .waiting = waiting_in(row),
        .template = db_text(row, 0, "template"),
        .template_digest = db_text(row, 0, "template_digest"),
        .template_has_releases = db_bool(row, 0, "template_has_releases"),
        .release_capture_id = db_text(row, 0, "release_capture_id"),
        .release_config = db_text(row, 0, "release_config"),
        .vcpus = db_int(row, 0, "vcpus"),
        .memory_mib = db_int(row, 0, "memory_mib"),
        .disk_mib = db_int(row, 0, "disk_mib"),
        .node_id = db_text(row, 0, "node_id"),
        .is_placed = db_bool(row, 0, "is_placed"),
        .holder_id = db_text(row, 0, "holder_id"),
        .home_id = db_text(row, 0, "home_id"),
        .saved_runtime = db_text(row, 0, "saved_runtime"),
        .saved_cpu_model = db_text(row, 0, "cpu_model"),
        .saved_vmm_version = db_text(row, 0, "vmm_version"),
        .network = db_text(row, 0, "network"),
        .mounts = json_loads(db_text(row, 0, "mounts") ?: "", 0, NULL),
        .is_helper = db_bool(row, 0, "is_helper"),
        .saved_id = db_text(row, 0, "saved_id"),
        .saved_is_restorable = db_bool(row, 0, "restorable"),
    };
    text_copy(ret->capture_id, UUID_SIZE, db_text(row, 0, "capture_id") ?: "");
    ret->row = take(&row);
    return 1;
}

/* Runs a statement that touches one row while the lease is held. */
static int while_held(struct db *db, const char *sql, struct db_args args, PGresult **ret,
                      struct error *err)
{
    int count = db_query(db, sql, args, ret, err);
    if (count == 0)
        return error_set(err, ERR_STALE, "the operation's lease has passed to another scheduler");
    return MIN(count, 0);
}

int operation_renew(struct operation *operation, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int result =
        while_held(scheduler.db,
                   "UPDATE operations o SET held_until = now() + $3 * interval '1 ms' "
                   "WHERE " HELD " RETURNING kept_waiting_by(o) AS kept_waiting",
                   DB_ARGS(operation->id, DB_INT(operation->attempt), DB_INT(LEASE_MS)), &row, err);
    if (result == 0)
        operation->waiting = waiting_in(row);
    return result;
}

int operation_place(struct operation *operation, const char *node_id, struct error *err)
{
    static const char sql[] =
        "WITH node AS (SELECT id FROM nodes WHERE id = $3 AND takes_work),"
        "  held AS (UPDATE operations SET is_placed = is_placed OR EXISTS (SELECT FROM node)"
        "    WHERE " HELD_AND_LOCKED " RETURNING sandbox_id),"
        "  moved AS (UPDATE sandboxes s SET node_id = node.id FROM held, node"
        "    WHERE s.id = sandbox_id AND s.node_id IS DISTINCT FROM node.id) "
        "SELECT EXISTS (SELECT FROM node) AS is_placed FROM held";
    AUTO_ROWS PGresult *row = NULL;
    int result = while_held(scheduler.db, sql,
                            DB_ARGS(operation->id, DB_INT(operation->attempt), node_id), &row, err);
    if (result < 0 || !db_bool(row, 0, "is_placed"))
        return result;
    text_copy(operation->placed_on, UUID_SIZE, node_id);
    operation->node_id = operation->placed_on;
    operation->is_placed = true;
    return 1;
}

int operation_void_calls(struct operation *operation, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int result = while_held(scheduler.db,
                            "UPDATE sandboxes SET generation = generation + 1 "
                            "WHERE id = (SELECT sandbox_id FROM operations"
                            "  WHERE " HELD_AND_LOCKED " FOR NO KEY UPDATE) RETURNING generation",
                            DB_ARGS(operation->id, DB_INT(operation->attempt)), &row, err);
    if (result == 0)
        operation->generation = db_int(row, 0, "generation");
    return result;
}

void operation_report(const struct operation *operation, const char *text)
{
    struct error ignored;
    if (db_query(scheduler.db,
                 "UPDATE operations SET progress = $3, updated_at = now() "
                 "WHERE " HELD " AND progress <> $3",
                 DB_ARGS(operation->id, DB_INT(operation->attempt), text), NULL, &ignored) > 0)
        queue_publish(scheduler.queue, operation->sandbox_id);
}

/* A message may have been cut in the middle of a character, which PostgreSQL would refuse. */
static struct error storable(const struct error *cause)
{
    struct error copy = cause ? *cause : (struct error){0};
    text_sanitize(copy.message);
    return copy;
}

int operation_requeue(const struct operation *operation, const struct error *cause,
                      struct error *err)
{
    int64_t pause_ms = MIN(20 * operation->attempt * operation->attempt, RETRY_PAUSE_MAX_MS);
    struct error stored = storable(cause);
    return while_held(
        scheduler.db,
        "UPDATE operations SET state = 'queued', progress = $3, updated_at = now(),"
        "  held_until = now() + $4 * interval '1 ms' WHERE " HELD_AND_LOCKED,
        DB_ARGS(operation->id, DB_INT(operation->attempt), stored.message, DB_INT(pause_ms)), NULL,
        err);
}

int operation_begin(const struct operation *operation, struct db **ret, struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    int result =
        db_begin(scheduler.db, &transaction, err)
            ?: while_held(transaction,
                          "SELECT FROM operations WHERE " HELD_AND_LOCKED " FOR NO KEY UPDATE",
                          DB_ARGS(operation->id, DB_INT(operation->attempt)), NULL, err);
    if (result == 0)
        *ret = take(&transaction);
    return result;
}

/* The end of a statement that has `held`, the operation; $3 to $6 are the sandbox's state, failure,
 * runtime and whether it was accessed. A deleted sandbox's row stays for its operations' sake; its
 * environment need not. */
#define CHANGE_SANDBOX                                                    \
    "UPDATE sandboxes s SET state = coalesce($3, s.state),"               \
    "  failure = CASE WHEN coalesce($3, s.state) = 'failed'"              \
    "    THEN coalesce(failure, $4) END,"                                 \
    "  runtime = coalesce(nullif($5, ''), runtime),"                      \
    "  accessed_at = CASE WHEN $6 THEN now() ELSE accessed_at END,"       \
    "  command_at = CASE WHEN $6 THEN now() ELSE command_at END,"         \
    "  env = CASE WHEN $3 = 'deleted' THEN '{}' ELSE env END,"            \
    "  updated_at = CASE WHEN $3 IS NULL THEN updated_at ELSE now() END " \
    "FROM held WHERE s.id = sandbox_id "

int operation_end(struct db *db, const struct operation *operation, const struct ending *ending,
                  struct error *err)
{
    static const char go_on[] =
        "WITH held AS ("
        "  UPDATE operations SET next_verb = $7, from_state = NULL, held_until = NULL,"
        "    is_placed = false"
        "  WHERE " HELD_AND_LOCKED " RETURNING sandbox_id) " CHANGE_SANDBOX;
    static const char finish[] =
        "WITH held AS ("
        "  UPDATE operations SET state = $7, error_code = $8, error_reason = nullif($9, ''),"
        "    error_message = nullif($10, ''), held_until = NULL, progress = '',"
        "    result_state = coalesce($3, (SELECT state FROM sandboxes WHERE id = sandbox_id)),"
        "    completed_at = now(), updated_at = now()"
        "  WHERE " HELD_AND_LOCKED " RETURNING sandbox_id) " CHANGE_SANDBOX
        "RETURNING EXISTS (SELECT FROM operations"
        "  WHERE sandbox_id = s.id AND id <> $1 AND completed_at IS NULL) AS more";
    struct error stored = storable(ending->cause);
    const char *attempt = DB_INT(operation->attempt);
    const char *failure = ending->failure ?: stored.message;
    const char *accessed = ending->counts_as_access ? "t" : "f";
    if (!ending->outcome)
        return while_held(db, go_on,
                          DB_ARGS(operation->id, attempt, ending->sandbox_state, failure,
                                  operation->runtime, accessed, ending->next_verb),
                          NULL, err)
                   ?: 1;

    AUTO_ROWS PGresult *row = NULL;
    return while_held(db, finish,
                      DB_ARGS(operation->id, attempt, ending->sandbox_state, failure,
                              operation->runtime, accessed, ending->outcome,
                              ending->cause ? error_name(stored.code) : NULL, stored.reason,
                              stored.message),
                      &row, err)
               ?: db_bool(row, 0, "more");
}
