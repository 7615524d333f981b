#include "core/volume.h"

#include "base/text.h"
#include "core/action.h"
#include "core/quota.h"
#include "core/traced.h"
#include "metrics/metrics.h"
#include "queue/queue.h"
#include "settings/settings.h"

/* An operation stays open for as long as its node cannot be asked. */
#define OPERATION_WAIT_MS 600000

METRIC_COUNTER(helper_starts, "space_api_volume_helpers_total",
               "VMs that were started to serve the files of an unmounted volume.");

/* For a row with an operation's id as `result_id`, and its `sandbox_id`. Fails as that has. */
static int await_operation(const char *org_id, const PGresult *rows, int row, struct error *err)
{
    AUTO_ACCEPTED struct accepted accepted = {0};
    text_copy(accepted.sandbox_id, UUID_SIZE, db_text(rows, row, "sandbox_id"));
    text_copy(accepted.operation_id, UUID_SIZE, db_text(rows, row, "result_id"));
    queue_push(core.queue, accepted.sandbox_id);
    int r = action_await(org_id, &accepted, deadline_in(OPERATION_WAIT_MS), err);
    if (r == 0 || r == ERR_CAPACITY || r == ERR_PRECONDITION)
        return r;
    return err->code = ERR_UNAVAILABLE;
}

/* Brings the volume's capture up to date with its writer, unless the request is a replay. */
static int save(const struct actor *actor, const char *id, const struct idempotency *idempotency,
                struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = traced_query(
        NULL,
        "SELECT m.sandbox_id, enqueue_save(m.sandbox_id, 'user') AS result_id "
        "FROM volumes v JOIN volume_mounts m ON m.volume_id = v.id "
        "WHERE v.org_id = $1 AND v.id = $2 AND sees_project($3, project_id) AND is_ready "
        "  AND NOT read_only AND NOT EXISTS (SELECT FROM idempotency_keys "
        "    WHERE org_id = $1 AND key_hash = $4 AND expires_at > now()) "
        "ORDER BY m.position",
        DB_ARGS(actor->org_id, id, id_or_null(actor->principal->viewer), idempotency->key), &rows,
        err);
    for (int i = 0; i < count; i++)
        if (await_operation(actor->org_id, rows, i, err) < 0)
            return error_wrap(err, "save the volume");
    return MIN(count, 0);
}

int volume_create(const struct actor *actor, const struct volume_spec *spec,
                  const struct idempotency *idempotency, char ret_operation_id[UUID_SIZE],
                  struct error *err)
{
    if (spec->source_id && !spec->last_durable &&
        save(actor, spec->source_id, idempotency, err) < 0)
        return error_failure(err->code);
    char id[UUID_SIZE], operation_id[UUID_SIZE];
    uuid_generate(id);
    uuid_generate(operation_id);
    const char *project_id = id_or_null(actor->principal->project_id);
    AUTO_JSON json_t *wanted =
        json_pack("{s:s*, s:s*, s:o*, s:s*, s:s*, s:o*, s:s*}", "name", spec->name, "type",
                  spec->type, "size_mib", spec->size_mib ? json_integer(spec->size_mib) : NULL,
                  "source_id", spec->source_id, "snapshot_id", spec->snapshot_id, "last_durable",
                  spec->last_durable ? json_true() : NULL, "project_id", project_id);
    AUTO_FREE char *text = json_format(wanted);
    struct audit_event event = {
        .action = "volume.create", .target_id = id, .project_id = project_id, .details = wanted};
    return audit_accept(actor, &event,
                        "SELECT * FROM accept_volume($1, $2, $3, $4, $5, $6, $7, $8, $9)",
                        DB_ARGS(actor->org_id, idempotency->key, idempotency->request, id,
                                operation_id, quota_defaults(), DB_INT(settings.volume_quota), text,
                                id_or_null(actor->principal->viewer)),
                        action_check_outcome, ret_operation_id, err);
}

int volume_delete(const struct actor *actor, const char *id, const struct idempotency *idempotency,
                  char ret_operation_id[UUID_SIZE], struct error *err)
{
    char operation_id[UUID_SIZE];
    uuid_generate(operation_id);
    struct audit_event event = {.action = "volume.delete", .target_id = id};
    return audit_accept(actor, &event, "SELECT * FROM accept_volume_delete($1, $2, $3, $4, $5, $6)",
                        DB_ARGS(actor->org_id, idempotency->key, idempotency->request, id,
                                operation_id, id_or_null(actor->principal->viewer)),
                        action_check_outcome, ret_operation_id, err);
}

/* One that has never been saved has nothing to lose. */
#define STORAGE_FIELDS                                                              \
    "'size_bytes', coalesce(c.size_bytes, 0), 'upload_problem', c.upload_problem, " \
    "'durable', c.id IS NULL OR c.durable_at IS NOT NULL"

/* $1 to $4 are the organization, viewer, project and id. An id is found in any open project. */
#define IS_WANTED \
    "org_id = $1 AND sees_project($2, project_id) AND coalesce(id = $4, project_id = $3, true) "

int volume_list(const struct principal *viewer, struct volume_filter filter, struct range range,
                json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(json_build_object('volume_id', v.id, 'name', v.name, "
        "  'project_id', v.project_id, 'type', v.type, 'size_mib', v.size_mib, "
        "  'source_id', v.source_id, 'created_at', rfc3339(v.created_at), "
        "  'saved_at', rfc3339(c.created_at), 'attachments', coalesce(m.attachments, '[]'), "
        "  'state', CASE WHEN NOT v.is_ready THEN 'provisioning' "
        "    WHEN m.attachments IS NULL THEN 'available' WHEN m.are_leaving THEN 'releasing' "
        "    WHEN m.are_coming THEN 'attaching' ELSE 'attached' END, " STORAGE_FIELDS
        ") ORDER BY v.id), '[]') "
        "FROM (SELECT * FROM volumes WHERE " IS_WANTED " AND ($5::text IS NULL OR name = $5) "
        "        AND coalesce(id > $6, true) ORDER BY id LIMIT $7) v "
        "  LEFT JOIN captures c ON c.id = v.capture_id, "
        "  LATERAL (SELECT bool_and(is_leaving(s)) AS are_leaving, "
        "      bool_and(s.state = 'creating' OR is_leaving(s)) AS are_coming, "
        "      json_agg(json_build_object('sandbox_id', s.id, 'mount', path, "
        "                                 'read_only', read_only) ORDER BY position) AS "
        "attachments "
        "    FROM volume_mounts JOIN sandboxes s ON s.id = sandbox_id "
        "    WHERE volume_id = v.id AND helper_of IS NULL) m",
        DB_ARGS(viewer->org_id, id_or_null(viewer->viewer), id_or_null(viewer->project_id),
                filter.id, filter.name, range.after, DB_INT(range.limit + 1)),
        "volumes", ret, err);
}

int volume_snapshot_create(const struct actor *actor, const char *volume_id, const char *label,
                           const struct idempotency *idempotency, char ret_id[UUID_SIZE],
                           struct error *err)
{
    if (save(actor, volume_id, idempotency, err) < 0)
        return error_failure(err->code);
    char id[UUID_SIZE];
    uuid_generate(id);
    AUTO_JSON json_t *details = json_pack("{s:s, s:s*}", "volume_id", volume_id, "label", label);
    struct audit_event event = {
        .action = "volume_snapshot.create", .target_id = id, .details = details};
    return audit_accept(actor, &event,
                        "SELECT * FROM accept_volume_snapshot($1, $2, $3, $4, $5, $6, $7, $8, $9)",
                        DB_ARGS(actor->org_id, idempotency->key, idempotency->request, volume_id,
                                id, quota_defaults(), DB_INT(settings.volume_quota), label,
                                id_or_null(actor->principal->viewer)),
                        action_check_outcome, ret_id, err);
}

int volume_snapshot_list(const struct principal *viewer, struct volume_filter filter,
                         struct range range, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(json_build_object('id', n.id, 'volume_id', volume_id, "
        "  'project_id', project_id, 'label', label, 'size_mib', size_mib, "
        "  'created_at', rfc3339(n.created_at), " STORAGE_FIELDS ") ORDER BY n.id DESC), '[]') "
        "FROM (SELECT * FROM volume_snapshots WHERE " IS_WANTED
        "        AND coalesce(volume_id = $5, true) AND id < $6 ORDER BY id DESC LIMIT $7) n "
        "  LEFT JOIN captures c ON c.id = n.capture_id",
        DB_ARGS(viewer->org_id, id_or_null(viewer->viewer), id_or_null(viewer->project_id),
                filter.id, filter.volume_id, range.after ?: UUID_ABOVE_ALL,
                DB_INT(range.limit + 1)),
        "snapshots", ret, err);
}

int volume_snapshot_delete(const struct actor *actor, const char *id, struct error *err)
{
    return audit_change(actor,
                        (struct audit_event){.action = "volume_snapshot.delete", .target_id = id},
                        "DELETE FROM volume_snapshots WHERE org_id = $1 AND id = $2 AND "
                        "sees_project($3, project_id) "
                        "RETURNING json_build_object('volume_id', volume_id, 'label', label)",
                        DB_ARGS(actor->org_id, id, id_or_null(actor->principal->viewer)),
                        "snapshot of a volume", NULL, err);
}

int volume_open_files(const struct principal *viewer, const char *id, bool writes,
                      char ret_sandbox_id[UUID_SIZE], struct error *err)
{
    /* Of the default size, so that the warm pool has one. */
    AUTO_JSON json_t *columns = json_pack(
        "{s:I, s:I, s:I, s:{s:[s], s:[{s:s, s:I, s:s}]}}", "vcpus",
        (json_int_t)settings.default_vcpus, "memory_mib", (json_int_t)settings.default_memory_mib,
        "disk_mib", (json_int_t)settings.default_disk_mib, "lifecycle", "wake_on", "access",
        "stages", "source", "access", "after_s", (json_int_t)settings.volume_helper_idle_s,
        "action", "delete");
    AUTO_FREE char *wanted = json_format(columns);
    AUTO_ROWS PGresult *rows = NULL;
    if (traced_query(NULL, "SELECT * FROM summon_helper($1, $2, $3, $4, $5, $6)",
                     DB_ARGS(viewer->org_id, id_or_null(viewer->viewer), id, writes ? "t" : "f",
                             wanted, DB_INT(settings.volume_helpers)),
                     &rows, err) < 0 ||
        action_check_outcome(db_text(rows, 0, "outcome"), err) < 0)
        return error_failure(err->code);
    text_copy(ret_sandbox_id, UUID_SIZE, db_text(rows, 0, "sandbox_id"));
    if (!db_text(rows, 0, "result_id"))
        return 0;
    metric_add(&helper_starts, 1);
    return await_operation(viewer->org_id, rows, 0, err) < 0 ? error_wrap(err, "open the volume")
                                                             : 0;
}

int volume_locate_files(const struct principal *viewer, const char *id, bool writes,
                        struct volume_place *ret, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = core_query(
        "SELECT s.id, path FROM volume_mounts m JOIN sandboxes s ON s.id = m.sandbox_id "
        "WHERE volume_id = $3 AND org_id = $1 AND sees_project($2, project_id) AND NOT read_only "
        "  AND helper_of IS NULL AND NOT is_leaving(s)",
        DB_ARGS(viewer->org_id, id_or_null(viewer->viewer), id), &row, err);
    *ret = (struct volume_place){0};
    if (count <= 0)
        return count ?: volume_open_files(viewer, id, writes, ret->sandbox_id, err);
    text_copy(ret->sandbox_id, UUID_SIZE, db_text(row, 0, "id"));
    text_copy(ret->root, sizeof(ret->root), db_text(row, 0, "path"));
    return 0;
}

int volume_find(const struct principal *viewer, const char *name, char ret_id[UUID_SIZE],
                struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count =
        core_query("SELECT id FROM volumes WHERE org_id = $1 AND sees_project($2, project_id) "
                   "  AND (project_id = coalesce($3, $1) AND name = $4 OR id = $5)",
                   DB_ARGS(viewer->org_id, id_or_null(viewer->viewer),
                           id_or_null(viewer->project_id), name, uuid_is_valid(name) ? name : NULL),
                   &row, err);
    if (count <= 0)
        return count ?: error_set(err, ERR_NOT_FOUND, "the project has no volume named %s", name);
    text_copy(ret_id, UUID_SIZE, db_text(row, 0, "id"));
    return 0;
}

int volume_name_mounts(const char *org_id, const char *mounts, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(json_build_object('path', mount->>'path', "
        "  'name', coalesce(name, mount->>'volume_id', '')) ORDER BY n), '[]') "
        "FROM jsonb_array_elements($2) WITH ORDINALITY m (mount, n) "
        "  LEFT JOIN volumes ON org_id = $1 AND id = (mount->>'volume_id')::uuid",
        DB_ARGS(org_id, mounts), "mounts", ret, err);
}

int volume_await_leavers(const struct principal *viewer, const char *id, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = core_query(
        "SELECT o.sandbox_id, o.id AS result_id "
        "FROM volume_mounts m JOIN sandboxes s ON s.id = m.sandbox_id "
        "  JOIN operations o ON o.sandbox_id = s.id AND verb = 'delete' AND completed_at IS NULL "
        "WHERE m.volume_id = $3 AND s.org_id = $1 AND sees_project($2, s.project_id) "
        "  AND helper_of IS NULL AND is_leaving(s)",
        DB_ARGS(viewer->org_id, id_or_null(viewer->viewer), id), &rows, err);
    for (int i = 0; i < count; i++)
        if (await_operation(viewer->org_id, rows, i, err) < 0)
            return error_wrap(err, "wait for its sandbox to be deleted");
    return MIN(count, 0);
}
