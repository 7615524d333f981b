#include "db/connection.h"

#include "base/text.h"
#include "metrics/metrics.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#define ACQUIRE_TIMEOUT_MS 10000

METRIC_HISTOGRAM(query_seconds, "space_db_query_seconds",
                 "PostgreSQL statements, with the wait for a connection, by result.", "result");

struct db {
    /* A transaction has only these. */
    struct db *pool;
    struct connection *connection;
    bool failed;

    char *url;
    size_t max_connections, busy_count, idle_count;
    struct connection **idle; /* a stack, so that few connections do most of the work */
    struct waitq released;
};

int db_open(const char *url, size_t max_connections, struct db **ret, struct error *err)
{
    /* libpq's own message would quote the string, and with it the password. */
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    if (!options)
        return error_set(err, ERR_INVALID, "malformed PostgreSQL connection string");
    PQconninfoFree(options);

    struct db *pool = xcalloc(1, sizeof(*pool));
    pool->url = xstrdup(url);
    pool->max_connections = max_connections;
    pool->idle = xcalloc(max_connections, sizeof(struct connection *));
    *ret = pool;
    return 0;
}

void db_close(struct db *pool)
{
    if (!pool)
        return;
    assert(pool->busy_count == 0);
    while (pool->idle_count > 0)
        connection_close(pool->idle[--pool->idle_count]);
    free(pool->idle);
    free(pool->url);
    free(pool);
}

static void release(struct db *pool, struct connection *connection)
{
    if (connection)
        pool->idle[pool->idle_count++] = connection;
    pool->busy_count--;
    waitq_wake_one(&pool->released);
}

static int acquire(struct db *pool, struct connection **ret, struct error *err)
{
    int64_t deadline = deadline_in(ACQUIRE_TIMEOUT_MS);
    while (pool->busy_count == pool->max_connections) {
        int result = waitq_wait(&pool->released, deadline);
        if (result == ERR_TIMEOUT)
            return error_set(err, ERR_UNAVAILABLE, "all connections to PostgreSQL are busy");
        if (result < 0)
            return wait_error(err, result, "PostgreSQL");
    }
    pool->busy_count++;

    while (pool->idle_count > 0) {
        struct connection *connection = pool->idle[--pool->idle_count];
        if (connection_is_reusable(connection)) {
            *ret = connection;
            return 0;
        }
        connection_close(connection);
    }
    int result = connection_open(pool->url, ret, err);
    if (result < 0)
        release(pool, NULL);
    return result;
}

int db_query(struct db *db, const char *sql, struct db_args args, PGresult **ret, struct error *err)
{
    int64_t start_us = clock_us();
    struct connection *connection = db->connection;
    int result = connection ? 0 : acquire(db, &connection, err);
    if (result == 0) {
        result = connection_query(connection, sql, args, ret, err);
        if (db->connection)
            db->failed |= result < 0;
        else
            release(db, connection);
    }
    metric_since(&query_seconds, start_us, error_name(result));
    return result;
}

int db_begin(struct db *pool, struct db **ret, struct error *err)
{
    assert(!pool->connection);
    struct connection *connection = NULL;
    int result = acquire(pool, &connection, err);
    if (result < 0)
        return result;
    connection_begin(connection);
    struct db *transaction = xcalloc(1, sizeof(*transaction));
    transaction->pool = pool;
    transaction->connection = connection;
    *ret = transaction;
    return 0;
}

static int end_transaction(struct db **transaction, const char *sql, struct error *err)
{
    AUTO_FREE struct db *db = take(transaction);
    int result = connection_end(db->connection, sql, err);
    release(db->pool, db->connection);
    return MIN(result, 0);
}

int db_commit(struct db **transaction, struct error *err)
{
    /* PostgreSQL would roll back, and call that success. */
    if ((*transaction)->failed) {
        db_rollback(transaction);
        return error_set(err, ERR_INTERNAL, "commit after a failed statement");
    }
    return end_transaction(transaction, "COMMIT", err);
}

void db_rollback(struct db **transaction)
{
    struct error ignored;
    if (*transaction)
        end_transaction(transaction, "ROLLBACK", &ignored);
}

struct connection *db_connection(struct db *transaction)
{
    return transaction->connection;
}

const char *db_format_int(char *out, int64_t number)
{
    text_format(out, 24, "%" PRId64, number);
    return out;
}

void db_rows_free(PGresult **rows)
{
    PQclear(take(rows));
}

const char *db_text(const PGresult *rows, int row, const char *column)
{
    /* PQfnumber() would make a copy of the name in lowercase each time. */
    int index = 0, count = PQnfields(rows);
    while (index < count && strcmp(PQfname(rows, index), column) != 0)
        index++;
    assert(index < count && row < PQntuples(rows));
    return PQgetisnull(rows, row, index) ? NULL : PQgetvalue(rows, row, index);
}

int64_t db_int(const PGresult *rows, int row, const char *column)
{
    return strtoll(db_text(rows, row, column) ?: "0", NULL, 10);
}

bool db_bool(const PGresult *rows, int row, const char *column)
{
    return text_equal(db_text(rows, row, column), "t");
}
