/* Statements that may queue an operation or a build, which then keeps the request's trace. */
#pragma once

#include "db/db.h"

/* As core_query_in(), for a SELECT. It is still one statement. */
int traced_query(struct db *transaction, const char *sql, struct db_args args, PGresult **ret,
                 struct error *err);
