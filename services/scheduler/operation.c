#include "operation.h"

#include "base/text.h"
#include "scheduler.h"

#define HELD "id = $1 AND attempts = $2 AND state = 'running'"

void operation_free(struct operation *operation)
{
    db_rows_free(&operation->row);
}

int operation_claim(const char *sandbox_id, const char *node_id, struct operation *ret,
                    struct error *err)
{
    static const char sql[] =
        "WITH claimed AS ("
        "  UPDATE operations SET state = 'running', attempts = attempts + 1, progress = '',"
        "    held_until = now() + $3 * interval '1 ms', started_at = coalesce(started_at, now()),"
        "    updated_at = now()"
        "  WHERE id = (SELECT id FROM operations WHERE sandbox_id = $1 AND completed_at IS NULL"
        "              ORDER BY position LIMIT 1)"
        "    AND completed_at IS NULL AND (held_until IS NULL OR held_until <= now())"
        "  RETURNING id, verb, attempts, created_at) "
        "UPDATE sandboxes s SET generation = generation + 1,"
        "  node_id = coalesce(node_id, CASE WHEN verb = 'create' THEN $2::uuid END),"
        "  template_digest = coalesce(template_digest,"
        "    CASE WHEN verb = 'create' AND $2 IS NOT NULL THEN resolve_template(template) END) "
        "FROM claimed WHERE s.id = $1 "
        "RETURNING claimed.id, verb, attempts, s.id AS sandbox_id, state, generation, node_id,"
        "  template, template_digest, vcpus, memory_mib, disk_mib,"
        "  (extract(epoch FROM now() - claimed.created_at) * 1000)::bigint AS age_ms,"
        "  template_digest IS NOT NULL OR EXISTS (SELECT FROM template_releases"
        "    WHERE name = substring(template FROM '^[^:@]*')) AS template_has_releases";
    AUTO_ROWS PGresult *row = NULL;
    int count =
        db_query(scheduler.db, sql, DB_ARGS(sandbox_id, node_id, DB_INT(LEASE_MS)), &row, err);
    if (count <= 0)
        return count;

    *ret = (struct operation){
        .id = db_text(row, 0, "id"),
        .verb = db_text(row, 0, "verb"),
        .sandbox_id = db_text(row, 0, "sandbox_id"),
        .sandbox_state = db_text(row, 0, "state"),
        .attempt = db_int(row, 0, "attempts"),
        .generation = db_int(row, 0, "generation"),
        .age_ms = db_int(row, 0, "age_ms"),
        .template = db_text(row, 0, "template"),
        .template_digest = db_text(row, 0, "template_digest"),
        .template_has_releases = db_bool(row, 0, "template_has_releases"),
        .vcpus = db_int(row, 0, "vcpus"),
        .memory_mib = db_int(row, 0, "memory_mib"),
        .disk_mib = db_int(row, 0, "disk_mib"),
        .node_id = db_text(row, 0, "node_id"),
    };
    ret->row = take(&row);
    return 1;
}

/* Runs a statement that touches one row while the lease is held. */
static int while_held(const char *sql, struct db_args args, PGresult **ret, struct error *err)
{
    int count = db_query(scheduler.db, sql, args, ret, err);
    if (count == 0)
        return error_set(err, ERR_STALE, "the operation's lease has passed to another scheduler");
    return MIN(count, 0);
}

int operation_renew(const struct operation *operation, struct error *err)
{
    return while_held("UPDATE operations SET held_until = now() + $3 * interval '1 ms' WHERE " HELD,
                      DB_ARGS(operation->id, DB_INT(operation->attempt), DB_INT(LEASE_MS)), NULL,
                      err);
}

int operation_enter_state(const struct operation *operation, const char *sandbox_state,
                          struct error *err)
{
    return while_held("UPDATE sandboxes SET state = $3, updated_at = now() "
                      "WHERE id = (SELECT sandbox_id FROM operations WHERE " HELD " FOR UPDATE)",
                      DB_ARGS(operation->id, DB_INT(operation->attempt), sandbox_state), NULL, err);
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
    int64_t pause_ms = MIN(20 * operation->attempt * operation->attempt, 30000);
    struct error stored = storable(cause);
    return while_held(
        "UPDATE operations SET state = 'queued', progress = $3, updated_at = now(),"
        "  held_until = now() + $4 * interval '1 ms' WHERE " HELD,
        DB_ARGS(operation->id, DB_INT(operation->attempt), stored.message, DB_INT(pause_ms)), NULL,
        err);
}

int operation_finish(const struct operation *operation, const char *state,
                     const char *sandbox_state, const struct error *cause, struct error *err)
{
    /* A deleted sandbox's row stays for its operations' sake; its environment need not. */
    static const char sql[] =
        "WITH finished AS ("
        "  UPDATE operations SET state = $3, result_state = $4, error_code = $5,"
        "    error_reason = nullif($6, ''), error_message = nullif($7, ''), held_until = NULL,"
        "    completed_at = now(), updated_at = now()"
        "  WHERE " HELD " RETURNING sandbox_id) "
        "UPDATE sandboxes s SET state = $4, runtime = coalesce(nullif($8, ''), runtime),"
        "  failure = CASE WHEN $4 = 'failed' THEN coalesce(failure, $7) END,"
        "  env = CASE WHEN $4 = 'deleted' THEN '{}' ELSE env END, updated_at = now() "
        "FROM finished WHERE s.id = sandbox_id "
        "RETURNING EXISTS (SELECT FROM operations"
        "  WHERE sandbox_id = s.id AND id <> $1 AND completed_at IS NULL) AS more";
    struct error stored = storable(cause);
    AUTO_ROWS PGresult *row = NULL;
    return while_held(sql,
                      DB_ARGS(operation->id, DB_INT(operation->attempt), state, sandbox_state,
                              cause ? error_name(cause->code) : NULL, stored.reason, stored.message,
                              operation->runtime),
                      &row, err)
               ?: db_bool(row, 0, "more");
}
