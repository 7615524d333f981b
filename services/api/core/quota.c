#include "core/quota.h"

#include "base/text.h"
#include "settings/settings.h"

static json_t *unless_zero(int64_t limit)
{
    return limit ? json_integer(limit) : json_null();
}

const char *quota_defaults(void)
{
    static char text[256];
    if (!*text) {
        AUTO_JSON json_t *defaults =
            json_pack("{s:I, s:o, s:o, s:o, s:I, s:I}", "sandboxes",
                      (json_int_t)settings.sandbox_quota, "vcpus", unless_zero(settings.vcpu_quota),
                      "memory_mib", unless_zero(settings.memory_quota_mib), "storage_mib",
                      unless_zero(settings.storage_quota_mib), "snapshots",
                      (json_int_t)settings.snapshot_quota, "requests_per_second",
                      (json_int_t)settings.api_requests_per_second);
        AUTO_FREE char *formatted = json_format(defaults);
        text_copy(text, sizeof(text), formatted);
    }
    return text;
}

int quota_get(const char *org_id, const char *project_id, json_t **ret, struct error *err)
{
    if (project_id)
        return core_query_json(
            "SELECT json_build_object('quota', jsonb_populate_record(NULL::amounts, quota), "
            "                         'usage', usage_of(org_id, id)) "
            "FROM projects WHERE org_id = $1 AND id = $2",
            DB_ARGS(org_id, project_id), "project", ret, err);
    return core_query_json(
        "SELECT json_build_object('quota', $2::jsonb || quota, 'usage', usage_of(id, NULL)) "
        "FROM orgs WHERE id = $1",
        DB_ARGS(org_id, quota_defaults()), "organization", ret, err);
}

int quota_set(const struct actor *actor, const char *project_id, const json_t *changes,
              struct error *err)
{
    AUTO_FREE char *text = json_format(changes);
    struct audit_event event = {.action = "quota.update",
                                .target_id = project_id ?: actor->org_id,
                                .project_id = project_id,
                                .details = changes};
    if (project_id)
        return audit_change(actor, event,
                            "UPDATE projects SET quota = jsonb_strip_nulls(quota || $3) "
                            "WHERE org_id = $1 AND id = $2 RETURNING quota",
                            DB_ARGS(actor->org_id, project_id, text), "project", NULL, err);
    return audit_change(
        actor, event,
        "UPDATE orgs SET quota = jsonb_strip_nulls(quota || $2) WHERE id = $1 RETURNING quota",
        DB_ARGS(actor->org_id, text), "organization", NULL, err);
}
