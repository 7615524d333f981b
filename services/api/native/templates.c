/* Managing templates, releases and warm pools. */
#include "native/routes/templates.h"

#include "core/catalog.h"
#include "core/network.h"
#include "core/template.h"
#include "native/template_body.h"

int call_template_target(const struct call *call, struct template_target *ret, struct error *err)
{
    const char *shared = url_param(http_url(call->exchange), "shared") ?: "false";
    if (!text_equal(shared, "true") && !text_equal(shared, "false"))
        return error_reason(err, ERR_INVALID, REASON_FIELD("shared"), "`shared` is true or false");
    ret->name = call->id;
    return template_owner(&call->principal, text_equal(shared, "true"), &ret->org_id, err);
}

int create_template(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    struct template_target target = {0};
    const char *description = NULL;
    AUTO_JSON json_t *defaults = NULL;
    AUTO(rollout_free) struct rollout rollout = {0};
    json_t *made = NULL;
    if (call_template_target(call, &target, err) < 0 ||
        body_new_template(call->body, &target.name, &defaults, err) < 0 ||
        body_description(call->body, &description, err) < 0 ||
        network_check_credentials((struct secret_holder){.org_id = call->org_id},
                                  json_object_get(defaults, "network_policy"), err) < 0 ||
        template_create(&actor, target, description, err) < 0 ||
        (json_object_size(defaults) > 0 &&
         template_set_defaults(call->org_id, target.name, defaults, &rollout, err) < 0) ||
        template_get_defaults(call->org_id, target.name, &made, err) < 0)
        return error_failure(err->code);
    return call_reply(call, made);
}

int list_template_defaults(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    AUTO_JSON json_t *templates = NULL;
    if (page_open(&page, call, "template defaults", template_name_is_valid, err) < 0 ||
        template_list_defaults(call->org_id, page.range, &templates, err) < 0)
        return error_failure(err->code);
    return page_reply_with(&page, call, templates, "name");
}

int delete_template(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    struct template_target target = {0};
    if (call_template_target(call, &target, err) < 0)
        return error_failure(err->code);
    struct idempotency idempotency =
        call_idempotency(call, json_pack("[s, b]", target.name, !target.org_id));
    return template_delete(&actor, target, &idempotency, err) ?: call_reply(call, NULL);
}

int delete_release(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    struct template_target target = {0};
    return call_template_target(call, &target, err)
               ?: template_delete_release(&actor, target, call->part, err) ?: call_reply(call, NULL);
}

int put_template_tag(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    struct template_target target = {0};
    const char *source = NULL;
    json_t *release = NULL;
    int r = call_template_target(call, &target, err)
                ?: body_tag_source(call->body, &source, err)
                ?: template_tag(&actor, target, call->part, source, &release, err);
    return r < 0 ? r : call_reply(call, release);
}

int delete_template_tag(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    struct template_target target = {0};
    return call_template_target(call, &target, err)
               ?: template_untag(&actor, target, call->part, err) ?: call_reply(call, NULL);
}

int list_releases(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    AUTO_JSON json_t *releases = NULL;
    const char *name = url_param(http_url(call->exchange), "template_name");
    int r = page_open(&page, call, "releases", uuid_is_valid, err)
                ?: catalog_releases(call->org_id, name, page.range, &releases, err);
    return r < 0 ? r : page_reply_with(&page, call, releases, "id");
}

int tag_release(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    const char *tag = NULL;
    json_t *release = NULL;
    int r = body_tag(call->body, &tag, err)
                ?: template_tag_release(&actor, call->id, tag, &release, err);
    return r < 0 ? r : call_reply(call, release);
}

int list_pools(struct call *call, struct error *err)
{
    json_t *pools = NULL;
    int r = pool_list(&pools, err);
    return r < 0 ? r : call_reply(call, pools);
}

int put_pool(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    struct pool_spec spec;
    json_t *pool = NULL;
    int r = body_pool(call->body, &spec, err) ?: pool_put(&actor, &spec, &pool, err);
    return r < 0 ? r : call_reply(call, pool);
}

int disable_pool(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    return pool_disable(&actor, call->id, err) ?: call_reply(call, NULL);
}

int list_pool_policies(struct call *call, struct error *err)
{
    json_t *policies = NULL;
    int r = pool_policy_list(&policies, err);
    return r < 0 ? r : call_reply(call, policies);
}

int put_pool_policy(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    struct pool_spec spec;
    json_t *policy = NULL;
    int r =
        body_pool_policy(call->body, &spec, err) ?: pool_policy_put(&actor, &spec, &policy, err);
    return r < 0 ? r : call_reply(call, policy);
}
