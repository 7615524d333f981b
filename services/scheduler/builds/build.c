#include "build.h"

#include "scheduler.h"

int build_begin(const struct build *build, struct db **ret, struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    int count = db_begin(scheduler.db, &transaction, err)
                    ?: execute(transaction, "SELECT lock_org($1)", DB_ARGS(build->org_id), err)
                    ?: db_query(transaction,
                                "SELECT FROM builds WHERE id = $1 AND attempts = $2"
                                "  AND completed_at IS NULL FOR NO KEY UPDATE",
                                DB_ARGS(build->id, DB_INT(build->attempt)), NULL, err);
    if (count <= 0)
        return count < 0 ? count : error_set(err, ERR_STALE, "another attempt has taken over");
    *ret = take(&transaction);
    return 0;
}

int build_query(const struct build *build, const char *sql, struct db_args args, PGresult **ret,
                struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_ROWS PGresult *rows = NULL;
    int count =
        build_begin(build, &transaction, err) ?: db_query(transaction, sql, args, &rows, err);
    if (count < 0 || db_commit(&transaction, err) < 0)
        return error_failure(err->code);
    if (ret)
        *ret = take(&rows);
    return count;
}
