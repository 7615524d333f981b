#include "core/sandbox.h"

#include "base/text.h"
#include "core/claim.h"
#include "core/quota.h"
#include "guest/drives.h"
#include "settings/settings.h"

#include <string.h>

#define STARTED_AT "coalesce(run_started_at, s.created_at)"
#define POSITION \
    "(to_char(" STARTED_AT " AT TIME ZONE 'UTC', 'YYYYMMDDHH24MISSUS') || s.id) COLLATE \"C\""
#define POSITION_DIGITS 20
#define IS_LOST "(s.state = 'failed' AND coalesce(deadline_action, 'delete') = 'delete')"

#define SELECT_SANDBOXES                                                                       \
    "SELECT s.id, name, s.state, failure, template, template_digest, s.node_id, s.runtime, "   \
    "  metadata, s.vcpus, s.memory_mib, s.disk_mib, parent_id, lifecycle, snapshot_schedule, " \
    "  (SELECT json_agg(json_build_object('volume_id', volume_id, 'path', path, "              \
    "     'read_only', read_only) ORDER BY drive) "                                            \
    "   FROM volume_mounts WHERE sandbox_id = s.id) AS mounts, "                               \
    "  rfc3339(" STARTED_AT ") AS started_at, rfc3339(run_ended_at) AS ended_at, "             \
    "  rfc3339(rest_ends_at(s)) AS rest_ends_at, rest_limit_s, deadline_action, ingress, "     \
    "  guest_was_silent, " POSITION " AS position, " IS_LOST " AS is_lost, "                   \
    "  org_id, project_id, user_id, "                                                          \
    "  last_recovery, egress_profiles, requested_resources->>'vcpus' AS requested_vcpus, "     \
    "  requested_resources->>'memory_mib' AS requested_memory_mib, "                           \
    "  requested_resources->>'disk_mib' AS requested_disk_mib, "                               \
    "  rfc3339(s.created_at) AS created_at, rfc3339(updated_at) AS updated_at, "               \
    "  (SELECT rfc3339(due_at) FROM next_idle_rule(s)) AS expires_at, " CAPTURE_COLUMNS        \
    "FROM sandboxes s "                                                                        \
    "LEFT JOIN captures c ON c.id = s.capture_id AND s.state IN ('suspended', 'stopped') "     \
    "WHERE s.state <> 'deleted' AND s.helper_of IS NULL "

void sandbox_spec_free(struct sandbox_spec *spec)
{
    json_decref(take(&spec->lifecycle));
    json_decref(take(&spec->network_policy));
    json_decref(take(&spec->egress_profiles));
    json_decref(take(&spec->mounts));
}

static json_t *size_columns(int64_t vcpus, int64_t memory_mib, int64_t disk_mib)
{
    return json_pack("{s:I, s:I, s:I}", "vcpus", (json_int_t)vcpus, "memory_mib",
                     (json_int_t)memory_mib, "disk_mib", (json_int_t)disk_mib);
}

#define CREATE_ARGUMENTS "($1, $2, $3, $4, $5, $6, fit_to_release($1, $7), $8, $9)"

int sandbox_create(const struct principal *owner, const struct sandbox_spec *spec,
                   const struct idempotency *idempotency, struct accepted *ret, struct error *err)
{
    struct sandbox_size size = spec->size;
    AUTO_JSON json_t *columns =
        json_pack("{s:s*, s:s*, s:o, s:O*, s:O*, s:O*, s:O*, s:O*}", "name", spec->name, "template",
                  spec->template, "requested_resources",
                  size_columns(size.vcpus, size.memory_mib, size.disk_mib), "env", spec->env,
                  "metadata", spec->metadata, "lifecycle", spec->lifecycle, "network_policy",
                  spec->network_policy, "egress_profiles", spec->egress_profiles);
    json_object_update_new(columns, size_columns(size.vcpus ?: settings.default_vcpus,
                                                 size.memory_mib ?: settings.default_memory_mib,
                                                 size.disk_mib ?: settings.default_disk_mib));
    json_object_update_new(columns,
                           json_pack("{s:s*, s:s*}", "project_id", id_or_null(owner->project_id),
                                     "user_id", id_or_null(owner->user_id)));
    json_object_set_new(columns, "volumes",
                        json_pack("{s:O*, s:i, s:I}", "mounts", spec->mounts, "drives", DRIVE_COUNT,
                                  "most", (json_int_t)settings.volume_quota));
    struct sandbox_term term = spec->term;
    if (term.action)
        json_object_update_new(
            columns, json_pack("{s:s, s:I, s:o*, s:s*, s:O*}", "deadline_action", term.action,
                               "run_timeout_s", (json_int_t)term.timeout_s, "rest_limit_s",
                               term.rest_limit_s ? json_integer(term.rest_limit_s) : NULL,
                               "snapshot_alias", spec->snapshot_alias, "ingress", spec->ingress));
    AUTO_FREE char *wanted = json_format(columns);
    int r =
        spec->snapshot_id || spec->mounts ? 0 : claim_sandbox(owner, wanted, idempotency, ret, err);
    if (r != 0)
        return MIN(r, 0);

    char id[UUID_SIZE], operation_id[UUID_SIZE];
    uuid_generate(id);
    uuid_generate(operation_id);
    return action_accept(owner->org_id, id,
                         term.action ? "SELECT * FROM accept_timed_create" CREATE_ARGUMENTS
                                     : "SELECT * FROM accept_create" CREATE_ARGUMENTS,
                         DB_ARGS(owner->org_id, idempotency->key, idempotency->request, id,
                                 operation_id, quota_defaults(), wanted, spec->snapshot_id,
                                 id_or_null(owner->viewer)),
                         ret, err);
}

int sandbox_replay_early_create(const char *org_id, const struct idempotency *idempotency,
                                struct accepted *ret, struct error *err)
{
    return action_accept(
        org_id, UUID_ABOVE_ALL,
        "SELECT CASE WHEN k.org_id IS NULL THEN 'key_conflict' ELSE 'replayed' END AS outcome, "
        "       sandbox_id, result_id "
        "FROM schema_migrations m LEFT JOIN idempotency_keys k ON org_id = $1 AND key_hash = $2 "
        "  AND request_hash = $3 AND expires_at - interval '24 hours' < applied_at "
        "WHERE version = 3",
        DB_ARGS(org_id, idempotency->key, idempotency->request), ret, err);
}

int sandbox_get(const char *org_id, const char *id, PGresult **ret, struct error *err)
{
    return core_query_row(NULL, SELECT_SANDBOXES "AND org_id = $1 AND s.id = $2",
                          DB_ARGS(org_id, id), "sandbox", ret, err);
}

/* Each filter is written so that its index can serve. */
#define FILTERED                                                                          \
    "AND ($4::text IS NULL OR s.state = ANY (string_to_array($4, ','))) "                 \
    "AND ($5::text IS NULL OR template_name(template) = template_name($5) "               \
    "     AND (template = $5 OR template_name($5) = $5)) "                                \
    "AND ($6::text IS NULL OR name = $6) "                                                \
    "AND ($7::jsonb = '{}' OR metadata <> '{}' AND metadata @> ANY (metadata_forms($7)) " \
    "     AND NOT EXISTS (SELECT FROM jsonb_each_text($7) wanted "                        \
    "                     WHERE metadata->>wanted.key IS DISTINCT FROM wanted.value)) "   \
    "AND ($8::uuid IS NULL OR project_id = $8) "                                          \
    "AND ($9::uuid IS NULL OR sees_project($9, project_id)) "
#define BY_ID "AND s.id < $2 ORDER BY s.id DESC LIMIT $3"

int sandbox_list(const char *org_id, const struct sandbox_filter *filter, struct range range,
                 PGresult **ret, struct error *err)
{
    AUTO_FREE char *metadata = filter->metadata ? json_format(filter->metadata) : xstrdup("{}");
    int r = core_query_filtered(
        SELECT_SANDBOXES "AND ($1::uuid IS NULL OR org_id = $1) " FILTERED BY_ID,
        DB_ARGS(org_id, range.after ?: UUID_ABOVE_ALL, DB_INT(range.limit + 1), filter->states,
                filter->template, filter->name, metadata, id_or_null(filter->project_id),
                id_or_null(filter->viewer)),
        ret, err);
    return MIN(r, 0);
}

#define BY_START(beyond, direction)                                             \
    SELECT_SANDBOXES "AND org_id = $1 AND NOT " IS_LOST FILTERED                \
                     "AND ($10::timestamptz IS NULL OR " STARTED_AT " >= $10) " \
                     "AND ($2::uuid IS NULL OR (" STARTED_AT ", s.id) " beyond  \
                     " ($11::timestamptz, $2)) "                                \
                     "ORDER BY " STARTED_AT direction ", s.id" direction " LIMIT $3"

int sandbox_list_by_start(const char *org_id, const struct sandbox_filter *filter,
                          const char *since, bool oldest_first, struct range range, PGresult **ret,
                          struct error *err)
{
    AUTO_FREE char *metadata = filter->metadata ? json_format(filter->metadata) : xstrdup("{}");
    const char *after = range.after;
    AUTO_FREE char *after_time =
        after ? xasprintf("%.8sT%.6s.%.6sZ", after, after + 8, after + 14) : NULL;
    int r = core_query_filtered(oldest_first ? BY_START(">", "") : BY_START("<", " DESC"),
                                DB_ARGS(org_id, after ? after + POSITION_DIGITS : NULL,
                                        DB_INT(range.limit + 1), filter->states, filter->template,
                                        filter->name, metadata, id_or_null(filter->project_id),
                                        id_or_null(filter->viewer), since, after_time),
                                ret, err);
    return MIN(r, 0);
}

bool sandbox_position_is_valid(const char *position)
{
    return strspn(position, TEXT_DIGITS) >= POSITION_DIGITS &&
           uuid_is_valid(position + POSITION_DIGITS);
}

int sandbox_get_policy(const char *org_id, const char *id, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT network_of(s)->'policy' FROM sandboxes s WHERE org_id = $1 AND id = $2",
        DB_ARGS(org_id, id), "sandbox", ret, err);
}

struct capture_info capture_at(const PGresult *rows, int row)
{
    return (struct capture_info){
        .type = db_text(rows, row, "capture_type"),
        .created_at = db_text(rows, row, "captured_at"),
        .durable_at = db_text(rows, row, "durable_at"),
        .upload_problem = db_text(rows, row, "upload_problem"),
        .size_bytes = db_int(rows, row, "size_bytes"),
    };
}

struct sandbox sandbox_at(const PGresult *rows, int row)
{
    return (struct sandbox){
        .id = db_text(rows, row, "id"),
        .org_id = db_text(rows, row, "org_id"),
        .project_id = db_text(rows, row, "project_id"),
        .user_id = db_text(rows, row, "user_id"),
        .state = db_text(rows, row, "state"),
        .template = db_text(rows, row, "template"),
        .created_at = db_text(rows, row, "created_at"),
        .updated_at = db_text(rows, row, "updated_at"),
        .name = db_text(rows, row, "name"),
        .failure = db_text(rows, row, "failure"),
        .template_digest = db_text(rows, row, "template_digest"),
        .node_id = db_text(rows, row, "node_id"),
        .runtime = db_text(rows, row, "runtime"),
        .parent_id = db_text(rows, row, "parent_id"),
        .expires_at = db_text(rows, row, "expires_at"),
        .lifecycle = db_text(rows, row, "lifecycle"),
        .egress_profiles = db_text(rows, row, "egress_profiles"),
        .snapshot_schedule = db_text(rows, row, "snapshot_schedule"),
        .mounts = db_text(rows, row, "mounts"),
        .started_at = db_text(rows, row, "started_at"),
        .ended_at = db_text(rows, row, "ended_at"),
        .rest_ends_at = db_text(rows, row, "rest_ends_at"),
        .deadline_action = db_text(rows, row, "deadline_action"),
        .ingress = db_text(rows, row, "ingress"),
        .position = db_text(rows, row, "position"),
        .rest_limit_s = db_int(rows, row, "rest_limit_s"),
        .guest_was_silent = db_bool(rows, row, "guest_was_silent"),
        .is_lost = db_bool(rows, row, "is_lost"),
        .last_recovery = db_text(rows, row, "last_recovery"),
        .saved = capture_at(rows, row),
        .metadata = db_text(rows, row, "metadata"),
        .size = {db_int(rows, row, "vcpus"), db_int(rows, row, "memory_mib"),
                 db_int(rows, row, "disk_mib")},
        .requested_size = {db_int(rows, row, "requested_vcpus"),
                           db_int(rows, row, "requested_memory_mib"),
                           db_int(rows, row, "requested_disk_mib")},
    };
}
