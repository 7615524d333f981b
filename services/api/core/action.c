#include "core/action.h"

#include "base/text.h"
#include "core/operation.h"
#include "core/quota.h"
#include "core/traced.h"
#include "metrics/metrics.h"
#include "queue/queue.h"
#include "settings/settings.h"

#include <string.h>

#define RECHECK_MS 1000

METRIC_COUNTER(refusals, "space_api_quota_refusals_total", "Requests that a quota has refused.");

void accepted_free(struct accepted *accepted)
{
    json_decref(take(&accepted->args));
    db_rows_free(&accepted->finished);
}

/* "REASON:message" */
static int refuse_for_volume(const char *text, struct error *err)
{
    size_t length = strcspn(text, ":");
    AUTO_FREE char *reason = xstrndup(text, length);
    const char *message = text + length + (text[length] != '\0');
    if (text_equal(reason, "no_volume"))
        return error_set(err, ERR_NOT_FOUND, "%s", message);
    int code = text_equal(reason, "bad_mount")      ? ERR_INVALID
               : text_equal(reason, "helpers_busy") ? ERR_CAPACITY
               : text_equal(reason, "not_durable")  ? ERR_PRECONDITION
                                                    : ERR_CONFLICT;
    return error_reason(err, code, reason, "%s", message);
}

int action_check_outcome(const char *outcome, struct error *err)
{
    if (text_after(outcome, "quota:")) {
        metric_add(&refusals, 1);
        return error_reason(err, ERR_LIMIT, REASON_QUOTA, "%s", text_after(outcome, "quota:"));
    }
    if (text_after(outcome, "volume:"))
        return refuse_for_volume(text_after(outcome, "volume:"), err);
    if (text_equal(outcome, "no_project"))
        return error_set(err, ERR_NOT_FOUND, "no such project");
    if (text_equal(outcome, "backlog"))
        return error_set(err, ERR_LIMIT, "%d operations are already waiting for this sandbox",
                         BACKLOG_MAX);
    if (text_equal(outcome, "no_snapshot"))
        return error_set(err, ERR_NOT_FOUND, "no such snapshot");
    if (text_equal(outcome, "snapshot_not_ready"))
        return error_reason(err, ERR_PRECONDITION, outcome,
                            "the snapshot is still being taken, or has failed");
    if (text_equal(outcome, "snapshot_is_checkpoint"))
        return error_reason(err, ERR_PRECONDITION, outcome,
                            "a checkpoint serves only to roll its own sandbox back: "
                            "take a snapshot, or fork");
    if (text_equal(outcome, "snapshot_size"))
        return error_reason(err, ERR_INVALID, outcome,
                            "a sandbox has the disk size of its snapshot, and the vCPUs and memory "
                            "too unless that holds only a disk");
    return core_check_outcome(outcome, err);
}

/* The request stands whatever happens here, so a failure only ends the hold. */
static void hold(const char *org_id, struct queue_watch *watch, bool look_first,
                 struct accepted *accepted)
{
    int64_t deadline = deadline_in(settings.api_hold_ms);
    while (look_first || queue_watch_wait(watch, deadline) == 0) {
        look_first = false;
        AUTO_ROWS PGresult *rows = NULL;
        struct error err;
        if (operation_get(org_id, accepted->operation_id, &rows, &err) < 0)
            return;
        if (operation_at(rows, 0).completed_at) {
            accepted->finished = take(&rows);
            return;
        }
        if (clock_ms() >= deadline)
            return;
    }
}

int action_await(const char *org_id, struct accepted *accepted, int64_t deadline, struct error *err)
{
    AUTO_WATCH struct queue_watch *watch =
        accepted->finished ? NULL : queue_watch_start(core.queue, accepted->sandbox_id);
    while (!accepted->finished) {
        AUTO_ROWS PGresult *rows = NULL;
        if (operation_get(org_id, accepted->operation_id, &rows, err) == 0 &&
            operation_at(rows, 0).completed_at)
            accepted->finished = take(&rows);
        else if (clock_ms() >= deadline ||
                 queue_watch_wait(watch, MIN(deadline, deadline_in(RECHECK_MS))) == ERR_CANCELED)
            return error_set(err, ERR_TIMEOUT, "operation %s has not ended yet, and goes on",
                             accepted->operation_id);
    }
    struct operation operation = operation_at(accepted->finished, 0);
    if (!operation.error_code)
        return 0;
    return error_reason(err, error_from_name(operation.error_code), operation.error_reason ?: "",
                        "%s", operation.error_message ?: operation.state);
}

/* Sets *is_replay if an earlier request made the operation. */
static int accept_and_hold(const char *org_id, const char *sandbox_id, const char *sql,
                           struct db_args args, bool *is_replay, struct accepted *ret,
                           struct error *err)
{
    AUTO_WATCH struct queue_watch *watch = queue_watch_start(core.queue, sandbox_id);
    AUTO_ROWS PGresult *rows = NULL;
    if (traced_query(NULL, sql, args, &rows, err) < 0 ||
        action_check_outcome(db_text(rows, 0, "outcome"), err) < 0)
        return error_failure(err->code);

    *is_replay = text_equal(db_text(rows, 0, "outcome"), "replayed");
    *ret = (struct accepted){0};
    text_copy(ret->sandbox_id, UUID_SIZE, db_text(rows, 0, "sandbox_id"));
    text_copy(ret->operation_id, UUID_SIZE, db_text(rows, 0, "result_id"));
    /* A replay pushes too: the first attempt may have ended between its commit and its push. */
    queue_push(core.queue, ret->sandbox_id);
    if (settings.api_hold_ms == 0)
        return 0;

    /* A replayed create has another sandbox than the one that it proposed. */
    AUTO_WATCH struct queue_watch *replay_watch =
        *is_replay ? queue_watch_start(core.queue, ret->sandbox_id) : NULL;
    hold(org_id, replay_watch ?: watch, *is_replay, ret);
    return 0;
}

int action_accept(const char *org_id, const char *sandbox_id, const char *sql, struct db_args args,
                  struct accepted *ret, struct error *err)
{
    bool is_replay;
    return accept_and_hold(org_id, sandbox_id, sql, args, &is_replay, ret, err);
}

static json_t *new_id(void)
{
    char id[UUID_SIZE];
    uuid_generate(id);
    return json_string(id);
}

/* Returns whether the verb makes anything that has an id. */
static bool add_new_ids(const char *verb, json_t *args)
{
    if (text_equal(verb, "snapshot") || text_equal(verb, "checkpoint")) {
        json_object_set_new(args, "snapshot_id", new_id());
        return true;
    }
    if (!text_equal(verb, "fork"))
        return false;
    json_t *children = json_array();
    for (json_int_t i = 0; i < json_integer_value(json_object_get(args, "count")); i++)
        json_array_append_new(children, new_id());
    json_object_del(args, "count");
    json_object_set_new(args, "children", children);
    json_object_set_new(args, "most_volumes", json_integer(settings.volume_quota));
    return true;
}

/* A rollback brings its snapshot's size with it. The quotas foresee that for the sandbox's own
 * snapshots, and learn another's from `resources`. */
static int add_rollback_size(const char *org_id, const char *sandbox_id, json_t *args,
                             struct error *err)
{
    const char *snapshot_id = json_get_text(args, "snapshot");
    if (!snapshot_id || !uuid_is_valid(snapshot_id))
        return 0;
    json_t *size = NULL;
    int r =
        core_query_json("SELECT json_build_object('vcpus', c.vcpus, 'memory_mib', c.memory_mib) "
                        "FROM snapshots n JOIN captures c ON c.id = n.capture_id "
                        "  JOIN sandboxes s ON s.project_id = n.project_id "
                        "WHERE s.org_id = $1 AND s.id = $2 AND n.id = $3",
                        DB_ARGS(org_id, sandbox_id, snapshot_id), "snapshot", &size, err);
    if (r == 0)
        json_object_set_new(args, "resources", size);
    return r == ERR_NOT_FOUND ? 0 : r;
}

int action_submit(const char *org_id, const char *sandbox_id, const char *verb, const json_t *args,
                  const struct idempotency *idempotency, struct accepted *ret, struct error *err)
{
    char operation_id[UUID_SIZE];
    uuid_generate(operation_id);
    AUTO_JSON json_t *full_args = args ? json_deep_copy(args) : json_object();
    if (text_equal(verb, "rollback") && add_rollback_size(org_id, sandbox_id, full_args, err) < 0)
        return error_failure(err->code);
    bool has_new_ids = add_new_ids(verb, full_args), is_replay = false;
    AUTO_FREE char *args_text = json_format(full_args);

    AUTO_ACCEPTED struct accepted accepted = {0};
    int r = accept_and_hold(
        org_id, sandbox_id, "SELECT * FROM accept_action($1, $2, $3, $4, $5, $6, $7, $8, $9)",
        DB_ARGS(org_id, idempotency->key, idempotency->request, sandbox_id, operation_id, verb,
                args_text, quota_defaults(), DB_INT(BACKLOG_MAX)),
        &is_replay, &accepted, err);
    if (r == 0 && is_replay && has_new_ids)
        r = core_query_json("SELECT args FROM operations WHERE id = $1",
                            DB_ARGS(accepted.operation_id), "operation", &accepted.args, err);
    else
        accepted.args = take(&full_args);
    if (r < 0)
        return r;
    *ret = accepted;
    accepted = (struct accepted){0};
    return 0;
}
