#include "e2b/environment.h"

/* The ids are not stored with the sandbox, so a fork has its own. */
json_t *e2b_environment(const struct e2b_call *call)
{
    const PGresult *row = call->target.row;
    json_t *env = json_pack("{s:s, s:o, s:s}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID",
                            e2b_id_json(call->sandbox_id), "E2B_TEMPLATE_ID",
                            db_text(row, 0, "template_name") ?: "");
    AUTO_JSON json_t *stored = json_loads(db_text(row, 0, "env"), 0, NULL);
    json_object_update(env, stored);
    return env;
}
