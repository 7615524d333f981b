/* The installation that a command works on: a stack, or with --cluster the database and the object
 * store that the environment names. All of it blocks. */
#pragma once

#include "db/db.h"
#include "stack/layout.h"
#include "stack/options.h"
#include "stack/process.h"
#include "stack/units.h"
#include "json/json.h"

struct site {
    bool is_cluster;
    struct stack stack;
    PGconn *pg;
    struct words store_env; /* for spaceport-archive */
};

void site_close(struct site *site);
#define AUTO_SITE AUTO(site_close)

/* Loads the settings, and finds the stack, which need not exist. That needs root. */
int site_locate(const struct options *options, struct site *site, struct error *err);
/* Connects to the database, and learns where the objects are. A stack must be up. */
int site_join(struct site *site, struct error *err);
/* Only connects. A stack's secrets must be loaded. */
int site_connect(struct site *site, struct error *err);
/* The connection string, password included. The caller frees it. */
char *site_database_url(const struct site *site);

/* What a service of the stack was started with, whatever this shell's settings say. */
int site_read_env(const struct site *site, enum unit_id unit, struct words *out, struct error *err);
/* Fills store_env from that. A process can rewrite its environment, and spaceport-archive starts as
 * root, so this takes only the store's settings, and not its word for who it is. */
void site_describe_store(struct site *site, const struct words *claimed);
/* NULL if it is not there. */
const char *env_get(const struct words *env, const char *name);
/* A NULL value removes it. */
void env_set(struct words *env, const char *name, const char *value);

/* As db_query(). Without arguments, `sql` may have several statements. */
int site_query(const struct site *site, const char *sql, struct db_args args, PGresult **ret,
               struct error *err);
/* The first value of the first row, which is a count or a truth. */
int site_count(const struct site *site, const char *sql, struct db_args args, struct error *err);
/* Returns 1 or 0. */
int site_has_table(const struct site *site, const char *name, struct error *err);

/* Starts the command line of pg_dump or pg_restore, which does not run as root. */
int site_prepare_tool(const struct site *site, const char *name, struct command *command,
                      struct error *err);

/* Gives away what the store keeps in a directory of objects, and nothing else that is there. The
 * store takes the directory itself when it starts. */
int site_give_objects(const char *dir, uint32_t owner, struct error *err);

/* Runs spaceport-archive with the first column of `ids`. `dir`, `ids` and `ret` may be NULL. */
int site_run_archive(const struct site *site, const char *verb, const char *dir,
                     const PGresult *ids, json_t **ret, struct error *err);
