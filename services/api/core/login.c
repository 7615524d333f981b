/* Guessing is throttled by debts in the table login_debts. A try adds an interval to the debt of
 * its address, and to that of its address and account; it is refused if either then exceeds its
 * burst. The debt is added before the password is checked and taken back if it was right, so
 * replicas that check at once cannot exceed the burst together.
 *
 * Nothing counts against an account alone: a stranger must not be able to lock its owner out. */
#include "core/login.h"

#include "base/log.h"
#include "base/text.h"
#include "core/user.h"
#include "metrics/metrics.h"

#include <string.h>

#define QUEUE_MS 10000
#define ACCOUNT_BURST 10
#define PEER_BURST 50
#define PEER_INTERVAL_S 1

METRIC_COUNTER(logins, "space_api_logins_total", "Logins, by result.", "result");

/* One hash at a time bounds the memory that logins take. */
static struct lock hashing;

struct hash_job {
    const char *password;
    const char *stored;
    char *made;
};

static int run_hash(void *arg)
{
    struct hash_job *job = arg;
    return password_hash(job->password, job->made);
}

static int run_match(void *arg)
{
    const struct hash_job *job = arg;
    return password_matches(job->password, job->stored);
}

static int wait_for_turn(struct error *err)
{
    int r = lock_acquire(&hashing, deadline_in(QUEUE_MS));
    if (r == ERR_TIMEOUT)
        return error_set(err, ERR_LIMIT, "too many logins at once: wait a few seconds");
    return r < 0 ? wait_error(err, r, "check a password") : 0;
}

int login_hash_password(const char *password, char out[PASSWORD_HASH_SIZE], struct error *err)
{
    int r = wait_for_turn(err);
    if (r < 0)
        return r;
    bool has_worked = loop_offload(run_hash, &(struct hash_job){password, NULL, out});
    lock_release(&hashing);
    return has_worked ? 0 : error_set(err, ERR_CAPACITY, "no memory to hash a password");
}

struct debtor {
    char account[DIGEST_SIZE], peer[DIGEST_SIZE];
};

/* With `tries` 0 it only looks. */
static int charge(const struct debtor *debtor, int tries, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query("SELECT charge_login(ARRAY[$1, $2], ARRAY[$3, $4]::integer[], "
                       "                    ARRAY[$5, $6]::integer[], $7) AS allowed",
                       DB_ARGS(debtor->peer, debtor->account, DB_INT(PEER_INTERVAL_S),
                               DB_INT(LOGIN_RETRY_S), DB_INT(PEER_BURST), DB_INT(ACCOUNT_BURST),
                               DB_INT(tries)),
                       &rows, err);
    if (r < 0 || db_bool(rows, 0, "allowed"))
        return MIN(r, 0);
    metric_add(&logins, 1, "throttled");
    return error_set(err, ERR_LIMIT, "too many failed logins: wait a few seconds");
}

/* `stored` is NULL if there is no such account. */
static int check_password(const char *peer, const char *email, const char *password,
                          const char *stored, struct error *err)
{
    struct debtor debtor;
    AUTO_FREE char *account = xasprintf("%s %s", peer, email);
    secret_hash(account, debtor.account);
    secret_hash(peer, debtor.peer);
    /* Those who are throttled take no place in the queue. */
    if (charge(&debtor, 0, err) < 0 || wait_for_turn(err) < 0)
        return error_failure(err->code);
    int r = charge(&debtor, 1, err);
    if (r == 0 && loop_offload(run_match, &(struct hash_job){password, stored, NULL})) {
        r = charge(&debtor, -1, err);
    } else if (r == 0) {
        metric_add(&logins, 1, "failed");
        log_warn("a login failed", LOG_TEXT("peer", peer));
        r = error_set(err, ERR_UNAUTHORIZED, "wrong email or password");
    }
    lock_release(&hashing);
    return r;
}

int login_open(const struct actor *actor, const char *email, const char *password,
               char token[SECRET_SIZE], struct principal *ret, struct error *err)
{
    AUTO_FREE char *normal = user_normal_email(email);
    AUTO_ROWS PGresult *rows = NULL;
    int found =
        core_query("SELECT org_id, id, CASE WHEN NOT disabled THEN password_hash END AS hash "
                   "FROM users WHERE email = $1",
                   DB_ARGS(normal), &rows, err);
    if (found < 0)
        return found;
    /* What was typed for an unknown account may be a password, so it is not recorded. */
    struct principal user = {.is_login = true};
    const char *stored = found ? db_text(rows, 0, "hash") : NULL;
    if (found) {
        text_copy(user.org_id, UUID_SIZE, db_text(rows, 0, "org_id"));
        text_copy(user.user_id, UUID_SIZE, db_text(rows, 0, "id"));
        text_copy(user.name, ACTOR_SIZE, normal);
    }
    struct actor who = {&user, user.org_id, actor->peer, actor->request_id};
    struct audit_event event = {.action = "login.create", .target_id = user.user_id};

    int r = check_password(actor->peer, normal, password, stored, err);
    if (r == ERR_UNAUTHORIZED) {
        event.outcome = "refused";
        event.reason = stored ? "wrong_password" : found ? "user_disabled" : "unknown_user";
        return audit_record(NULL, &who, &event, err) ?: r;
    }
    if (r < 0)
        return r;

    char hash[DIGEST_SIZE];
    secret_generate(token);
    secret_hash(token, hash);
    r = audit_change(&who, event,
                     "INSERT INTO login_tokens (token_hash, user_id, expires_at) "
                     "SELECT $1, id, now() + interval '7 days' FROM users "
                     "WHERE id = $2 AND password_hash = $3 AND NOT disabled RETURNING '{}'",
                     DB_ARGS(hash, user.user_id, stored), "user", NULL, err);
    if (r == ERR_NOT_FOUND)
        return error_set(err, ERR_UNAUTHORIZED, "wrong email or password");
    if (r < 0)
        return r;
    metric_add(&logins, 1, "ok");
    *ret = user;
    return 0;
}

int login_close(const struct actor *actor, const char *token, struct error *err)
{
    char hash[DIGEST_SIZE];
    secret_hash(token, hash);
    struct audit_event event = {.action = "login.delete", .target_id = actor->principal->user_id};
    int r =
        audit_change(actor, event, "DELETE FROM login_tokens WHERE token_hash = $1 RETURNING '{}'",
                     DB_ARGS(hash), "login", NULL, err);
    return r == ERR_NOT_FOUND ? 0 : r;
}

int login_change_password(const struct actor *actor, const char *token, const char *current,
                          const char *wanted, struct error *err)
{
    const struct principal *user = actor->principal;
    AUTO_JSON json_t *stored = NULL;
    char made[PASSWORD_HASH_SIZE], token_hash[DIGEST_SIZE];
    int r = core_query_json("SELECT to_json(password_hash) FROM users WHERE id = $1",
                            DB_ARGS(user->user_id), "user", &stored, err)
                ?: check_password(actor->peer, user->name, current, json_string_value(stored), err)
                ?: login_hash_password(wanted, made, err);
    if (r == 0) {
        secret_hash(token, token_hash);
        r = audit_change(
            actor,
            (struct audit_event){.action = "user.change_password", .target_id = user->user_id},
            "WITH ended AS (DELETE FROM login_tokens WHERE user_id = $1 AND token_hash <> $2) "
            "UPDATE users SET password_hash = $3 WHERE id = $1 AND password_hash = $4 RETURNING "
            "'{}'",
            DB_ARGS(user->user_id, token_hash, made, json_string_value(stored)), "user", NULL, err);
    }
    if (r == ERR_UNAUTHORIZED || r == ERR_NOT_FOUND)
        return error_reason(err, ERR_FORBIDDEN, "wrong_password", "the current password is wrong");
    return r;
}
