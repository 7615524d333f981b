/* The stack's own PostgreSQL. Its cluster is DIR/postgres/data. The services' role owns the
 * database and is no superuser; the superuser cannot log in at all. */
#pragma once

#include "layout.h"
#include "process.h"

#define POSTGRES_LOGIN "user=spaceport dbname=postgres"

/* The directory of programs for the version that made the stack's cluster, or for the latest
 * installed if it has none yet. The caller frees *ret. */
int postgres_find(const struct stack *stack, char **ret, struct error *err);

bool postgres_has_cluster(const struct stack *stack);

/* These need the secrets and the runtime directory. */

int postgres_create_cluster(const struct stack *stack, struct error *err);
/* See unit_prepare(). */
int postgres_prepare(const struct stack *stack, struct command *command, struct error *err);
/* Appends the result as psql prints it, bare. Gives up after 15 s. */
int postgres_query(const struct stack *stack, const char *sql, struct buf *out, struct error *err);
