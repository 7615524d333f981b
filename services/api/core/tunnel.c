#include "core/tunnel.h"

#include "base/message.h"
#include "base/text.h"
#include "core/auth.h"
#include "core/channel.h"
#include "core/exposure.h"
#include "core/idle.h"
#include "core/tunnel_tls.h"
#include "metrics/metrics.h"
#include "queue/queue.h"

#define CONNECT_TIMEOUT_MS 40000
/* The most often that a guard queries; a request that is shorter costs no query. */
#define HEED_MS 500

METRIC_COUNTER(connections, "space_api_port_connections_total",
               "Connections to sandboxes' ports, by result.", "result");
METRIC_GAUGE(open_now, "space_api_port_connections", "Open connections to sandboxes' ports.");
METRIC_COUNTER(bytes, "space_api_port_bytes_total", "Bytes to and from sandboxes' ports.",
               "direction");

struct tunnel {
    char sandbox_id[UUID_SIZE], grant_id[UUID_SIZE];
    int port;
    struct channel *channel;
    struct tunnel_tls *tls; /* or NULL */
    struct idle_hold hold;
    struct coro *owner, *guard;
    const char *withdrawal;
    bool is_counted_here;
};

/* Returns how long the grant has left, 0 if it has expired, or an error. */
static int64_t time_left_ms(const struct tunnel *tunnel, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query(
        "SELECT greatest(ceil(extract(epoch FROM expires_at - now()) * 1000), 0)::bigint AS ms "
        "FROM (SELECT expires_at FROM previews WHERE id = $1 AND revoked_at IS NULL UNION ALL "
        "      SELECT expires_at FROM sessions WHERE id = $1 AND state <> 'revoked' UNION ALL "
        "      SELECT now() + interval '10 years' WHERE $1 IS NULL) AS grants "
        "WHERE NOT port_is_closed($2, $3)",
        DB_ARGS(id_or_null(tunnel->grant_id), tunnel->sandbox_id, DB_INT(tunnel->port)), &rows,
        err);
    if (r <= 0)
        return r < 0 ? r : error_set(err, ERR_NOT_FOUND, "revoked");
    return db_int(rows, 0, "ms");
}

/* While the database is away, the last expiry that it gave stands. */
static void guard_grant(void *arg)
{
    struct tunnel *tunnel = arg;
    AUTO_WATCH struct queue_watch *watch = queue_watch_start(core.queue, tunnel->sandbox_id);
    int64_t expiry = NO_DEADLINE;
    while (coro_sleep(HEED_MS) == 0) {
        struct error err;
        int64_t left_ms = time_left_ms(tunnel, &err);
        if (left_ms >= 0)
            expiry = deadline_in(left_ms);
        if (left_ms == ERR_NOT_FOUND || clock_ms() >= expiry) {
            tunnel->withdrawal = left_ms == ERR_NOT_FOUND ? "revoked" : "token_expired";
            coro_cancel(tunnel->owner);
            return;
        }
        if (left_ms > 0)
            queue_watch_wait(watch, MIN(expiry - HEED_MS, deadline_in(GRANT_RECHECK_MS)));
    }
}

static int connect_port(struct tunnel *tunnel, const struct tunnel_grant *grant, struct error *err)
{
    Guest__PortCall call = GUEST__PORT_CALL__INIT;
    call.port = (uint32_t)tunnel->port;
    call.skips_loopback = grant->skips_loopback;
    Guest__Request request = GUEST__REQUEST__INIT;
    request.call_case = GUEST__REQUEST__CALL_PORT;
    request.port = &call;
    AUTO_MESSAGE Guest__Reply *reply = NULL;
    if (channel_open(grant->org_id, tunnel->sandbox_id, &request, &tunnel->channel, err) < 0)
        return error_failure(err->code);
    idle_hold_take(&tunnel->hold, tunnel->sandbox_id);
    int r = channel_receive(tunnel->channel, &reply, deadline_in(CONNECT_TIMEOUT_MS), err);
    if (r == ERR_TIMEOUT || r == ERR_CLOSED)
        return error_reason(err, ERR_UNAVAILABLE, REASON_NODE_AWAY, "the sandbox does not answer");
    if (r < 0)
        return r;
    if (reply->result_case != GUEST__REPLY__RESULT_PORT)
        return error_set(err, ERR_PROTOCOL, "the sandbox answered another call");
    if (grant->skips_loopback && !reply->port->can_skip_loopback)
        return error_set(err, ERR_PRECONDITION,
                         "the sandbox's agent is too old to keep its loopback ports closed: "
                         "build its template or snapshot again");
    if (reply->port->outcome == GUEST__PORT_OUTCOME__PORT_OUTCOME_CONNECTED)
        return grant->has_tls ? tunnel_tls_start(tunnel->channel, "localhost",
                                                 deadline_in(CONNECT_TIMEOUT_MS), &tunnel->tls, err)
                              : 0;
    return error_reason(err, ERR_PROTOCOL, REASON_PORT_UNREACHABLE, "%s on port %d of the sandbox",
                        reply->port->outcome == GUEST__PORT_OUTCOME__PORT_OUTCOME_TIMED_OUT
                            ? "no connection is accepted"
                            : "nothing listens",
                        tunnel->port);
}

int tunnel_open(const struct tunnel_grant *grant, struct tunnel **ret, struct error *err)
{
    if (!grant->is_counted && core_stream_enter(err) < 0)
        return error_failure(err->code);
    metric_add(&open_now, 1);
    AUTO_TUNNEL struct tunnel *tunnel = xcalloc(1, sizeof(*tunnel));
    text_copy(tunnel->sandbox_id, UUID_SIZE, grant->sandbox_id);
    text_copy(tunnel->grant_id, UUID_SIZE, grant->id ?: "");
    tunnel->port = grant->port;
    tunnel->is_counted_here = !grant->is_counted;
    tunnel->owner = coro_self();
    tunnel->guard = coro_start(guard_grant, tunnel);

    int r = connect_port(tunnel, grant, err);
    bool is_unreachable = r < 0 && text_equal(err->reason, REASON_PORT_UNREACHABLE);
    metric_add(&connections, 1, r == 0 ? "connected" : is_unreachable ? "unreachable" : "failed");
    if (r == 0)
        *ret = take(&tunnel);
    return r;
}

int tunnel_open_session(const struct grant *grant, bool is_counted, struct tunnel **ret,
                        struct error *err)
{
    int port = (int)json_integer_value(json_object_get(grant->target, "port"));
    int r = core_query("WITH used AS (UPDATE sessions SET state = 'open', updated_at = now() "
                       "              WHERE id = $1 AND state = 'pending') "
                       "SELECT WHERE port_is_closed($2, $3)",
                       DB_ARGS(grant->id, grant->sandbox_id, DB_INT(port)), NULL, err);
    if (r != 0)
        return r < 0 ? r : exposure_closed(err, port);
    struct tunnel_grant checked = {grant->org_id, grant->sandbox_id, grant->id, port,
                                   .is_counted = is_counted};
    return tunnel_open(&checked, ret, err);
}

void tunnel_close(struct tunnel **pointer)
{
    struct tunnel *tunnel = take(pointer);
    if (!tunnel)
        return;
    coro_stop(tunnel->guard);
    tunnel_tls_free(tunnel->tls);
    channel_close(tunnel->channel);
    idle_hold_release(&tunnel->hold);
    metric_add(&open_now, -1);
    if (tunnel->is_counted_here)
        core_stream_leave();
    free(tunnel);
}

static ssize_t read_plain(struct channel *channel, struct buf *out, struct error *err)
{
    ssize_t count = channel_wait(channel, NO_DEADLINE, err);
    if (count > 0)
        count =
            channel_read(channel, buf_reserve(out, (size_t)count), (size_t)count, NO_DEADLINE, err);
    if (count > 0)
        buf_commit(out, (size_t)count);
    return count;
}

ssize_t tunnel_read(struct tunnel *tunnel, struct buf *out, struct error *err)
{
    if (coro_is_canceled())
        return wait_error(err, ERR_CANCELED, "read from the sandbox");
    if (out->length == 0)
        buf_free(out); /* so that a quiet connection holds no buffer */
    ssize_t count = tunnel->tls ? tunnel_tls_read(tunnel->tls, out, err)
                                : read_plain(tunnel->channel, out, err);
    if (count > 0)
        metric_add(&bytes, (double)count, "out");
    return count;
}

int tunnel_write(struct tunnel *tunnel, const void *data, size_t length, struct error *err)
{
    metric_add(&bytes, (double)length, "in");
    return tunnel->tls ? tunnel_tls_write(tunnel->tls, data, length, err)
                       : channel_write(tunnel->channel, data, length, NO_DEADLINE, err);
}

int tunnel_end(struct tunnel *tunnel, struct error *err)
{
    return channel_end(tunnel->channel, err);
}

const char *tunnel_withdrawal(const struct tunnel *tunnel)
{
    return tunnel->withdrawal;
}
