#include "core/guest.h"

#include "base/text.h"
#include "core/idle.h"
#include "core/node.h"
#include "core/traced.h"
#include "queue/queue.h"
#include "settings/settings.h"

#define CALL_TIMEOUT_MS 30000
#define STATS_TIMEOUT_MS 10000
#define RECHECK_MS 500

struct target {
    PGresult *row;
    enum readiness readiness;
};

static void target_free(struct target *target)
{
    db_rows_free(&target->row);
}

static int find_target(const char *org_id, const char *sandbox_id, bool is_access,
                       struct target *target, struct error *err)
{
    target_free(target);
    int r = traced_query(
        NULL,
        "SELECT b.state, b.vcpus, n.route AS address, "
        "  CASE WHEN $3 THEN access_sandbox(b, false) ELSE readiness(b) END AS readiness "
        "FROM sandboxes b LEFT JOIN nodes n ON n.id = b.node_id "
        "WHERE b.org_id = $1 AND b.id = $2 AND b.state <> 'deleted'",
        DB_ARGS(org_id, sandbox_id, is_access ? "t" : "f"), &target->row, err);
    if (r <= 0)
        return r < 0 ? r : error_set(err, ERR_NOT_FOUND, "no such sandbox");
    target->readiness = idle_take_readiness(sandbox_id, db_text(target->row, 0, "readiness"));
    /* An access may have waited for a change that the rest of the row does not show yet. */
    if (target->readiness != READINESS_RUNNING &&
        text_equal(db_text(target->row, 0, "state"), "running"))
        target->readiness = READINESS_COMING;
    return 0;
}

static int try_target(const struct target *target, guest_attempt *attempt, void *arg,
                      struct error *err)
{
    if (target->readiness != READINESS_RUNNING)
        return error_failure(core_not_running(err, db_text(target->row, 0, "state")));
    const char *address = db_text(target->row, 0, "address");
    if (!address)
        return error_reason(err, ERR_UNAVAILABLE, REASON_NODE_AWAY,
                            "the sandbox's node is unknown");
    return attempt(node_channel(address), arg, err) < 0 ? error_failure(node_error(err)) : 0;
}

int guest_reach(const char *org_id, const char *sandbox_id, guest_attempt *attempt, void *arg,
                struct error *err)
{
    int64_t give_up = deadline_in(settings.api_attach_wait_s * 1000);
    AUTO_WATCH struct queue_watch *watch = queue_watch_start(core.queue, sandbox_id);
    AUTO(target_free) struct target target = {0};
    /* Only the first look is an access, so that a wake that fails is not asked for again. */
    int r = find_target(org_id, sandbox_id, true, &target, err);
    while (r == 0) {
        if (target.readiness != READINESS_COMING) {
            r = try_target(&target, attempt, arg, err);
            if (r == 0 || !node_is_ahead(err) || clock_ms() >= give_up)
                return r;
        } else if (clock_ms() >= give_up) {
            return error_failure(core_not_ready(err, db_text(target.row, 0, "state")));
        }
        if (queue_watch_wait(watch, MIN(give_up, deadline_in(RECHECK_MS))) == ERR_CANCELED)
            return wait_error(err, ERR_CANCELED, "wait for the sandbox");
        r = find_target(org_id, sandbox_id, false, &target, err);
    }
    return r;
}

int guest_reach_now(const char *org_id, const char *sandbox_id, guest_attempt *attempt, void *arg,
                    struct error *err)
{
    AUTO(target_free) struct target target = {0};
    int r = find_target(org_id, sandbox_id, false, &target, err);
    return r < 0 ? r : try_target(&target, attempt, arg, err);
}

struct unary {
    const char *method;
    const void *request;
    void *ret;
    int64_t timeout_ms;
};

static int call_node(struct rpc_channel *node, void *arg, struct error *err)
{
    const struct unary *call = arg;
    return rpc_call(node, call->method, call->request, call->ret, deadline_in(call->timeout_ms),
                    err);
}

int guest_call(const char *org_id, const char *sandbox_id, const char *method, const void *request,
               void *ret, struct error *err)
{
    struct unary call = {method, request, ret, CALL_TIMEOUT_MS};
    return guest_reach(org_id, sandbox_id, call_node, &call, err);
}

int guest_read_stats(const char *org_id, const char *sandbox_id, struct guest_stats *ret,
                     struct error *err)
{
    AUTO(target_free) struct target target = {0};
    int r = find_target(org_id, sandbox_id, false, &target, err);
    *ret = (struct guest_stats){.may_return = r < 0 ? r == ERR_UNAVAILABLE
                                                    : target.readiness != READINESS_ENDED};
    if (r < 0)
        return r;

    Node__StatsRequest request = NODE__STATS_REQUEST__INIT;
    request.sandbox_id = (char *)sandbox_id;
    AUTO_MESSAGE Node__Stats *message = NULL;
    struct unary call = {"ReadStats", &request, &message, STATS_TIMEOUT_MS};
    r = try_target(&target, call_node, &call, err);
    if (r < 0)
        return r;
    if (!message->usage)
        return error_set(err, ERR_PROTOCOL, "the sandbox sent no figures");
    ret->message = take(&message);
    ret->vcpus = db_int(target.row, 0, "vcpus");
    return 0;
}
