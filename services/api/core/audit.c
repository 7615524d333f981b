#include "core/audit.h"

#include "base/text.h"
#include "core/traced.h"
#include "metrics/metrics.h"
#include "settings/settings.h"

METRIC_COUNTER(events, "space_api_audit_events_total",
               "Events that the api has written to the audit log, by outcome.", "outcome");

int audit_record(struct db *transaction, const struct actor *actor, const struct audit_event *event,
                 struct error *err)
{
    const struct principal *who = actor->principal;
    const char *outcome = event->outcome ?: "ok";
    AUTO_FREE char *details = event->details ? json_format(event->details) : xstrdup("{}");
    int r = core_query_in(
        transaction,
        "INSERT INTO audit_events (org_id, action, outcome, reason, user_id, key_id, actor, peer, "
        "                          request_id, project_id, sandbox_id, target_id, details) "
        "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
        DB_ARGS(id_or_null(actor->org_id), event->action, outcome, id_or_null(event->reason),
                id_or_null(who->user_id), id_or_null(who->key_id), id_or_null(who->name),
                id_or_null(actor->peer), actor->request_id, id_or_null(event->project_id),
                id_or_null(event->sandbox_id), id_or_null(event->target_id), details),
        NULL, err);
    if (r < 0)
        return r;
    metric_add(&events, 1, outcome);
    return 0;
}

int audit_begin(const struct actor *actor, struct db **ret, struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    if (core_hide_outage(db_begin(core.db, &transaction, err), err) < 0 ||
        core_query_in(transaction, "SELECT lock_org($1)", DB_ARGS(actor->org_id), NULL, err) < 0)
        return error_failure(err->code);
    *ret = take(&transaction);
    return 0;
}

int audit_commit(struct db **transaction, const struct actor *actor,
                 const struct audit_event *event, struct error *err)
{
    return audit_record(*transaction, actor, event, err)
               ?: core_hide_outage(db_commit(transaction, err), err);
}

int audit_change(const struct actor *actor, struct audit_event event, const char *sql,
                 struct db_args args, const char *what, json_t **ret, struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_JSON json_t *changed = NULL;
    if (audit_begin(actor, &transaction, err) < 0 ||
        core_query_json_in(transaction, sql, args, what, &changed, err) < 0)
        return error_failure(err->code);
    event.details = event.details ?: changed;
    int r = audit_commit(&transaction, actor, &event, err);
    if (r == 0 && ret)
        *ret = take(&changed);
    return r;
}

int audit_accept(const struct actor *actor, const struct audit_event *event, const char *sql,
                 struct db_args args, int (*check)(const char *outcome, struct error *err),
                 char ret_id[UUID_SIZE], struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_ROWS PGresult *row = NULL;
    if (audit_begin(actor, &transaction, err) < 0 ||
        traced_query(transaction, sql, args, &row, err) < 0 ||
        check(db_text(row, 0, "outcome"), err) < 0)
        return error_failure(err->code);
    text_copy(ret_id, UUID_SIZE, db_text(row, 0, "result_id"));
    if (text_equal(db_text(row, 0, "outcome"), "replayed"))
        return 0;
    return audit_commit(&transaction, actor, event, err);
}

#define SELECT_EVENTS                                                                             \
    "SELECT sequence, json_build_object('sequence', sequence, 'at', rfc3339(at), "                \
    "  'org_id', org_id, 'action', action, 'outcome', outcome, 'reason', reason, "                \
    "  'user_id', user_id, 'key_id', key_id, 'actor', actor, 'peer', peer, "                      \
    "  'request_id', request_id, 'project_id', project_id, 'sandbox_id', sandbox_id, "            \
    "  'target_id', target_id, 'host', host, 'count', count, 'details', details) AS event "       \
    "FROM audit_events WHERE ($3::uuid IS NULL OR org_id = $3) "                                  \
    "  AND ($4::text IS NULL OR $4 IN (action, split_part(action, '.', 1))) "                     \
    "  AND ($4 IS NULL OR starts_with($4, 'credential') OR host IS NULL) "                        \
    "  AND ($5::text IS NULL OR outcome = $5) AND ($6::uuid IS NULL OR user_id = $6) "            \
    "  AND ($7::uuid IS NULL OR key_id = $7) AND ($8::uuid IS NULL OR project_id = $8) "          \
    "  AND ($9::uuid IS NULL OR sandbox_id = $9) AND ($10::text IS NULL OR target_id = $10) "     \
    "  AND ($11::text IS NULL OR host = lower($11)) AND ($12::timestamptz IS NULL OR at >= $12) " \
    "  AND ($13::timestamptz IS NULL OR at < $13) "

int audit_list(const struct audit_filter *filter, struct range range, PGresult **ret,
               struct error *err)
{
    static const char rising[] =
        SELECT_EVENTS "AND sequence > coalesce($1::bigint, 0) ORDER BY sequence LIMIT $2";
    static const char falling[] =
        SELECT_EVENTS "AND ($1::bigint IS NULL OR sequence < $1) ORDER BY sequence DESC LIMIT $2";
    return core_query_filtered(
        filter->oldest_first ? rising : falling,
        DB_ARGS(range.after, DB_INT(range.limit + 1), filter->org_id, filter->action,
                filter->outcome, filter->user_id, filter->key_id, filter->project_id,
                filter->sandbox_id, filter->target_id, filter->host, filter->since, filter->until),
        ret, err);
}

int audit_prune(int batch, struct error *err)
{
    return core_query("DELETE FROM audit_events WHERE sequence = ANY (ARRAY("
                      "  SELECT sequence FROM audit_events "
                      "  WHERE at < now() - $2 * interval '1 day' LIMIT $1))",
                      DB_ARGS(DB_INT(batch), DB_INT(settings.audit_retention_days)), NULL, err);
}
