#include "core/snapshot.h"

int snapshot_list(const char *org_id, const struct snapshot_filter *filter, struct range range,
                  PGresult **ret, struct error *err)
{
    /* The bounds are one id when that is asked for, so that either way an index serves. */
    return core_query(
        "SELECT s.id, sandbox_id, project_id, kind, s.state, label, failure, retention_tier, "
        "template, "
        "  template_digest, c.vcpus, c.memory_mib, s.disk_mib, "
        "  rfc3339(s.created_at) AS created_at, " CAPTURE_COLUMNS
        "FROM snapshots s LEFT JOIN captures c ON c.id = s.capture_id "
        "WHERE org_id = $1 AND s.id < $2 AND s.id <= coalesce($4::uuid, $2) "
        "  AND s.id >= coalesce($4, '00000000-0000-0000-0000-000000000000') "
        "  AND ($5::uuid IS NULL OR sandbox_id = $5) AND ($6::text IS NULL OR label = $6) "
        "  AND coalesce(kind = $7, kind <> 'checkpoint' OR $4 IS NOT NULL) "
        "  AND ($8::uuid IS NULL OR project_id = $8) "
        "  AND ($9::uuid IS NULL OR sees_project($9, project_id)) "
        "ORDER BY s.id DESC LIMIT $3",
        DB_ARGS(org_id, range.after ?: UUID_ABOVE_ALL, DB_INT(range.limit + 1), filter->id,
                filter->sandbox_id, filter->label, filter->kind, id_or_null(filter->project_id),
                id_or_null(filter->viewer)),
        ret, err);
}

struct snapshot snapshot_at(const PGresult *rows, int row)
{
    return (struct snapshot){
        .id = db_text(rows, row, "id"),
        .sandbox_id = db_text(rows, row, "sandbox_id"),
        .project_id = db_text(rows, row, "project_id"),
        .kind = db_text(rows, row, "kind"),
        .state = db_text(rows, row, "state"),
        .created_at = db_text(rows, row, "created_at"),
        .label = db_text(rows, row, "label"),
        .failure = db_text(rows, row, "failure"),
        .retention_tier = db_text(rows, row, "retention_tier"),
        .template = db_text(rows, row, "template"),
        .template_digest = db_text(rows, row, "template_digest"),
        .size = {db_int(rows, row, "vcpus"), db_int(rows, row, "memory_mib"),
                 db_int(rows, row, "disk_mib")},
        .capture = capture_at(rows, row),
    };
}

int snapshot_delete(const char *org_id, const char *id, struct error *err)
{
    int r = core_query("DELETE FROM snapshots WHERE org_id = $1 AND id = $2", DB_ARGS(org_id, id),
                       NULL, err);
    return r == 0 ? error_set(err, ERR_NOT_FOUND, "no such snapshot") : MIN(r, 0);
}
