/* Steps that take snapshots, thin them out, and go back to one. */
#include "base/text.h"
#include "scheduler.h"
#include "steps/steps.h"

#define CHECKPOINTS_KEPT 10

static const char *text_argument(const struct operation *operation, const char *name)
{
    return json_string_value(json_object_get(operation->args, name));
}

/* Of periodic snapshots there stay the newest few, the last of each of the newest days, and the
 * newest that is durable, however old that is. */
static int thin_out(struct db *transaction, const char *sandbox_id, struct error *err)
{
    static const char sql[] =
        "WITH ranked AS ("
        "  SELECT n.id, kind, durable_at IS NOT NULL AS durable,"
        "    rank() OVER (PARTITION BY kind ORDER BY n.created_at DESC, n.id DESC) AS age,"
        "    rank() OVER (PARTITION BY kind, durable_at IS NULL"
        "                 ORDER BY n.created_at DESC, n.id DESC) AS age_among_like,"
        "    rank() OVER (PARTITION BY kind, day ORDER BY n.created_at DESC, n.id DESC) AS in_day,"
        "    dense_rank() OVER (PARTITION BY kind ORDER BY day DESC) AS day_age"
        "  FROM snapshots n JOIN captures c ON c.id = capture_id,"
        "    LATERAL (SELECT (n.created_at AT TIME ZONE 'UTC')::date) AS utc (day)"
        "  WHERE sandbox_id = $1 AND kind <> 'manual'),"
        "judged AS ("
        "  SELECT ranked.id, kind, CASE"
        "    WHEN kind = 'checkpoint' THEN CASE WHEN age <= $2 THEN 'recent' END"
        "    WHEN age <= (rule->>'keep')::int THEN 'recent'"
        "    WHEN in_day = 1 AND day_age <= (rule->>'keep_daily')::int THEN 'daily'"
        "    WHEN rule IS NULL OR (durable AND age_among_like = 1) THEN 'recent' END AS tier"
        "  FROM ranked, (SELECT snapshot_schedule FROM sandboxes WHERE id = $1) AS s (rule)),"
        "tiered AS ("
        "  UPDATE snapshots n SET retention_tier = tier FROM judged"
        "  WHERE n.id = judged.id AND n.kind = 'periodic' AND tier IS NOT NULL"
        "    AND tier IS DISTINCT FROM retention_tier) "
        "DELETE FROM snapshots WHERE id IN (SELECT id FROM judged WHERE tier IS NULL)";
    return execute(transaction, sql, DB_ARGS(sandbox_id, DB_INT(CHECKPOINTS_KEPT)), err);
}

/* Only the latest failure of a schedule is worth showing. */
static int drop_failed_periodic(struct db *transaction, const char *sandbox_id, struct error *err)
{
    return execute(
        transaction,
        "DELETE FROM snapshots WHERE sandbox_id = $1 AND kind = 'periodic' AND state = 'failed'",
        DB_ARGS(sandbox_id), err);
}

static int record_snapshot(struct db *transaction, const struct operation *operation,
                           struct error *err)
{
    static const char sql[] =
        "UPDATE snapshots n SET state = 'ready', capture_id = $3, template = s.template,"
        "  template_digest = s.template_digest, disk_mib = s.disk_mib, env = s.env,"
        "  alias = $4 "
        "FROM sandboxes s WHERE n.id = $1 AND s.id = $2";
    return saved_record(transaction, operation, err)
               ?: execute(transaction, sql,
                          DB_ARGS(text_argument(operation, "snapshot_id"), operation->sandbox_id,
                                  operation->capture_id, text_argument(operation, "alias")),
                          err)
               ?: drop_failed_periodic(transaction, operation->sandbox_id, err)
               ?: thin_out(transaction, operation->sandbox_id, err);
}

int snapshot_undo(struct db *transaction, const struct operation *operation,
                  const struct error *cause, struct error *err)
{
    const char *id = text_argument(operation, "snapshot_id");
    if (!id)
        return 0;
    struct error why = *cause;
    text_sanitize(why.message);
    return drop_failed_periodic(transaction, operation->sandbox_id, err)
               ?: execute(transaction,
                          "WITH unlisted AS (DELETE FROM snapshots"
                          "  WHERE id = $1 AND state = 'creating' AND kind = 'checkpoint') "
                          "UPDATE snapshots SET state = 'failed', failure = $2 "
                          "WHERE id = $1 AND state = 'creating' AND kind <> 'checkpoint'",
                          DB_ARGS(id, why.message), err);
}

/* The first attempt chooses, and the operation's row then keeps that capture from being purged. By
 * id, another sandbox's snapshot will do if it is in the same project, its disk is of the same
 * make, and the quota was charged for its size. */
static int choose_target(struct operation *operation, struct error *err)
{
    static const char sql[] =
        "WITH named AS ("
        "  SELECT n.capture_id, n.created_at FROM snapshots n JOIN sandboxes s ON s.id = $2"
        "    JOIN captures c ON c.id = n.capture_id JOIN operations o ON o.id = $1"
        "  WHERE n.state = 'ready' AND (n.sandbox_id = $2 AND (n.label = $3 OR $4)"
        "    OR n.id = $5 AND n.project_id = s.project_id AND n.template_digest = s.template_digest"
        "       AND n.disk_mib = s.disk_mib AND (n.sandbox_id = $2"
        "         OR c.vcpus <= greatest(s.vcpus, (o.args #>> '{resources,vcpus}')::int)"
        "         AND c.memory_mib <= greatest(s.memory_mib,"
        "                                      (o.args #>> '{resources,memory_mib}')::int)))"
        "    AND NOT EXISTS (SELECT FROM capture_parts WHERE capture_id = c.id)"
        "  FOR KEY SHARE OF n),"
        "candidates AS ("
        "  SELECT * FROM named UNION ALL"
        "  SELECT capture_id, NULL FROM sandboxes WHERE id = $2 AND $4 UNION ALL"
        "  SELECT fallback_capture_id, NULL FROM sandboxes WHERE id = $2 AND $3 = '@last-durable') "
        "UPDATE operations o SET capture_id = coalesce(capture_id, ("
        "  SELECT c.id FROM candidates JOIN captures c ON c.id = candidates.capture_id"
        "  WHERE $3 <> '@last-durable' OR c.durable_at IS NOT NULL"
        "  ORDER BY CASE WHEN $4 THEN c.created_at ELSE candidates.created_at END DESC LIMIT 1)) "
        "WHERE id = $1 "
        "RETURNING capture_id,"
        "  (SELECT type = 'full' FROM captures WHERE id = o.capture_id) AS full";
    const char *name = text_argument(operation, "snapshot") ?: "";
    bool latest = text_equal(name, "@last") || text_equal(name, "@last-durable");
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_ROWS PGresult *row = NULL;
    if (operation_begin(operation, &transaction, err) < 0 ||
        db_query(transaction, sql,
                 DB_ARGS(operation->id, operation->sandbox_id, name, latest ? "t" : "f",
                         uuid_is_valid(name) ? name : NULL),
                 &row, err) < 0 ||
        db_commit(&transaction, err) < 0)
        return error_failure(err->code);
    if (!db_text(row, 0, "capture_id"))
        return error_reason(err, ERR_NOT_FOUND, "snapshot_not_found",
                            "the sandbox has no snapshot or checkpoint %s to go back to", name);
    text_copy(operation->capture_id, UUID_SIZE, db_text(row, 0, "capture_id"));
    operation->capture_has_memory = db_bool(row, 0, "full");
    return 0;
}

/* The VM is ended only once what replaces it is known to be whole. */
static int rewind_vm(struct operation *operation, struct error *err)
{
    return choose_target(operation, err)
               ?: saved_fetch(operation, operation->capture_id, err)
               ?: step_call_node("Discard", operation, NULL, err);
}

static int record_rewind(struct db *transaction, const struct operation *operation,
                         struct error *err)
{
    return saved_make_current(transaction, operation, true, err)
               ?: execute(transaction, "UPDATE sandboxes SET rewound_at = now() WHERE id = $1",
                          DB_ARGS(operation->sandbox_id), err);
}

static int record_schedule(struct db *transaction, const struct operation *operation,
                           struct error *err)
{
    AUTO_FREE char *schedule =
        text_equal(operation->verb, "enable_snapshots") ? json_format(operation->args) : NULL;
    return execute(
        transaction,
        "UPDATE sandboxes SET snapshot_schedule = $2, updated_at = now(),"
        "  snapshot_due_at = now() + ($2::jsonb->>'interval_s')::bigint * interval '1 s' "
        "WHERE id = $1",
        DB_ARGS(operation->sandbox_id, schedule), err);
}

const struct step step_snapshot = {
    .run = saved_take, .record = record_snapshot, .changes_vm = true, .captures = true};
const struct step step_rewind = {.run = rewind_vm, .record = record_rewind, .changes_vm = true};
const struct step step_schedule = {.record = record_schedule};
