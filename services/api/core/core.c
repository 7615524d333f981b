#include "core/core.h"

#include "base/log.h"
#include "base/text.h"
#include "broker.pb-c.h"
#include "cluster/members.h"
#include "core/audit.h"
#include "core/idle.h"
#include "core/node.h"
#include "core/token.h"
#include "metrics/metrics.h"
#include "policy/policy.h"
#include "queue/queue.h"
#include "settings/settings.h"

#define SWEEP_INTERVAL_MS 60000
#define SWEEP_BATCH 1000
#define OUTAGE_LOG_INTERVAL_MS 5000
#define BACKGROUND_GRACE_MS 1000
/* Nodes come and go, and nothing tells the api that one has left. */
#define NODE_UNUSED_MS 3600000

METRIC_GAUGE(streams, "space_api_streams", "Event streams that are open.");

struct core core;
static struct coro *sweeper;

int core_hide_outage(int r, struct error *err)
{
    static int64_t quiet_until;
    if (r >= 0 || r == ERR_CANCELED || !error_is_transient(r))
        return r;
    if (clock_ms() >= quiet_until) {
        log_warn("the database is unavailable", LOG_ERROR(err));
        quiet_until = deadline_in(OUTAGE_LOG_INTERVAL_MS);
    }
    return error_set(err, ERR_UNAVAILABLE, "the database is unavailable");
}

int core_query_in(struct db *transaction, const char *sql, struct db_args args, PGresult **ret,
                  struct error *err)
{
    return core_hide_outage(db_query(transaction ?: core.db, sql, args, ret, err), err);
}

int core_query(const char *sql, struct db_args args, PGresult **ret, struct error *err)
{
    return core_query_in(NULL, sql, args, ret, err);
}

int core_query_row(struct db *transaction, const char *sql, struct db_args args, const char *what,
                   PGresult **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query_in(transaction, sql, args, &rows, err);
    if (r <= 0)
        return r < 0 ? r : error_set(err, ERR_NOT_FOUND, "no such %s", what);
    if (ret)
        *ret = take(&rows);
    return 0;
}

int core_query_filtered(const char *sql, struct db_args args, PGresult **ret, struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    if (core_hide_outage(db_begin(core.db, &transaction, err), err) < 0 ||
        core_query_in(transaction, "SET LOCAL plan_cache_mode = force_custom_plan", DB_NO_ARGS,
                      NULL, err) < 0)
        return error_failure(err->code);
    return core_query_in(transaction, sql, args, ret, err);
}

int core_query_json(const char *sql, struct db_args args, const char *what, json_t **ret,
                    struct error *err)
{
    return core_query_json_in(NULL, sql, args, what, ret, err);
}

int core_query_json_in(struct db *transaction, const char *sql, struct db_args args,
                       const char *what, json_t **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query_row(transaction, sql, args, what, &rows, err);
    if (r < 0)
        return r;
    if (json_parse(PQgetvalue(rows, 0, 0), (size_t)PQgetlength(rows, 0, 0), ret, err) < 0)
        return error_set(err, ERR_INTERNAL, "stored %s: %s", what, err->message);
    return 0;
}

/* Queries ignore expired rows, so this only frees space. An expired session can still be renewed,
 * to read its output, for 30 days. */
static void sweep_expired_rows(void)
{
    static const char *const sweeps[] = {
        "DELETE FROM login_tokens WHERE ctid = ANY (ARRAY("
        "SELECT ctid FROM login_tokens WHERE expires_at < now() LIMIT $1))",
        "DELETE FROM login_debts WHERE paid_off_at < now() AND key_hash IN ("
        "SELECT key_hash FROM login_debts WHERE paid_off_at < now() LIMIT $1)",
        "DELETE FROM attach_tokens WHERE ctid = ANY (ARRAY("
        "SELECT ctid FROM attach_tokens WHERE expires_at < now() LIMIT $1))",
        "DELETE FROM idempotency_keys WHERE expires_at < now() AND ctid = ANY (ARRAY("
        "SELECT ctid FROM idempotency_keys WHERE expires_at < now() LIMIT $1))",
        "DELETE FROM idle_holds WHERE expires_at < now() AND id IN ("
        "SELECT id FROM idle_holds WHERE expires_at < now() LIMIT $1)",
        "DELETE FROM sessions WHERE expires_at < now() AND id IN ("
        "SELECT id FROM sessions WHERE expires_at < now() - interval '30 days' LIMIT $1)",
    };
    for (size_t i = 0; i <= ARRAY_LEN(sweeps); i++) {
        struct error err;
        int r;
        do
            r = i < ARRAY_LEN(sweeps)
                    ? core_query(sweeps[i], DB_ARGS(DB_INT(SWEEP_BATCH)), NULL, &err)
                    : audit_prune(SWEEP_BATCH, &err);
        while (r == SWEEP_BATCH);
        if (r < 0 && r != ERR_CANCELED && r != ERR_UNAVAILABLE)
            log_error("cannot remove expired rows", LOG_ERROR(&err));
    }
}

static void sweep(UNUSED void *arg)
{
    do {
        sweep_expired_rows();
        node_close_channels(clock_ms() - NODE_UNUSED_MS);
    } while (coro_sleep(SWEEP_INTERVAL_MS) == 0);
}

int core_open(struct error *err)
{
    if (platform_load(&core.platform, err) < 0)
        return error_failure(err->code);
    if (!*settings.database_url)
        return error_set(err, ERR_INVALID, "SPACE_DATABASE_URL is not set");
    if (db_open(settings.database_url, (size_t)settings.database_connections, &core.db, err) < 0)
        return error_wrap(err, "SPACE_DATABASE_URL");
    core.queue = queue_open(settings.redis_address, settings.redis_password);
    core.broker = rpc_channel_open(settings.broker_address, &broker__broker__descriptor);
    metric_set(&streams, 0);
    return 0;
}

int core_start(const char *admin_password, struct error *err)
{
    int r;
    do {
        r = db_migrate(core.db, err);
        if (r >= 0)
            r = auth_bootstrap(admin_password, err) ?: token_load_key(err);
    } while (r == ERR_UNAVAILABLE && coro_sleep(200) == 0);
    if (r < 0)
        return coro_is_canceled() ? wait_error(err, ERR_CANCELED, "start") : r;
    members_guard(core.db);
    sweeper = coro_start(sweep, NULL);
    idle_start();
    return 0;
}

void core_close(void)
{
    coro_stop(take(&sweeper));
    bool was_shielded = coro_shield(true);
    group_wait(&core.background, deadline_in(BACKGROUND_GRACE_MS));
    coro_shield(was_shielded);
    group_stop(&core.background);
    idle_stop();
    node_close_channels(NO_DEADLINE);
    members_guard(NULL);
    if (core.broker)
        rpc_channel_close(take(&core.broker));
    platform_free(take(&core.platform));
    queue_close(take(&core.queue));
    db_close(take(&core.db));
}

int core_stream_enter(struct error *err)
{
    if (core.stream_count >= (size_t)settings.api_max_streams)
        return error_set(err, ERR_LIMIT, "too many open streams: the limit is %zu",
                         core.stream_count);
    metric_set(&streams, (double)++core.stream_count);
    return 0;
}

void core_stream_leave(void)
{
    metric_set(&streams, (double)--core.stream_count);
}

int core_not_running(struct error *err, const char *state)
{
    char reason[sizeof(err->reason)];
    text_format(reason, sizeof(reason), REASON_STATE_PREFIX "%s", state);
    return error_reason(err, ERR_CONFLICT, reason, "the sandbox is not running: its state is %s",
                        state);
}

int core_not_ready(struct error *err, const char *state)
{
    return error_reason(err, ERR_UNAVAILABLE, REASON_NOT_READY,
                        "the sandbox is not running yet: its state is %s", state);
}

int core_check_outcome(const char *outcome, struct error *err)
{
    if (text_equal(outcome, "key_conflict"))
        return error_reason(err, ERR_CONFLICT, REASON_KEY_CONFLICT,
                            "this idempotency key was used for a different request");
    if (text_equal(outcome, "not_found"))
        return error_set(err, ERR_NOT_FOUND, "no such sandbox");
    return 0;
}
