#include "core/operation.h"

#define SELECT_OPERATIONS "SELECT " OPERATION_COLUMNS "FROM operations "

int operation_list(const char *org_id, struct range range, PGresult **ret, struct error *err)
{
    return core_query(
        SELECT_OPERATIONS "WHERE coalesce(org_id = $1, true) AND id < $2 ORDER BY id DESC LIMIT $3",
        DB_ARGS(org_id, range.after ?: UUID_ABOVE_ALL, DB_INT(range.limit + 1)), ret, err);
}

int operation_get(const char *org_id, const char *id, PGresult **ret, struct error *err)
{
    return core_query_row(NULL, SELECT_OPERATIONS "WHERE org_id = $1 AND id = $2",
                          DB_ARGS(org_id, id), "operation", ret, err);
}

struct operation operation_at(const PGresult *rows, int row)
{
    return (struct operation){
        .id = db_text(rows, row, "id"),
        .sandbox_id = db_text(rows, row, "sandbox_id"),
        .verb = db_text(rows, row, "verb"),
        .origin = db_text(rows, row, "origin"),
        .is_of_volume = db_text(rows, row, "volume_id") != NULL,
        .snapshot_id = db_text(rows, row, "snapshot_id"),
        .recovery = db_text(rows, row, "recovery"),
        .children = db_text(rows, row, "children"),
        .state = db_text(rows, row, "state"),
        .progress = db_text(rows, row, "progress"),
        .created_at = db_text(rows, row, "created_at"),
        .updated_at = db_text(rows, row, "updated_at"),
        .started_at = db_text(rows, row, "started_at"),
        .completed_at = db_text(rows, row, "completed_at"),
        .result_state = db_text(rows, row, "result_state"),
        .error_code = db_text(rows, row, "error_code"),
        .error_reason = db_text(rows, row, "error_reason"),
        .error_message = db_text(rows, row, "error_message"),
    };
}
