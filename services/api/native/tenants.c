/* Organizations, projects and their quotas. */
#include "core/quota.h"
#include "core/tenant.h"
#include "native/routes/tenancy.h"
#include "native/tenancy_body.h"

int create_org(struct call *call, struct error *err)
{
    const char *name = NULL;
    json_t *org = NULL;
    struct actor actor = call_actor(call);
    int r = body_tenant_name(call->body, &name, err) ?: org_create(&actor, name, &org, err);
    return r < 0 ? r : call_reply(call, org);
}

int list_orgs(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    AUTO_JSON json_t *orgs = NULL;
    bool is_operator = call->principal.platform_role == PLATFORM_OPERATOR;
    int r = page_open(&page, call, "organizations", uuid_is_valid, err)
                ?: org_list(is_operator ? NULL : call->org_id, page.range, &orgs, err);
    return r < 0 ? r : page_reply_with(&page, call, orgs, "id");
}

int get_org(struct call *call, struct error *err)
{
    json_t *org = NULL;
    int r = org_get(call->org_id, &org, err);
    return r < 0 ? r : call_reply(call, org);
}

int update_org(struct call *call, struct error *err)
{
    const char *name = NULL;
    json_t *org = NULL;
    struct actor actor = call_actor(call);
    int r = body_tenant_name(call->body, &name, err) ?: org_rename(&actor, name, &org, err);
    return r < 0 ? r : call_reply(call, org);
}

int delete_org(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    return org_delete(&actor, err) ?: call_reply(call, NULL);
}

int create_project(struct call *call, struct error *err)
{
    const char *name = NULL;
    json_t *project = NULL;
    struct actor actor = call_actor(call);
    int r = body_tenant_name(call->body, &name, err) ?: project_create(&actor, name, &project, err);
    return r < 0 ? r : call_reply(call, project);
}

int list_projects(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    AUTO_JSON json_t *projects = NULL;
    int r = page_open(&page, call, "projects", uuid_is_valid, err)
                ?: project_list(call->org_id, call->principal.viewer, page.range, &projects, err);
    return r < 0 ? r : page_reply_with(&page, call, projects, "id");
}

int get_project(struct call *call, struct error *err)
{
    json_t *project = NULL;
    int r = project_get(call->org_id, call->project_id, &project, err);
    return r < 0 ? r : call_reply(call, project);
}

int update_project(struct call *call, struct error *err)
{
    const char *name = NULL;
    json_t *project = NULL;
    struct actor actor = call_actor(call);
    int r = body_tenant_name(call->body, &name, err)
                ?: project_rename(&actor, call->project_id, name, &project, err);
    return r < 0 ? r : call_reply(call, project);
}

int delete_project(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    return project_delete(&actor, call->project_id, err) ?: call_reply(call, NULL);
}

int set_project_member(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    bool is_member = text_equal(call->route->method, "PUT");
    return project_set_member(&actor, call->project_id, call->id, is_member, err)
               ?: call_reply(call, NULL);
}

static int reply_quota(struct call *call, const char *project_id, struct error *err)
{
    json_t *quota = NULL;
    int r = quota_get(call->org_id, id_or_null(project_id), &quota, err);
    return r < 0 ? r : call_reply(call, quota);
}

int get_own_quota(struct call *call, struct error *err)
{
    return reply_quota(call, call->principal.project_id, err);
}

int get_quota(struct call *call, struct error *err)
{
    return reply_quota(call, call->project_id, err);
}

int set_quota(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    const char *project_id = id_or_null(call->project_id);
    return body_quota(call->body, !project_id, err)
               ?: quota_set(&actor, project_id, call->body, err)
               ?: reply_quota(call, project_id, err);
}
