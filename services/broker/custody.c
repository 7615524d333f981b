#include "custody.h"

#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "envelope.h"
#include "json/json.h"

#define BATCH_ROWS 1000
/* A release that had no secrets did not record its key. */
#define UNRECORDED_KEY "unknown"

char *custody_ca_context(const char *id)
{
    return xasprintf("authorities.sealed_key %s", id);
}

int custody_lock(struct db *transaction, struct error *err)
{
    return db_query(transaction, "SELECT pg_advisory_xact_lock(hashtext('spaceport authorities'))",
                    DB_NO_ARGS, NULL, err);
}

int custody_key_in_use(struct db *db, const struct keyring *ring, const struct master_key **ret,
                       struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(db, "SELECT id FROM master_key", DB_NO_ARGS, &rows, err);
    if (count < 0)
        return count;
    return keyring_find(ring, count ? db_text(rows, 0, "id") : UNRECORDED_KEY, ret, err);
}

/* Returns 1 if there is a CA whose key does not open. */
static int move_ca(struct db *transaction, const struct keyring *ring, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count =
        db_query(transaction, "SELECT id, sealed_key FROM authorities WHERE retired_at IS NULL",
                 DB_NO_ARGS, &rows, err);
    if (count <= 0)
        return count;
    AUTO_FREE char *context = custody_ca_context(db_text(rows, 0, "id"));
    AUTO_SECRET struct buf key = {0};
    if (keyring_unseal(ring, context, db_text(rows, 0, "sealed_key"), &key, err) < 0)
        return 1;
    AUTO_FREE char *sealed = seal(&ring->keys[0].key, context, key.data, key.length);
    count = db_query(transaction, "UPDATE authorities SET sealed_key = $1 WHERE retired_at IS NULL",
                     DB_ARGS(sealed), NULL, err);
    return MIN(count, 0);
}

/* Moves the rows that follow `after`, and advances it. Returns how many there were. */
static int move_some_secrets(struct db *transaction, const struct master_key *from,
                             const struct master_key *to, char after[UUID_SIZE], struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(transaction,
                         "SELECT id, org_id, sealed_key FROM credentials"
                         " WHERE id > $1 AND key_id IS NOT NULL ORDER BY id LIMIT $2",
                         DB_ARGS(after, DB_INT(BATCH_ROWS)), &rows, err);
    if (count <= 0)
        return count;

    AUTO_JSON json_t *keys = json_object();
    for (int row = 0; row < count; row++) {
        struct owner owner = {db_text(rows, row, "org_id"), db_text(rows, row, "id")};
        const char *sealed = db_text(rows, row, "sealed_key");
        AUTO_FREE char *moved = NULL;
        /* One damaged row must not keep all the others under a key that may have leaked. */
        if (envelope_move(&from->key, &to->key, owner, sealed, &moved, err) < 0)
            log_error("a secret needs a new value", LOG_ERROR(err));
        json_object_set_new(keys, owner.id, json_string(moved ?: sealed));
        text_copy(after, UUID_SIZE, owner.id);
    }
    AUTO_FREE char *text = json_format(keys);
    int result = db_query(transaction,
                          "UPDATE credentials SET key_id = $1, sealed_key = k.value"
                          " FROM jsonb_each_text($2) AS k WHERE id = k.key::uuid",
                          DB_ARGS(to->id, text), NULL, err);
    return result < 0 ? result : count;
}

static int move_secrets(struct db *transaction, const struct master_key *from,
                        const struct master_key *to, struct error *err)
{
    char after[UUID_SIZE] = "00000000-0000-0000-0000-000000000000";
    int count;
    do
        count = move_some_secrets(transaction, from, to, after, err);
    while (count > 0);
    return count;
}

/* The rows stay, so that each needs only a new value, and no policy has to change. */
static int give_up(struct db *transaction, struct error *err)
{
    if (db_query(transaction,
                 "UPDATE credentials SET key_id = NULL, sealed_key = NULL, sealed_value = NULL"
                 " WHERE key_id IS NOT NULL",
                 DB_NO_ARGS, NULL, err) < 0)
        return error_failure(err->code);
    return db_query(transaction,
                    "UPDATE authorities SET sealed_key = NULL, retired_at = now()"
                    " WHERE retired_at IS NULL",
                    DB_NO_ARGS, NULL, err);
}

static int refuse(const struct keyring *ring, const char *id, struct error *err)
{
    return error_reason(err, ERR_PRECONDITION, "wrong_master_key",
                        "wrong master key: the database is encrypted under key %s, and "
                        "SPACE_BROKER_KEY_FILE has key %s. Nothing was changed: restore the master "
                        "key's file. If it is lost for good, SPACE_BROKER_LOST_KEY=%s gives up the "
                        "CA and the value of every stored secret",
                        id, ring->keys[0].id, id);
}

int custody_take(struct db *db, const struct keyring *ring, const char *lost_id, struct error *err)
{
    const struct master_key *from = NULL, *to = &ring->keys[0];
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_ROWS PGresult *rows = NULL;
    int is_recorded, ca_is_shut;
    if (db_begin(db, &transaction, err) < 0 || custody_lock(transaction, err) < 0 ||
        (is_recorded = db_query(transaction, "SELECT id FROM master_key", DB_NO_ARGS, &rows, err)) <
            0)
        return error_failure(err->code);
    const char *id = is_recorded ? db_text(rows, 0, "id") : UNRECORDED_KEY;
    if (text_equal(id, to->id))
        return 0;

    /* Uses go on meanwhile; changes wait. */
    if (db_query(transaction, "LOCK credentials IN EXCLUSIVE MODE", DB_NO_ARGS, NULL, err) < 0 ||
        db_query(transaction, "INSERT INTO master_key VALUES ($1)", DB_ARGS(to->id), NULL, err) <
            0 ||
        (ca_is_shut = move_ca(transaction, ring, err)) < 0)
        return error_failure(err->code);
    bool is_lost = is_recorded ? keyring_find(ring, id, &from, err) < 0 : ca_is_shut;
    if (is_lost && !text_equal(lost_id, id))
        return refuse(ring, id, err);

    if ((is_lost && give_up(transaction, err) < 0) ||
        (from && move_secrets(transaction, from, to, err) < 0) ||
        db_query(transaction, "DELETE FROM master_key WHERE id = $1", DB_ARGS(id), NULL, err) < 0 ||
        ((is_lost || from) &&
         db_query(transaction, "SELECT audit_master_key($1, $2, $3)",
                  DB_ARGS(is_lost ? "master_key.give_up" : "master_key.rotate", id, to->id), NULL,
                  err) < 0) ||
        db_commit(&transaction, err) < 0)
        return error_wrap(err, "change the master key");
    if (is_lost)
        log_warn("gave up what was under a lost master key", LOG_TEXT("key", id));
    log_info("a master key is in use", LOG_TEXT("key", to->id));
    return 0;
}
