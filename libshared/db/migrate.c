/* Migrations are the files in migrations/, in the order of their names; a file's version is its
 * place in that order. A released one never changes. */
#include "db/connection.h"

#include "base/log.h"
#include "db/migrations.h"

static const struct {
    const char *name;
    const char *sql;
} migrations[] = {
#include "migrations.inc"
};

size_t db_migration_count(void)
{
    return ARRAY_LEN(migrations);
}

const char *db_migration_name(size_t index)
{
    return migrations[index].name;
}

static int migrate(struct db *pool, struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    int result =
        db_begin(pool, &transaction, err)
            ?: db_query(transaction, "SET LOCAL statement_timeout = 0", DB_NO_ARGS, NULL, err);
    if (result < 0)
        return result;
    struct connection *connection = db_connection(transaction);
    result = connection_script(connection,
                               "SELECT pg_advisory_xact_lock(hashtext('spaceport migrations'));"
                               "CREATE TABLE IF NOT EXISTS schema_migrations ("
                               "  version integer PRIMARY KEY, name text NOT NULL,"
                               "  applied_at timestamptz NOT NULL DEFAULT now())",
                               NO_DEADLINE, err);
    if (result < 0)
        return result;

    int applied = db_query(transaction, "SELECT FROM schema_migrations", DB_NO_ARGS, NULL, err);
    if (applied < 0)
        return applied;
    if ((size_t)applied > ARRAY_LEN(migrations))
        return error_set(err, ERR_PRECONDITION,
                         "the database has schema version %d, and this release knows only %zu: "
                         "run the release that wrote it, or a later one",
                         applied, ARRAY_LEN(migrations));

    for (size_t i = applied; i < ARRAY_LEN(migrations); i++) {
        if (connection_script(connection, migrations[i].sql, NO_DEADLINE, err) < 0 ||
            db_query(transaction, "INSERT INTO schema_migrations (version, name) VALUES ($1, $2)",
                     DB_ARGS(DB_INT(i + 1), migrations[i].name), NULL, err) < 0)
            return error_wrap(err, "migration %s", migrations[i].name);
        log_info("applying a migration", LOG_TEXT("name", migrations[i].name));
    }
    return db_commit(&transaction, err);
}

int db_migrate(struct db *pool, struct error *err)
{
    for (unsigned tries = 0;; tries++) {
        int result = migrate(pool, err);
        if (result != ERR_UNAVAILABLE)
            return result;
        if (tries % 100 == 10)
            log_warn("waiting for PostgreSQL", LOG_ERROR(err));
        if (coro_sleep(100) < 0)
            return wait_error(err, ERR_CANCELED, "wait for PostgreSQL");
    }
}
