#include "logins.h"

#include "base/id.h"
#include "builds.pb-c.h"
#include "custody.h"

#include <string.h>

static struct {
    struct db *db;
    const struct keyring *ring;
} keeper;

/* The caller frees it. NULL after a failure. */
static char *context_of(const Builds__BuildLogins *request, struct error *err)
{
    if (uuid_is_valid(request->build_id))
        return xasprintf("spaceport build logins %s", request->build_id);
    error_fill(err, ERR_INVALID, "", "build_id must be a UUID");
    return NULL;
}

static int reply_with(struct rpc_exchange *exchange, char *text)
{
    Builds__BuildLogins reply = BUILDS__BUILD_LOGINS__INIT;
    reply.text = text;
    return rpc_reply(exchange, &reply);
}

static int seal_logins(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Builds__BuildLogins *request = message;
    const struct master_key *key;
    AUTO_FREE char *context = context_of(request, err);
    if (!context || custody_key_in_use(keeper.db, keeper.ring, &key, err) < 0)
        return error_failure(err->code);
    size_t length = strlen(request->text);
    AUTO_FREE char *sealed = seal(&key->key, context, request->text, length);
    explicit_bzero(request->text, length);
    return reply_with(exchange, sealed);
}

static int open_logins(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Builds__BuildLogins *request = message;
    AUTO_FREE char *context = context_of(request, err);
    if (!context)
        return error_failure(err->code);
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(keeper.db,
                         "SELECT sealed_logins FROM builds "
                         "WHERE id = $1 AND state = 'running' AND sealed_logins IS NOT NULL",
                         DB_ARGS(request->build_id), &row, err);
    if (count <= 0)
        return count < 0 ? count : error_set(err, ERR_NOT_FOUND, "no running build has logins");
    AUTO_SECRET struct buf text = {0};
    if (keyring_unseal(keeper.ring, context, db_text(row, 0, "sealed_logins"), &text, err) < 0)
        return error_set(err, ERR_PRECONDITION,
                         "the master key has changed since the build was accepted, so its "
                         "registry logins are lost: build again");
    return reply_with(exchange, text.data);
}

void logins_serve(struct rpc_server *server, struct db *db, const struct keyring *ring)
{
    static const struct rpc_method methods[] = {
        {.name = "SealLogins", .handle = seal_logins},
        {.name = "OpenLogins", .handle = open_logins},
        {0},
    };
    keeper.db = db;
    keeper.ring = ring;
    rpc_server_add(server, &builds__logins__descriptor, methods);
}
