#include "proxy/session.h"

#include "base/text.h"
#include "metrics/metrics.h"
#include "settings/settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define TURNS_PER_YIELD 8
#define TRIM_AFTER_MS 1000
/* After the guest's end of input nothing tells whether it still listens. */
#define HALF_CLOSED_IDLE_MS (10 * 60 * 1000)
#define LINGER_MS 2000
#define RESERVE_STEP_BYTES KIB(16)
#define EVENT_PATH_SIZE 1024

METRIC_COUNTER(decisions, "space_proxy_decisions_total",
               "Connections and HTTP requests that the proxy decided on.", "protocol", "reason");

void session_open(struct session *session, struct flow *flow)
{
    *session = (struct session){.flow = flow, .origin.fd = -1, .protocol = "tcp"};
    wire_open(&session->guest, flow->fd, &session->bell);
    flow_check(flow, NULL, &session->verdict);
}

static void hang_up(struct session *session)
{
    int fd = session->origin.fd;
    if (fd < 0)
        return;
    wire_close(&session->origin);
    flow_hang_up(session->flow, &fd);
}

static void count_traffic(struct session *session)
{
    const struct wire *guest = &session->guest;
    if (guest->read_bytes == session->counted_sent &&
        guest->written_bytes == session->counted_received)
        return;
    flow_count(session->flow, guest->read_bytes - session->counted_sent,
               guest->written_bytes - session->counted_received);
    session->counted_sent = guest->read_bytes;
    session->counted_received = guest->written_bytes;
}

/* Brings the flow's share of the sandbox's budget in line with what it holds. */
static bool settle_budget(struct session *session)
{
    size_t bytes =
        session->held_bytes + wire_footprint(&session->guest) + wire_footprint(&session->origin);
    bytes += RESERVE_STEP_BYTES - bytes % RESERVE_STEP_BYTES;
    if (bytes < session->reserved_bytes)
        flow_unreserve(session->flow, session->reserved_bytes - bytes);
    else if (bytes > session->reserved_bytes &&
             !flow_reserve(session->flow, bytes - session->reserved_bytes))
        return false;
    session->reserved_bytes = bytes;
    return true;
}

static bool trim(struct session *session)
{
    wire_trim(&session->guest);
    wire_trim(&session->origin);
    return settle_budget(session);
}

static int await_bell(struct session *session, int64_t deadline)
{
    int64_t now = clock_ms();
    if (now >= deadline)
        return ERR_TIMEOUT;
    if (session->bell.rung) {
        if (++session->turns % TURNS_PER_YIELD == 0)
            coro_yield();
        return 0;
    }
    session->turns = 0;
    int result = waitq_wait(&session->bell.waiting, MIN(deadline, now + TRIM_AFTER_MS));
    if (result != ERR_TIMEOUT || session->bell.rung)
        return 0;

    trim(session);
    int64_t limit = session->guest.ended ? now + HALF_CLOSED_IDLE_MS : NO_DEADLINE;
    result = waitq_wait(&session->bell.waiting, MIN(deadline, limit));
    return result == ERR_TIMEOUT && limit < deadline ? ERR_CLOSED : result;
}

int session_wait(struct session *session, int64_t deadline)
{
    int result = ERR_CANCELED;
    if (!coro_is_canceled() && !session->aborted) {
        wire_flush(&session->origin);
        wire_flush(&session->guest);
        count_traffic(session);
        if (settle_budget(session) || trim(session)) {
            result = await_bell(session, deadline);
        } else {
            struct refusal refusal;
            refuse(&refusal, 503, "buffer_limit",
                   "the sandbox's connections hold too much buffer memory");
            session_report_refused(session, NULL, NULL, &refusal);
            result = ERR_LIMIT;
        }
    }
    session->bell.rung = false;
    if (coro_is_canceled())
        result = ERR_CANCELED;
    session->aborted |= result < 0 && result != ERR_TIMEOUT;
    return result;
}

/* Closing with input unread would reset the connection, and could take the answer with it. */
static void linger(struct session *session)
{
    struct wire *guest = &session->guest;
    wire_finish(&session->origin, guest);
    wire_finish(guest, &session->origin);
    int64_t deadline = NO_DEADLINE;
    do {
        wire_fill(guest);
        buf_clear(&guest->in);
        if (!wire_is_flushed(guest))
            continue;
        if (deadline == NO_DEADLINE)
            deadline = deadline_in(LINGER_MS);
        if (wire_is_flushed(&session->origin)) {
            hang_up(session);
            if (guest->ended)
                return;
        }
    } while (session_wait(session, deadline) == 0);
}

void session_close(struct session *session)
{
    if (!session->aborted)
        linger(session);
    if (session->aborted) {
        struct linger reset = {.l_onoff = 1};
        setsockopt(session->guest.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
        if (session->origin.fd >= 0)
            setsockopt(session->origin.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    }
    count_traffic(session);
    hang_up(session);
    wire_close(&session->guest);
    flow_unreserve(session->flow, session->reserved_bytes);
}

int64_t session_handshake_deadline(void)
{
    return deadline_in(settings.gateway_handshake_timeout_s * 1000);
}

static const char *host_of(const struct session *session, const char *name,
                           char address[IP_TEXT_SIZE])
{
    if (name)
        return name;
    if (session->name[0])
        return session->name;
    if (session->flow->name[0])
        return session->flow->name;
    ip_format(&session->flow->address, address);
    return address;
}

int refuse(struct refusal *refusal, int status, const char *reason, const char *format, ...)
{
    *refusal = (struct refusal){.status = status};
    text_copy(refusal->reason, sizeof(refusal->reason), reason);
    va_list args;
    va_start(args, format);
    vsnprintf(refusal->message, sizeof(refusal->message), format, args);
    va_end(args);
    text_sanitize(refusal->message);
    return ERR_FORBIDDEN;
}

int refuse_by_rule(struct refusal *refusal, const struct session *session, const char *name,
                   const struct verdict *verdict)
{
    char address[IP_TEXT_SIZE];
    refuse(refusal, 403, verdict->reason, "%s port %u is denied by %s",
           host_of(session, name, address), session->flow->port, verdict->rule);
    text_copy(refusal->rule, sizeof(refusal->rule), verdict->rule);
    text_sanitize(refusal->rule);
    return ERR_FORBIDDEN;
}

int refuse_nameless(struct refusal *refusal, const struct session *session)
{
    if (!session->verdict.allowed && !session->name[0])
        return refuse_by_rule(refusal, session, NULL, &session->verdict);
    return refuse(refusal, 403, "no_name",
                  "under a name rule, TLS and HTTP must name the host that they are for");
}

void refusal_explain(const struct refusal *refusal, struct buf *out)
{
    buf_printf(out, "Spaceport's egress gateway %s this request (%s): %s\n",
               refusal->status >= 500 ? "could not deliver" : "refused", refusal->reason,
               refusal->message);
}

int session_dial(struct session *session, const char *name, struct refusal *refusal)
{
    /* One that was dialled in case the server speaks first will do, if nothing has been said. */
    const struct wire *origin = &session->origin;
    if (origin->fd >= 0 && name && text_equal(name, session->flow->name) && !origin->ended &&
        origin->read_bytes == 0 && origin->written_bytes == 0 && wire_is_flushed(origin))
        return 0;
    hang_up(session);

    struct verdict verdict = {0};
    struct error err;
    int fd = flow_dial(session->flow, name, &verdict, &err);
    if (fd >= 0) {
        wire_open(&session->origin, fd, &session->bell);
        return 0;
    }
    if (fd == ERR_FORBIDDEN && verdict.reason)
        return refuse_by_rule(refusal, session, name, &verdict);
    if (fd == ERR_LIMIT)
        return refuse(refusal, 503, err.reason[0] ? err.reason : "limit", "%s", err.message);
    refuse(refusal, fd == ERR_TIMEOUT ? 504 : 502, "origin_unreachable", "%s", err.message);
    refusal->by_origin = true;
    return ERR_FORBIDDEN;
}

static void report(struct session *session, const char *name, const struct request_line *line,
                   struct flow_event event)
{
    /* What fails after that is no decision. */
    if (coro_is_canceled())
        return;
    char address[IP_TEXT_SIZE], path[EVENT_PATH_SIZE];
    event.protocol = session->protocol;
    event.host = host_of(session, name, address);
    if (line) {
        /* A query often holds a secret. */
        size_t length = MIN(strcspn(line->path, "?#"), sizeof(path) - 1);
        memcpy(path, line->path, length);
        path[length] = '\0';
        event.method = line->method;
        event.path = path;
    }
    session->reported = true;
    metric_add(&decisions, 1, event.protocol, event.reason);
    flow_report(session->flow, &event);
}

void session_report_allowed(struct session *session, const char *name,
                            const struct request_line *line, const struct verdict *verdict)
{
    report(session, name, line,
           (struct flow_event){.allowed = true, .rule = verdict->rule, .reason = verdict->reason});
}

void session_report_refused(struct session *session, const char *name,
                            const struct request_line *line, const struct refusal *refusal)
{
    report(session, name, line,
           (struct flow_event){.allowed = refusal->by_origin,
                               .rule = refusal->rule,
                               .reason = refusal->reason,
                               .message = refusal->message});
}
