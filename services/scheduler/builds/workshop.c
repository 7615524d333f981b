/* A step's sandbox is an ordinary one, driven by ordinary operations. So quotas, egress rules,
 * secrets and the repairs after a crash all apply to it. */
#include "base/text.h"
#include "build.h"
#include "crypto/sha256.h"
#include "runner.h"
#include "scheduler.h"

#define LOOK_AGAIN_MS 500

/* Another scheduler may be the one that runs it. */
static int await_operation(const char *sandbox_id, const char *id, struct error *err)
{
    runner_look_at(sandbox_id);
    for (;;) {
        uint64_t seen = scheduler.ended_count;
        AUTO_ROWS PGresult *row = NULL;
        int count = db_query(scheduler.db,
                             "SELECT verb, state, error_code, error_reason, error_message "
                             "FROM operations WHERE id = $1 AND completed_at IS NOT NULL",
                             DB_ARGS(id), &row, err);
        if (count < 0 || (count > 0 && text_equal(db_text(row, 0, "state"), "succeeded")))
            return MIN(count, 0);
        if (count > 0)
            return error_reason(err, error_from_name(db_text(row, 0, "error_code") ?: ""),
                                db_text(row, 0, "error_reason") ?: "",
                                "cannot %s the step's sandbox: %s", db_text(row, 0, "verb"),
                                db_text(row, 0, "error_message") ?: "it was deleted");
        if (seen == scheduler.ended_count &&
            waitq_wait(&scheduler.operation_ended, deadline_in(LOOK_AGAIN_MS)) == ERR_CANCELED)
            return wait_error(err, ERR_CANCELED, "wait for the step's sandbox");
    }
}

static int operate(const struct build *build, const struct workshop *workshop, const char *verb,
                   struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    if (build_query(build, "SELECT enqueue_operation($1, uuid7(), $2, '{}', 'build') AS id",
                    DB_ARGS(workshop->id, verb), &row, err) < 0)
        return error_failure(err->code);
    return await_operation(workshop->id, db_text(row, 0, "id"), err);
}

int64_t workshop_disk_mib(const struct build *build, const struct layer *layer)
{
    int64_t usual_mib = json_integer_value(json_object_get(build->options, "default_disk_mib"));
    return json_integer_value(json_object_get(build->options, "disk_mib"))
               ?: MAX(usual_mib, layer->disk_mib * (layer->is_full ? 2 : 1));
}

int workshop_open(const struct build *build, const struct layer *layer, struct workshop *ret,
                  struct error *err)
{
    char operation_id[UUID_SIZE], no_release[DIGEST_SIZE];
    uuid_generate(ret->id);
    uuid_generate(operation_id);
    sha256_hex("", 0, no_release);
    ret->disk_mib = workshop_disk_mib(build, layer);
    bool has_capture = layer->capture_id[0];
    AUTO_JSON json_t *columns =
        json_pack("{s:s, s:s, s:s, s:s*, s:I}", "id", ret->id, "template",
                  has_capture ? build->template_name : layer->template, "template_digest",
                  has_capture ? no_release : layer->template_digest, "capture_id",
                  has_capture ? layer->capture_id : NULL, "disk_mib", (json_int_t)ret->disk_mib);
    AUTO_FREE char *wanted = json_format(columns);
    AUTO_ROWS PGresult *row = NULL;
    if (build_query(build, "SELECT start_build_sandbox($1, $2, $3) AS refusal",
                    DB_ARGS(build->id, operation_id, wanted), &row, err) < 0)
        return error_failure(err->code);
    if (db_text(row, 0, "refusal"))
        return error_reason(err, ERR_LIMIT, "quota_exceeded", "a step needs a sandbox, but %s",
                            db_text(row, 0, "refusal"));
    AUTO_ROWS PGresult *placed = NULL;
    int count = await_operation(ret->id, operation_id, err)
                    ?: db_query(scheduler.db, "SELECT node_id FROM sandboxes WHERE id = $1",
                                DB_ARGS(ret->id), &placed, err);
    text_copy(ret->node_id, UUID_SIZE, count > 0 ? db_text(placed, 0, "node_id") ?: "" : "");
    return MIN(count, 0);
}

int workshop_save(const struct build *build, const struct workshop *workshop, const char *key,
                  struct layer *ret, struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_ROWS PGresult *row = NULL;
    int count = operate(build, workshop, "stop", err)
                    ?: build_begin(build, &transaction, err)
                    ?: db_query(transaction,
                                "SELECT capture_id FROM sandboxes "
                                "WHERE id = $1 AND state = 'stopped' FOR NO KEY UPDATE",
                                DB_ARGS(workshop->id), &row, err);
    if (count <= 0)
        return count < 0 ? count
                         : error_set(err, ERR_CONFLICT, "someone has changed the step's sandbox");
    struct layer saved = {.disk_mib = workshop->disk_mib};
    text_copy(saved.capture_id, UUID_SIZE, db_text(row, 0, "capture_id"));
    if (cache_add(transaction, build, key, &saved, NULL, err) < 0 ||
        db_commit(&transaction, err) < 0)
        return error_failure(err->code);
    *ret = saved;
    return 0;
}

int workshop_close(const struct build *build, const struct workshop *workshop, struct error *err)
{
    return operate(build, workshop, "delete", err);
}

void workshop_log_denials(struct build *build, const struct workshop *workshop)
{
    AUTO_ROWS PGresult *rows = NULL;
    struct error ignored;
    int count = db_query(scheduler.db,
                         "SELECT host, min(message) AS why FROM egress_events "
                         "WHERE sandbox_id = $1 AND NOT allowed AND host <> '' "
                         "GROUP BY host ORDER BY max(sequence) DESC LIMIT 5",
                         DB_ARGS(workshop->id), &rows, &ignored);
    for (int i = 0; i < count; i++)
        build_say(build, "info", "the gateway refused %s: %s", db_text(rows, i, "host"),
                  db_text(rows, i, "why"));
}
