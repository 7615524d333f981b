#include "e2b/target.h"

#include "base/text.h"
#include "core/idle.h"
#include "core/rate.h"
#include "core/traced.h"
#include "e2b/call.h"
#include "e2b/signature.h"
#include "queue/queue.h"
#include "settings/settings.h"

#define RECHECK_MS 500

int e2b_target_gone(struct error *err)
{
    return error_reason(err, ERR_NOT_FOUND, E2B_REASON_GONE, "The sandbox was not found");
}

int e2b_target_authenticate(struct e2b_call *call, struct error *err)
{
    if (call->target.is_named && !*call->sandbox_id)
        return error_failure(e2b_target_gone(err));
    const char *token = id_or_null(http_header(call->exchange, "x-access-token"));
    if (token) {
        bool is_valid = call->target.is_named ? token_is_for(TOKEN_ACCESS, token, call->sandbox_id)
                                              : token_read(TOKEN_ACCESS, token, call->sandbox_id);
        return is_valid
                   ? 0
                   : error_set(err, ERR_UNAUTHORIZED, "the access token is not this sandbox's");
    }
    if (!call->route->takes_signature || !url_param(&call->query, "signature"))
        return error_set(err, ERR_UNAUTHORIZED,
                         "send the sandbox's access token as X-Access-Token");
    return signature_check(&call->query, text_equal(call->route->method, "GET") ? "read" : "write",
                           http_peer(call->exchange), call->sandbox_id, err);
}

static int look(struct e2b_call *call, const char *sql, bool is_access, enum readiness *ret,
                struct error *err)
{
    struct e2b_target *target = &call->target;
    AUTO_ROWS PGresult *row = NULL;
    int r = !*call->sandbox_id
                ? 0
                : traced_query(NULL, sql ?: E2B_TARGET_SQL(""),
                               DB_ARGS(call->sandbox_id, is_access ? "t" : "f"), &row, err);
    if (r <= 0)
        return r < 0 ? r : error_failure(e2b_target_gone(err));
    bool is_first = !target->row;
    db_rows_free(&target->row);
    target->row = take(&row);
    text_copy(target->org_id, UUID_SIZE, db_text(target->row, 0, "org_id"));
    call->org_id = target->org_id;
    target->node_address = db_text(target->row, 0, "address");

    *ret = idle_take_readiness(call->sandbox_id, db_text(target->row, 0, "readiness"));
    /* An access may have waited for a change that the rest of the row does not show yet. */
    if ((*ret == READINESS_RUNNING) != text_equal(db_text(target->row, 0, "state"), "running"))
        *ret = READINESS_COMING;
    target->is_running = *ret == READINESS_RUNNING;
    if (!is_first || call->route->access == E2B_SELF)
        return 0;
    return rate_admit(call->org_id,
                      db_int(target->row, 0, "rate") ?: settings.api_requests_per_second, false,
                      err);
}

int e2b_target_find(struct e2b_call *call, const char *sql, struct error *err)
{
    enum readiness readiness;
    return look(call, sql, false, &readiness, err);
}

int e2b_target_reach(struct e2b_call *call, const char *sql, struct error *err)
{
    int64_t give_up = deadline_in(settings.api_attach_wait_s * 1000);
    AUTO_WATCH struct queue_watch *watch = queue_watch_start(core.queue, call->sandbox_id);
    enum readiness readiness = READINESS_ENDED;
    /* Only the first look is an access, so that a wake that fails is not asked for again. */
    int r = look(call, sql, true, &readiness, err);
    while (r == 0 && readiness == READINESS_COMING) {
        if (clock_ms() >= give_up)
            return error_failure(core_not_ready(err, db_text(call->target.row, 0, "state")));
        if (queue_watch_wait(watch, MIN(give_up, deadline_in(RECHECK_MS))) == ERR_CANCELED)
            return wait_error(err, ERR_CANCELED, "wait for the sandbox");
        r = look(call, sql, false, &readiness, err);
    }
    return r < 0 || readiness == READINESS_RUNNING ? r : error_failure(e2b_target_gone(err));
}
