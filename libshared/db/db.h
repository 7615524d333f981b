/* PostgreSQL from coroutines: a pool of connections, transactions, migrations.
 *
 * Values travel as parameters, never in the SQL. Statements are prepared once per connection and
 * found again by their address, so `sql` must be a string constant, and a single statement.
 *
 * A server that is away gives ERR_UNAVAILABLE; a write may have committed all the same. A broken
 * unique constraint gives ERR_CONFLICT, and a value that the server refuses ERR_INVALID. */
#pragma once

#include "base/mem.h"
#include "loop/loop.h"

#include <libpq-fe.h>

/* The pool, or a transaction on one of its connections. */
struct db;

/* Connects on first use. Fails only for a malformed connection string. */
int db_open(const char *url, size_t max_connections, struct db **ret, struct error *err);
void db_close(struct db *pool);

/* Applies the migrations that the database lacks, waiting for the server if it is away. Safe to
 * run from several services at once. Fails with ERR_PRECONDITION on a later release's schema. */
int db_migrate(struct db *pool, struct error *err);

struct db_args {
    size_t count;
    const char *const *values; /* text; NULL is SQL's NULL */
};

#define DB_ARGS(...)                                                          \
    ((struct db_args){sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *), \
                      (const char *[]){__VA_ARGS__}})
#define DB_NO_ARGS ((struct db_args){0})
/* A number as an argument; valid until the end of the enclosing block. */
#define DB_INT(number) db_format_int((char[24]){0}, (int64_t)(number))
const char *db_format_int(char *out, int64_t number);

/* Runs a statement and returns the number of rows that it gave or changed. Unless `ret` is NULL
 * the caller owns *ret (AUTO_ROWS). Yields. */
int db_query(struct db *db, const char *sql, struct db_args args, PGresult **ret,
             struct error *err);

/* Starts a transaction, to be passed to db_query(). Declare it AUTO_ROLLBACK. */
int db_begin(struct db *pool, struct db **ret, struct error *err);
/* Both end the transaction and set *transaction to NULL. db_rollback() accepts a NULL one. */
int db_commit(struct db **transaction, struct error *err);
void db_rollback(struct db **transaction);

void db_rows_free(PGresult **rows);

#define AUTO_ROWS AUTO(db_rows_free)
#define AUTO_ROLLBACK AUTO(db_rollback)

/* A value by its column's name, which must exist. SQL's NULL gives NULL, 0 and false. */
const char *db_text(const PGresult *rows, int row, const char *column);
int64_t db_int(const PGresult *rows, int row, const char *column);
bool db_bool(const PGresult *rows, int row, const char *column);
