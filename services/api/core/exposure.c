#include "core/exposure.h"

#include "base/text.h"
#include "queue/queue.h"

#include <string.h>

/* Closed ports are not limited, so the list shows the open ones and the latest of those. */
#define LIST_MAX 1000

/* Nothing has to be set up on a node, so a change is applied when it commits. */
#define EXPOSURE_JSON                                                                        \
    "json_build_object('port', e.port, 'protocol', e.protocol, 'visibility', e.visibility, " \
    "  'desired_state', CASE WHEN e.is_open THEN 'open' ELSE 'closed' END, "                 \
    "  'apply_state', 'applied', 'last_error', NULL, 'last_bridge_status', NULL, "           \
    "  'last_applied_bridge_generation', NULL, 'last_observed_at', NULL, "                   \
    "  'created_at', rfc3339(e.created_at), 'updated_at', rfc3339(e.updated_at))"

int exposure_set(const char *org_id, const char *sandbox_id, const struct exposure_spec *spec,
                 const struct idempotency *idempotency, json_t **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    if (core_query("SELECT outcome, " EXPOSURE_JSON " AS exposure "
                   "FROM accept_exposure($1, $2, $3, $4, $5, $6, $7, $8) a, "
                   "LATERAL (SELECT (a.exposure).*) e",
                   DB_ARGS(org_id, idempotency->key, idempotency->request, sandbox_id,
                           DB_INT(spec->port), spec->protocol, spec->visibility,
                           DB_INT(EXPOSURES_OPEN_MAX)),
                   &rows, err) < 0 ||
        core_check_outcome(db_text(rows, 0, "outcome"), err) < 0)
        return error_failure(err->code);
    if (text_equal(db_text(rows, 0, "outcome"), "too_many"))
        return error_reason(err, ERR_LIMIT, REASON_QUOTA,
                            "the sandbox has %d open ports already: close one", EXPOSURES_OPEN_MAX);
    queue_publish(core.queue, sandbox_id);
    const char *text = db_text(rows, 0, "exposure");
    return json_parse(text, strlen(text), ret, err);
}

int exposure_list(const char *org_id, const char *sandbox_id, json_t **ret, struct error *err)
{
    return core_query_json("SELECT (SELECT coalesce(json_agg(" EXPOSURE_JSON
                           " ORDER BY port), '[]') "
                           "        FROM (SELECT * FROM port_exposures WHERE sandbox_id = s.id "
                           "              ORDER BY is_open DESC, updated_at DESC LIMIT $3) e) "
                           "FROM sandboxes s WHERE org_id = $1 AND id = $2 AND state <> 'deleted'",
                           DB_ARGS(org_id, sandbox_id, DB_INT(LIST_MAX)), "sandbox", ret, err);
}

int exposure_closed(struct error *err, int port)
{
    return error_reason(err, ERR_FORBIDDEN, REASON_PORT_CLOSED,
                        "port %d of the sandbox has been closed", port);
}
