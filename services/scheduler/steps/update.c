/* The step that changes a sandbox's settings. They are written first and the node is told after,
 * for as long as it takes: a VM must not keep rights that the database has taken away. */
#include "base/text.h"
#include "scheduler.h"
#include "steps/steps.h"

static int write_settings(const struct operation *operation, PGresult **ret, struct error *err)
{
    static const char sql[] =
        "UPDATE sandboxes s SET metadata = coalesce(args->'metadata', metadata),"
        "  name = nullif(coalesce(args->>'name', name), ''),"
        "  lifecycle = coalesce(args->'lifecycle', lifecycle),"
        "  accessed_at = CASE WHEN args ? 'lifecycle' THEN now() ELSE accessed_at END,"
        "  command_at = CASE WHEN args ? 'lifecycle' THEN now() ELSE command_at END,"
        "  network_policy = CASE WHEN args ? 'network_policy'"
        "    THEN nullif(args->'network_policy', 'null') ELSE network_policy END,"
        "  requested_resources = requested_resources || coalesce(args->'resources', '{}'),"
        "  updated_at = CASE WHEN args = '{}' THEN s.updated_at ELSE now() END "
        "FROM operations o WHERE o.id = $1 AND s.id = o.sandbox_id "
        "RETURNING CASE WHEN args = '{}' OR args ? 'network_policy' THEN network_of(s) END"
        "  AS rules";
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_ROWS PGresult *row = NULL;
    if (operation_begin(operation, &transaction, err) < 0 ||
        db_query(transaction, sql, DB_ARGS(operation->id), &row, err) < 0 ||
        db_commit(&transaction, err) < 0)
        return error_failure(err->code);
    *ret = take(&row);
    return 0;
}

static int set_network(const struct operation *operation, const char *rules, struct error *err)
{
    Common__Network network = COMMON__NETWORK__INIT;
    network.rules = (char *)rules;
    Node__SetNetworkRequest request = NODE__SET_NETWORK_REQUEST__INIT;
    request.sandbox_id = (char *)operation->sandbox_id;
    request.generation = operation->generation;
    request.network = &network;
    int result = step_call(operation, "SetNetwork", &request, NULL, err);
    return result < 0 && text_equal(err->reason, "sandbox_not_running") ? 0 : result;
}

static int update(struct operation *operation, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int result = write_settings(operation, &row, err);
    if (result < 0 || !db_text(row, 0, "rules") || !state_is_live(operation->from_state))
        return result;

    result = set_network(operation, db_text(row, 0, "rules"), err);
    if (result == 0 || error_is_transient(result) || result == ERR_STALE)
        return result;
    struct error ignored;
    if (set_network(operation, "", &ignored) < 0)
        return error_set(err, ERR_UNAVAILABLE, "%s", err->message);
    return error_wrap(err, "the node refuses the new policy, so the sandbox's network is closed");
}

const struct step step_update = {.run = update, .patience = PATIENCE_WHILE_AWAY};
