#include "volumes.h"

#include "chore.h"
#include "runner.h"
#include "scheduler.h"
#include "settings/settings.h"

#define PERIOD_MS 2000

static int save_one(struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(scheduler.db, "SELECT save_due_volume($1) AS id",
                         DB_ARGS(DB_INT(settings.volume_save_interval_s)), &row, err);
    if (count > 0)
        runner_look_at(db_text(row, 0, "id"));
    return count;
}

static int drop_one_fallback(struct error *err)
{
    return db_query(scheduler.db,
                    "UPDATE volumes SET fallback_capture_id = NULL WHERE id = ("
                    "  SELECT v.id FROM volumes v JOIN captures c ON c.id = v.capture_id"
                    "  WHERE v.fallback_capture_id IS NOT NULL AND c.durable_at IS NOT NULL"
                    "  LIMIT 1 FOR NO KEY UPDATE OF v SKIP LOCKED)",
                    DB_NO_ARGS, NULL, err);
}

void volumes_start(void)
{
    static const struct chore save = {"save a mounted volume", save_one, PERIOD_MS};
    static const struct chore drop = {"drop a volume's earlier state", drop_one_fallback,
                                      PERIOD_MS};
    if (settings.volume_save_interval_s > 0)
        chore_start(&save);
    chore_start(&drop);
}

int volumes_upload_parts(const char *capture_id, progress_fn on_progress, void *arg,
                         struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db,
                         "SELECT c.id FROM capture_parts p JOIN captures c ON c.id = p.part_id "
                         "WHERE p.capture_id = $1 AND c.durable_at IS NULL",
                         DB_ARGS(capture_id), &rows, err);
    for (int i = 0; i < count; i++)
        if (capture_upload(db_text(rows, i, "id"), on_progress, arg, err) < 0)
            return error_failure(err->code);
    return MIN(count, 0);
}
