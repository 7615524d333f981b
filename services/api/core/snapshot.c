#include "core/snapshot.h"

#include "base/text.h"

#define LABEL_MAX 128

int snapshot_list(const char *org_id, const struct snapshot_filter *filter, struct range range,
                  PGresult **ret, struct error *err)
{
    /* The bounds are one id when that is asked for, so that either way an index serves. */
    return core_query(
        "SELECT s.id, sandbox_id, project_id, kind, s.state, label, failure, retention_tier, "
        "template, "
        "  CASE WHEN NOT EXISTS (SELECT FROM snapshots later WHERE later.org_id = $1 "
        "    AND later.alias = s.alias AND later.project_id = s.project_id AND later.id > s.id) "
        "  THEN alias END AS alias, "
        "  template_digest, c.vcpus, c.memory_mib, s.disk_mib, "
        "  rfc3339(s.created_at) AS created_at, " CAPTURE_COLUMNS
        "FROM snapshots s LEFT JOIN captures c ON c.id = s.capture_id "
        "WHERE org_id = $1 AND s.id < $2 AND s.id <= coalesce($4::uuid, $2) "
        "  AND s.id >= coalesce($4, '00000000-0000-0000-0000-000000000000') "
        "  AND ($5::uuid IS NULL OR sandbox_id = $5) AND ($6::text IS NULL OR label = $6) "
        "  AND coalesce(kind = $7, kind <> 'checkpoint' OR $4 IS NOT NULL) "
        "  AND ($8::uuid IS NULL OR project_id = $8) "
        "  AND ($9::uuid IS NULL OR sees_project($9, project_id)) "
        "  AND ($10::text IS NULL OR $10 IN (alias, template_name(alias))) "
        "  AND (s.state = 'ready' OR NOT $11) "
        "ORDER BY s.id DESC LIMIT $3",
        DB_ARGS(org_id, range.after ?: UUID_ABOVE_ALL, DB_INT(range.limit + 1), filter->id,
                filter->sandbox_id, filter->label, filter->kind, id_or_null(filter->project_id),
                id_or_null(filter->viewer), filter->alias, filter->only_ready ? "t" : "f"),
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
        .alias = db_text(rows, row, "alias"),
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
    return core_query_row(NULL, "DELETE FROM snapshots WHERE org_id = $1 AND id = $2",
                          DB_ARGS(org_id, id), "snapshot", NULL, err);
}

bool snapshot_label_is_valid(const char *label)
{
    return text_is_made_of(label, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-", LABEL_MAX) &&
           *label != '-' && !text_after(label, "snap_") && !uuid_is_valid(label);
}

int snapshot_check_name(const char *org_id, const char *name, struct error *err)
{
    int r =
        core_query("SELECT WHERE has_releases($1, $2) OR EXISTS (SELECT FROM find_release($1, $2))",
                   DB_ARGS(org_id, name), NULL, err);
    return r > 0 ? error_set(err, ERR_CONFLICT, "`%s` is the name of a template", name) : r;
}

int snapshot_find(const struct principal *who, const char *alias, char ret_id[UUID_SIZE],
                  struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query_row(
        NULL, "SELECT id FROM find_snapshot($1, $2, $3, $4) AS id WHERE id IS NOT NULL",
        DB_ARGS(who->org_id, id_or_null(who->viewer), id_or_null(who->project_id), alias),
        "snapshot", &rows, err);
    if (r == 0)
        text_copy(ret_id, UUID_SIZE, db_text(rows, 0, "id"));
    return r;
}

int snapshot_delete_with_earlier(const char *org_id, const char *id, struct error *err)
{
    return core_query_row(
        NULL,
        "DELETE FROM snapshots n USING snapshots named "
        "WHERE named.org_id = $1 AND named.id = $2 AND n.org_id = $1 AND n.id <= $2 "
        "  AND n.project_id = named.project_id AND n.alias = named.alias",
        DB_ARGS(org_id, id), "snapshot", NULL, err);
}
