#include "native/routes/builds.h"

#include "base/text.h"
#include "native/build_body.h"
#include "native/feed.h"
#include "native/routes/templates.h"
#include "policy/platform.h"

/* Even to look: a log shows whatever the steps have printed. */
static int check_role(const struct call *call, struct error *err)
{
    const char *owner;
    return template_owner(&call->principal, false, &owner, err);
}

/* To others, a build looks missing. */
static int check_sight(const struct call *call, struct error *err)
{
    return check_role(call, err) < 0 ? error_set(err, ERR_NOT_FOUND, "no such build") : 0;
}

/* Without the passwords, of which even a digest is not to be stored. */
static struct idempotency digest_build(const struct call *call, const struct build_spec *spec)
{
    json_t *body = json_copy(call->body);
    json_object_del(body, "registry_logins");
    return call_idempotency(call, json_pack("[s, b, o]", call->id, spec->is_shared, body));
}

int create_build(struct call *call, struct error *err)
{
    struct template_target target;
    if (call_template_target(call, &target, err) < 0)
        return error_failure(err->code);
    AUTO(build_spec_free) struct build_spec spec = {.is_shared = !target.org_id};
    if (build_body_parse(call->body, &spec, err) < 0 ||
        platform_choose_profiles(core.platform,
                                 http_header(call->exchange, "x-space-egress-profiles"),
                                 &spec.egress_profiles, err) < 0)
        return error_failure(err->code);

    bool has_key = id_or_null(http_header(call->exchange, "idempotency-key"));
    struct idempotency idempotency = has_key ? digest_build(call, &spec) : (struct idempotency){0};
    struct actor actor = call_actor(call);
    char id[UUID_SIZE];
    return build_create(&actor, call->id, &spec, has_key ? &idempotency : NULL, id, err)
               ?: call_reply(call,
                             json_pack("{s:s, s:s}", "job_id", id, "template_name", call->id));
}

int list_builds(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    AUTO_JSON json_t *items = NULL;
    if (page_open(&page, call, "builds", uuid_is_valid, err) < 0 || check_role(call, err) < 0 ||
        build_list(call->org_id, id_or_null(call->id), page.range, &items, err) < 0)
        return error_failure(err->code);
    return page_reply_with(&page, call, items, "job_id");
}

static int find_build(const struct call *call, json_t **ret, struct error *err)
{
    return check_sight(call, err) ?: build_get(call->org_id, call->id, call->part, ret, err);
}

int get_build(struct call *call, struct error *err)
{
    json_t *build = NULL;
    return find_build(call, &build, err) ?: call_reply(call, build);
}

static json_t *render_line(const PGresult *rows, int row, char type[EVENT_TYPE_SIZE])
{
    text_copy(type, EVENT_TYPE_SIZE, "log");
    return json_loads(db_text(rows, row, "event"), 0, NULL);
}

int get_build_logs(struct call *call, struct error *err)
{
    static const struct feed_form form = {"build logs", build_open_log, render_line};
    AUTO_JSON json_t *build = NULL;
    return find_build(call, &build, err)
               ?: feed_reply(call, &form, call->part, call_wants_stream(call), err);
}

int cancel_build(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    return check_sight(call, err)
               ?: build_cancel(&actor, call->id, call->part, err) ?: get_build(call, err);
}

int delete_build_cache(struct call *call, struct error *err)
{
    struct actor actor = call_actor(call);
    json_t *outcome = NULL;
    return check_role(call, err)
               ?: build_drop_cache(&actor, &outcome, err) ?: call_reply(call, outcome);
}
