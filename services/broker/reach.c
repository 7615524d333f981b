#include "reach.h"

#include "base/id.h"
#include "base/log.h"
#include "metrics/metrics.h"
#include "json/json.h"

METRIC_COUNTER(strays, "space_broker_other_node_total",
               "Requests and records that were refused, since their sandbox is not on the caller's "
               "node.");

/* Sandboxes are gathered as the keys of an object, whose values then become the verdicts. */
static void gather(json_t *sandboxes, const struct peer *caller, const char *id)
{
    if (caller->role != ROLE_UNCHECKED && uuid_is_valid(id))
        json_object_set_new(sandboxes, id, json_false());
}

static int judge(struct db *db, const struct peer *caller, json_t *sandboxes, bool lately,
                 struct error *err)
{
    if (json_object_size(sandboxes) == 0)
        return 0;
    AUTO_FREE char *ids = json_format(sandboxes);
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(db,
                         "SELECT id FROM jsonb_object_keys($2) id WHERE CASE WHEN $3"
                         " THEN node_held($1, id::uuid) ELSE node_holds($1, id::uuid) END",
                         DB_ARGS(caller->node, ids, lately ? "t" : "f"), &rows, err);
    if (count < 0)
        return error_wrap(err, "find where sandboxes are");
    for (int row = 0; row < count; row++)
        json_object_set_new(sandboxes, db_text(rows, row, "id"), json_true());
    return 0;
}

static bool may_speak(const json_t *sandboxes, const struct peer *caller, const char *id)
{
    if (caller->role == ROLE_UNCHECKED || json_is_true(json_object_get(sandboxes, id)))
        return true;
    metric_add(&strays, 1);
    static int64_t quiet_until;
    if (clock_ms() >= quiet_until) {
        quiet_until = deadline_in(1000);
        log_warn("a node spoke for a sandbox that is not on it", LOG_TEXT("node", caller->node),
                 LOG_TEXT("sandbox", id));
    }
    return false;
}

static const char *sandbox_of(const Broker__Use *use)
{
    return use ? use->sandbox_id : "";
}

int reach_check(struct db *db, const struct peer *caller, const char *sandbox_id, struct error *err)
{
    AUTO_JSON json_t *sandboxes = json_object();
    gather(sandboxes, caller, sandbox_id);
    if (judge(db, caller, sandboxes, false, err) < 0)
        return error_failure(err->code);
    if (may_speak(sandboxes, caller, sandbox_id))
        return 0;
    return error_reason(err, ERR_FORBIDDEN, REASON_NOT_ON_NODE,
                        "sandbox_id names no sandbox that runs on node %s", caller->node);
}

int reach_judge_uses(struct db *db, const struct peer *caller, const Broker__UseList *list,
                     Broker__UseVerdicts *verdicts, struct error *err)
{
    AUTO_JSON json_t *sandboxes = json_object();
    for (size_t i = 0; i < list->n_uses; i++)
        gather(sandboxes, caller, sandbox_of(list->uses[i]));
    if (judge(db, caller, sandboxes, false, err) < 0)
        return error_failure(err->code);
    for (size_t i = 0; i < MIN(list->n_uses, verdicts->n_reasons); i++) {
        if (may_speak(sandboxes, caller, sandbox_of(list->uses[i])))
            continue;
        free(verdicts->reasons[i]);
        verdicts->reasons[i] = xstrdup(REASON_NOT_ON_NODE);
    }
    return 0;
}

int reach_keep_events(struct db *db, const struct peer *caller, const Broker__EventList *list,
                      Broker__EventList *kept, struct error *err)
{
    AUTO_JSON json_t *sandboxes = json_object();
    for (size_t i = 0; i < list->n_events; i++)
        gather(sandboxes, caller, list->events[i]->sandbox_id);
    if (judge(db, caller, sandboxes, true, err) < 0)
        return error_failure(err->code);
    *kept = *list;
    kept->n_events = 0;
    kept->events = xcalloc(list->n_events + 1, sizeof(Broker__Event *));
    for (size_t i = 0; i < list->n_events; i++)
        if (may_speak(sandboxes, caller, list->events[i]->sandbox_id))
            kept->events[kept->n_events++] = list->events[i];
    return 0;
}

int reach_keep_reports(struct db *db, const struct peer *caller, const Broker__UseReportList *list,
                       Broker__UseReportList *kept, struct error *err)
{
    AUTO_JSON json_t *sandboxes = json_object();
    for (size_t i = 0; i < list->n_reports; i++)
        gather(sandboxes, caller, sandbox_of(list->reports[i]->use));
    if (judge(db, caller, sandboxes, true, err) < 0)
        return error_failure(err->code);
    *kept = *list;
    kept->n_reports = 0;
    kept->reports = xcalloc(list->n_reports + 1, sizeof(Broker__UseReport *));
    for (size_t i = 0; i < list->n_reports; i++)
        if (may_speak(sandboxes, caller, sandbox_of(list->reports[i]->use)))
            kept->reports[kept->n_reports++] = list->reports[i];
    return 0;
}
