#include "core/auth.h"

#include "base/log.h"
#include "base/text.h"
#include "core/password.h"
#include "core/throttle.h"
#include "crypto/sha256.h"
#include "metrics/metrics.h"

#include <ctype.h>
#include <string.h>

#define LOGIN_QUEUE_MS 10000

METRIC_COUNTER(logins, "space_api_logins_total", "Logins, by result.", "result");

/* Failures count against an address, never against an account alone: a stranger must not be able
 * to lock its owner out. */
static struct throttle account_failures = {.burst = 10, .interval_ms = LOGIN_RETRY_S * 1000L};
static struct throttle peer_failures = {.burst = 50, .interval_ms = 1000};
/* One hash at a time bounds the memory that logins take, and makes the throttles exact. */
static struct lock hashing;

struct hash_job {
    const char *password;
    const char *stored;
    char made[PASSWORD_HASH_SIZE];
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

void secret_generate(char out[SECRET_SIZE])
{
    unsigned char bytes[SECRET_SIZE / 2];
    random_bytes(bytes, sizeof(bytes));
    text_hex(out, bytes, sizeof(bytes));
    explicit_bzero(bytes, sizeof(bytes));
}

void secret_hash(const char *secret, char out[DIGEST_SIZE])
{
    sha256_hex(secret, strlen(secret), out);
}

int auth_bootstrap(const char *password, struct error *err)
{
    int r = core_query("SELECT FROM users LIMIT 1", DB_NO_ARGS, NULL, err);
    if (r != 0)
        return MIN(r, 0);

    struct hash_job job = {.password = password};
    if (!loop_offload(run_hash, &job))
        return error_set(err, ERR_CAPACITY, "no memory to hash the first password");
    char org_id[UUID_SIZE], user_id[UUID_SIZE];
    uuid_generate(org_id);
    uuid_generate(user_id);
    /* Of replicas that start together, the one that makes the organization makes the user. */
    r = core_query("WITH org AS (INSERT INTO orgs (id, name) VALUES ($1, 'default') "
                   "             ON CONFLICT DO NOTHING RETURNING id) "
                   "INSERT INTO users (id, org_id, email, role, password_hash) "
                   "SELECT $2, id, 'root@local', 'organization_admin', $3 FROM org",
                   DB_ARGS(org_id, user_id, job.made), NULL, err);
    if (r > 0)
        log_info("made the first organization and root@local", LOG_TEXT("org", org_id));
    return MIN(r, 0);
}

static struct principal principal_from(const PGresult *rows)
{
    struct principal principal = {.is_login = db_bool(rows, 0, "is_login"),
                                  .is_admin = db_bool(rows, 0, "is_admin")};
    text_copy(principal.org_id, UUID_SIZE, db_text(rows, 0, "org_id"));
    text_copy(principal.user_id, UUID_SIZE, db_text(rows, 0, "user_id") ?: "");
    return principal;
}

int auth_check(const char *secret, const char *surface, struct principal *ret, struct error *err)
{
    if (!digest_is_valid(secret))
        return error_set(err, ERR_UNAUTHORIZED, "the token is not an API key or a login token");
    char hash[DIGEST_SIZE];
    secret_hash(secret, hash);
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query("SELECT org_id, user_id, false AS is_login, false AS is_admin, "
                       "       allowed_surfaces ? $2 AS allowed "
                       "FROM api_keys WHERE secret_hash = $1 "
                       "UNION ALL "
                       "SELECT org_id, user_id, true, role = 'organization_admin', true "
                       "FROM login_tokens JOIN users ON users.id = user_id "
                       "WHERE token_hash = $1 AND expires_at > now() LIMIT 1",
                       DB_ARGS(hash, surface), &rows, err);
    if (r < 0)
        return r;
    if (r == 0)
        return error_set(err, ERR_UNAUTHORIZED, "the token is unknown, expired or revoked");
    if (!db_bool(rows, 0, "allowed"))
        return error_set(err, ERR_FORBIDDEN, "this API key is not allowed on the %s surface",
                         surface);
    *ret = principal_from(rows);
    return 0;
}

static int check_throttles(const char *account, const char *peer, struct error *err)
{
    if (throttle_delay(&account_failures, account, clock_ms()) == 0 &&
        throttle_delay(&peer_failures, peer, clock_ms()) == 0)
        return 0;
    metric_add(&logins, 1, "throttled");
    return error_set(err, ERR_LIMIT, "too many failed logins: wait a few seconds");
}

static int check_password(struct hash_job *job, const char *account, const char *peer,
                          struct error *err)
{
    int r = lock_acquire(&hashing, deadline_in(LOGIN_QUEUE_MS));
    if (r == ERR_TIMEOUT)
        return error_set(err, ERR_LIMIT, "too many logins at once: wait a few seconds");
    if (r < 0)
        return wait_error(err, r, "log in");
    r = check_throttles(account, peer, err);
    if (r == 0 && !loop_offload(run_match, job)) {
        throttle_charge(&account_failures, account, clock_ms());
        throttle_charge(&peer_failures, peer, clock_ms());
        metric_add(&logins, 1, "failed");
        log_warn("a login failed", LOG_TEXT("peer", peer));
        r = error_set(err, ERR_UNAUTHORIZED, "wrong email or password");
    }
    lock_release(&hashing);
    return r;
}

int auth_login(const char *email, const char *password, const char *peer, char token[SECRET_SIZE],
               struct principal *ret, struct error *err)
{
    AUTO_FREE char *typed = xstrdup(email);
    for (char *c = typed; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    email = text_trim(typed);
    AUTO_FREE char *account = xasprintf("%s %s", peer, email);
    int r = check_throttles(account, peer, err);
    if (r < 0)
        return r;

    AUTO_ROWS PGresult *rows = NULL;
    r = core_query("SELECT org_id, id AS user_id, true AS is_login, "
                   "       role = 'organization_admin' AS is_admin, password_hash "
                   "FROM users WHERE email = $1",
                   DB_ARGS(email), &rows, err);
    if (r < 0)
        return r;
    struct hash_job job = {.password = password,
                           .stored = r > 0 ? db_text(rows, 0, "password_hash") : NULL};
    r = check_password(&job, account, peer, err);
    if (r < 0)
        return r;

    char hash[DIGEST_SIZE];
    secret_generate(token);
    secret_hash(token, hash);
    r = core_query("INSERT INTO login_tokens (token_hash, user_id, expires_at) "
                   "VALUES ($1, $2, now() + interval '7 days')",
                   DB_ARGS(hash, db_text(rows, 0, "user_id")), NULL, err);
    if (r < 0)
        return r;
    metric_add(&logins, 1, "ok");
    *ret = principal_from(rows);
    return 0;
}

int auth_logout(const char *token, struct error *err)
{
    char hash[DIGEST_SIZE];
    secret_hash(token, hash);
    int r = core_query("DELETE FROM login_tokens WHERE token_hash = $1", DB_ARGS(hash), NULL, err);
    return r < 0 ? r : 0;
}

int auth_describe(const struct principal *principal, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT json_build_object("
        "  'user', (SELECT json_build_object('id', id, 'org_id', org_id, 'email', email, "
        "                                    'role', role, 'created_at', rfc3339(created_at)) "
        "           FROM users WHERE id = nullif($2, '')::uuid), "
        "  'org', json_build_object('id', id, 'name', name, 'created_at', rfc3339(created_at))) "
        "FROM orgs WHERE id = $1",
        DB_ARGS(principal->org_id, principal->user_id), "organization", ret, err);
}
