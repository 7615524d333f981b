#include "cluster/members.h"

#include "loop/loop.h"
#include "json/json.h"

#define FRESH_MS 1000
/* A row is stamped before its commit, which PostgreSQL's timeouts keep within this. */
#define OVERLAP_MS (10 * 60 * 1000)

static struct db *database;
static json_t *revoked_unix_ms; /* by name */
static int64_t newest_unix_ms, fresh_until;
static struct coro *follower;

static int refresh(struct error *err)
{
    int64_t until = deadline_in(FRESH_MS);
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(database,
                         "SELECT name, revoked_unix_ms FROM node_revocations"
                         " WHERE revoked_unix_ms > $1",
                         DB_ARGS(DB_INT(newest_unix_ms - OVERLAP_MS)), &rows, err);
    if (count < 0)
        return error_wrap(err, "look for removed nodes");
    for (int row = 0; row < count; row++) {
        const char *name = db_text(rows, row, "name");
        int64_t unix_ms = db_int(rows, row, "revoked_unix_ms");
        if (unix_ms > json_integer_value(json_object_get(revoked_unix_ms, name)))
            json_object_set_new(revoked_unix_ms, name, json_integer(unix_ms));
        newest_unix_ms = MAX(newest_unix_ms, unix_ms);
    }
    fresh_until = MAX(fresh_until, until);
    return 0;
}

int members_check(const struct peer *peer, struct error *err)
{
    if (!*peer->node)
        return 0;
    if (clock_ms() >= fresh_until && refresh(err) < 0)
        return error_failure(err->code);
    const json_t *revoked = json_object_get(revoked_unix_ms, peer->node);
    if (revoked && peer->enrolled_unix_ms <= json_integer_value(revoked))
        return error_reason(err, ERR_FORBIDDEN, "node_removed",
                            "node %s has been removed or replaced; it needs `spaceport node join "
                            "--force` with a new token",
                            peer->node);
    return 0;
}

static int64_t revocation_of(const char *node)
{
    return json_integer_value(json_object_get(revoked_unix_ms, node));
}

/* A call to a node cannot wait for the table. While that cannot be read, its last state holds. */
static void follow(UNUSED void *arg)
{
    struct error ignored;
    do
        refresh(&ignored);
    while (coro_sleep(FRESH_MS) == 0);
}

void members_guard(struct db *db)
{
    coro_stop(take(&follower));
    database = db;
    json_decref(revoked_unix_ms);
    revoked_unix_ms = db ? json_object() : NULL;
    newest_unix_ms = fresh_until = 0;
    rpc_admit_nodes_with(db ? members_check : NULL);
    rpc_distrust_nodes_with(db ? revocation_of : NULL);
    if (db && rpc_self()->role != ROLE_UNCHECKED)
        follower = coro_start(follow, NULL);
}
