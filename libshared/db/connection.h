/* One connection to PostgreSQL. Private to this library. */
#pragma once

#include "db/db.h"

struct connection;

int connection_open(const char *url, struct connection **ret, struct error *err);
void connection_close(struct connection *connection);

/* Whether it is still connected, and outside any statement or transaction. */
bool connection_is_reusable(struct connection *connection);

/* BEGIN goes out with the next statement, which saves a round trip. */
void connection_begin(struct connection *connection);
/* `sql` is COMMIT or ROLLBACK. Yields. */
int connection_end(struct connection *connection, const char *sql, struct error *err);

/* Both yield, and run to their end even if canceled. See db_query(). */
int connection_query(struct connection *connection, const char *sql, struct db_args args,
                     PGresult **ret, struct error *err);
/* Any number of statements, with no parameters. It cannot be a transaction's first. */
int connection_script(struct connection *connection, const char *sql, int64_t deadline,
                      struct error *err);

/* The connection that a transaction holds. */
struct connection *db_connection(struct db *transaction);
