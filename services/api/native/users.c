#include "native/routes/tenancy.h"
#include "native/tenancy_body.h"

int create_user(struct call *call, struct error *err)
{
    struct user_spec spec = {0};
    json_t *user = NULL;
    struct actor actor = call_actor(call);
    int r = body_user(call->body, true, &spec, err) ?: user_create(&actor, &spec, &user, err);
    return r < 0 ? r : call_reply(call, user);
}

int list_users(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    AUTO_JSON json_t *users = NULL;
    int r = page_open(&page, call, "users", uuid_is_valid, err)
                ?: user_list(call->org_id, id_or_null(call->project_id), page.range, &users, err);
    return r < 0 ? r : page_reply_with(&page, call, users, "id");
}

int get_user(struct call *call, struct error *err)
{
    json_t *user = NULL;
    int r = user_get(&call->principal, call->id, &user, err);
    return r < 0 ? r : call_reply(call, user);
}

int update_user(struct call *call, struct error *err)
{
    struct user_spec spec = {0};
    json_t *user = NULL;
    struct actor actor = call_actor(call);
    int r = body_user(call->body, false, &spec, err)
                ?: user_update(&actor, call->id, &spec, &user, err);
    return r < 0 ? r : call_reply(call, user);
}

int delete_user(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    return user_delete(&actor, call->id, err) ?: call_reply(call, NULL);
}
