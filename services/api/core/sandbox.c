#include "core/sandbox.h"

#include "base/text.h"
#include "core/operation.h"
#include "queue/queue.h"
#include "settings/settings.h"

#include <inttypes.h>

#define SELECT_SANDBOXES                                                                       \
    "SELECT id, name, state, failure, template, template_digest, node_id, runtime, metadata, " \
    "  vcpus, memory_mib, disk_mib, requested_resources->>'vcpus' AS requested_vcpus, "        \
    "  requested_resources->>'memory_mib' AS requested_memory_mib, "                           \
    "  requested_resources->>'disk_mib' AS requested_disk_mib, "                               \
    "  rfc3339(created_at) AS created_at, rfc3339(updated_at) AS updated_at "                  \
    "FROM sandboxes WHERE org_id = $1 AND state <> 'deleted' "

/* The request stands whatever happens here, so a failure only ends the hold. */
static void hold(const char *org_id, struct queue_watch *watch, bool look_first, int64_t deadline,
                 struct accepted *accepted)
{
    while (look_first || queue_watch_wait(watch, deadline) == 0) {
        look_first = false;
        AUTO_ROWS PGresult *rows = NULL;
        struct error err;
        if (operation_get(org_id, accepted->operation_id, &rows, &err) < 0)
            return;
        if (operation_at(rows).completed_at) {
            accepted->finished = take(&rows);
            return;
        }
        if (clock_ms() >= deadline)
            return;
    }
}

/* `watch` is on the sandbox that the request named or proposed, from before it was accepted. */
static int hand_over(const char *org_id, const PGresult *rows, struct queue_watch *watch,
                     int64_t hold_ms, struct accepted *ret, struct error *err)
{
    const char *outcome = db_text(rows, 0, "outcome");
    int r = core_check_outcome(outcome, err);
    if (r < 0)
        return r;
    if (text_equal(outcome, "quota"))
        return error_reason(err, ERR_LIMIT, REASON_QUOTA,
                            "the organization has reached its quota of %" PRId64 " sandboxes",
                            settings.sandbox_quota);

    *ret = (struct accepted){0};
    text_copy(ret->sandbox_id, UUID_SIZE, db_text(rows, 0, "sandbox_id"));
    text_copy(ret->operation_id, UUID_SIZE, db_text(rows, 0, "result_id"));
    /* A replay pushes too: the first attempt may have ended between its commit and its push. */
    queue_push(core.queue, ret->sandbox_id);
    if (hold_ms == 0)
        return 0;

    bool is_replay = text_equal(outcome, "replayed");
    AUTO_WATCH struct queue_watch *replay_watch =
        is_replay ? queue_watch_start(core.queue, ret->sandbox_id) : NULL;
    hold(org_id, replay_watch ?: watch, is_replay, deadline_in(hold_ms), ret);
    return 0;
}

static char *format_object(const json_t *object)
{
    return object ? json_format(object) : xstrdup("{}");
}

int sandbox_create(const char *org_id, const struct sandbox_spec *spec,
                   const struct idempotency *idempotency, int64_t hold_ms, struct accepted *ret,
                   struct error *err)
{
    char id[UUID_SIZE], operation_id[UUID_SIZE];
    uuid_generate(id);
    uuid_generate(operation_id);
    struct sandbox_size size = spec->size;
    AUTO_FREE char *requested =
        xasprintf("{\"vcpus\":%" PRId64 ",\"memory_mib\":%" PRId64 ",\"disk_mib\":%" PRId64 "}",
                  size.vcpus, size.memory_mib, size.disk_mib);
    AUTO_FREE char *env = format_object(spec->env);
    AUTO_FREE char *metadata = format_object(spec->metadata);

    AUTO_WATCH struct queue_watch *watch = queue_watch_start(core.queue, id);
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query(
        "SELECT * FROM accept_create($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)",
        DB_ARGS(org_id, idempotency->key, idempotency->request, id, operation_id,
                DB_INT(settings.sandbox_quota), spec->name, spec->template,
                DB_INT(size.vcpus ?: settings.default_vcpus),
                DB_INT(size.memory_mib ?: settings.default_memory_mib),
                DB_INT(size.disk_mib ?: settings.default_disk_mib), requested, env, metadata),
        &rows, err);
    return r < 0 ? r : hand_over(org_id, rows, watch, hold_ms, ret, err);
}

int sandbox_delete(const char *org_id, const char *id, const struct idempotency *idempotency,
                   int64_t hold_ms, struct accepted *ret, struct error *err)
{
    char operation_id[UUID_SIZE];
    uuid_generate(operation_id);
    AUTO_WATCH struct queue_watch *watch = queue_watch_start(core.queue, id);
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query("SELECT * FROM accept_delete($1, $2, $3, $4, $5)",
                       DB_ARGS(org_id, idempotency->key, idempotency->request, id, operation_id),
                       &rows, err);
    return r < 0 ? r : hand_over(org_id, rows, watch, hold_ms, ret, err);
}

int sandbox_get(const char *org_id, const char *id, PGresult **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query(SELECT_SANDBOXES "AND id = $2", DB_ARGS(org_id, id), &rows, err);
    if (r <= 0)
        return r < 0 ? r : error_set(err, ERR_NOT_FOUND, "no such sandbox");
    *ret = take(&rows);
    return 0;
}

int sandbox_list(const char *org_id, const struct sandbox_filter *filter, struct range range,
                 PGresult **ret, struct error *err)
{
    AUTO_FREE char *metadata = format_object(filter->metadata);
    int r =
        core_query(SELECT_SANDBOXES
                   "AND id < $2 AND ($4::text IS NULL OR state = ANY (string_to_array($4, ','))) "
                   "AND ($5::text IS NULL OR $5 IN (template, substring(template FROM '^[^:@]*'))) "
                   "AND ($6::text IS NULL OR name = $6) "
                   "AND NOT EXISTS (SELECT FROM jsonb_each_text($7) wanted "
                   "                WHERE metadata->>wanted.key IS DISTINCT FROM wanted.value) "
                   "ORDER BY id DESC LIMIT $3",
                   DB_ARGS(org_id, range.after ?: UUID_ABOVE_ALL, DB_INT(range.limit + 1),
                           filter->states, filter->template, filter->name, metadata),
                   ret, err);
    return r < 0 ? r : 0;
}

struct sandbox sandbox_at(const PGresult *rows, int row)
{
    return (struct sandbox){
        .id = db_text(rows, row, "id"),
        .state = db_text(rows, row, "state"),
        .template = db_text(rows, row, "template"),
        .created_at = db_text(rows, row, "created_at"),
        .updated_at = db_text(rows, row, "updated_at"),
        .name = db_text(rows, row, "name"),
        .failure = db_text(rows, row, "failure"),
        .template_digest = db_text(rows, row, "template_digest"),
        .node_id = db_text(rows, row, "node_id"),
        .runtime = db_text(rows, row, "runtime"),
        .metadata = db_text(rows, row, "metadata"),
        .size = {db_int(rows, row, "vcpus"), db_int(rows, row, "memory_mib"),
                 db_int(rows, row, "disk_mib")},
        .requested_size = {db_int(rows, row, "requested_vcpus"),
                           db_int(rows, row, "requested_memory_mib"),
                           db_int(rows, row, "requested_disk_mib")},
    };
}
