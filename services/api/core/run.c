#include "core/run.h"

int run_move_deadline(const char *org_id, const char *sandbox_id, int64_t timeout_s,
                      bool only_later, struct error *err)
{
    int r = core_query("SELECT move_deadline($1, $2, $3, $4)",
                       DB_ARGS(org_id, sandbox_id, DB_INT(timeout_s), only_later ? "t" : "f"), NULL,
                       err);
    return MIN(r, 0);
}

int run_limit_rest(const char *org_id, const char *sandbox_id, int64_t limit_s, struct error *err)
{
    int r = core_query(
        "UPDATE sandboxes SET rest_limit_s = nullif($3::bigint, 0), run_ended_at = "
        "  CASE WHEN state IN ('paused', 'suspended', 'stopped', 'failed') AND parked_from IS NULL "
        "       THEN now() ELSE run_ended_at END "
        "WHERE org_id = $1 AND id = $2",
        DB_ARGS(org_id, sandbox_id, DB_INT(limit_s)), NULL, err);
    return MIN(r, 0);
}

int run_note_silence(const char *org_id, const char *sandbox_id, struct error *err)
{
    int r = core_query("UPDATE sandboxes SET guest_was_silent = true WHERE org_id = $1 AND id = $2",
                       DB_ARGS(org_id, sandbox_id), NULL, err);
    return MIN(r, 0);
}
