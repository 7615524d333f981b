/* The catalogue of templates, and their tags. */
#include "e2b/routes/templates.h"

#include "base/text.h"
#include "core/lineup.h"
#include "core/template.h"
#include "dialect/shape.h"
#include "e2b/builds.h"
#include "e2b/snapshots.h"
#include "e2b/template_ref.h"

#include <string.h>

/* An organization can have no more. */
#define TEMPLATES_MAX 1000

static json_t *render_common(const json_t *found)
{
    json_t *name = json_object_get(found, "name");
    return json_pack(
        "{s:O, s:[O], s:O, s:O, s:O, s:O, s:n, s:O, s:O, s:O, s:s, s:s*}", "templateID", name,
        "names", name, "public", json_object_get(found, "is_published"), "isDefault",
        json_object_get(found, "shared"), "createdAt", json_object_get(found, "created_at"),
        "updatedAt", json_object_get(found, "updated_at"), "createdBy", "lastSpawnedAt",
        json_object_get(found, "last_used_at"), "spawnCount",
        json_object_get(found, "sandbox_count"), "buildCount",
        json_object_get(found, "build_count"), "buildStatus",
        e2b_build_status(json_object_get(found, "shown_build")), "description",
        json_get_text(found, "description"));
}

static json_t *render_listed(const json_t *found)
{
    const json_t *build = json_object_get(found, "shown_build");
    json_t *rendered = render_common(found);
    json_object_update_new(rendered, e2b_render_size(build));
    json_object_update_new(
        rendered, json_pack("{s:s, s:[O]}", "buildID",
                            json_get_text(build, "id") ?: "00000000-0000-0000-0000-000000000000",
                            "aliases", json_object_get(found, "name")));
    return rendered;
}

static int list(struct e2b_call *call, bool shared, bool is_whole, struct error *err)
{
    if (id_or_null(url_param(&call->query, "teamID")))
        return error_set(err, ERR_INVALID,
                         "Spaceport does not support teams: an API key has one organization");
    AUTO_E2B_PAGE struct e2b_page page = {0};
    AUTO_JSON json_t *templates = NULL;
    if (e2b_page_open(&page, call, "templates", template_name_is_valid, err) < 0)
        return ERR_INVALID;
    if (is_whole)
        page.range.limit = TEMPLATES_MAX;
    if (lineup_list(call->org_id, shared, page.range, &templates, err) < 0)
        return error_failure(err->code);
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *found = json_array_get(templates, i);
        e2b_page_add(&page, json_get_text(found, "name"), render_listed(found));
    }
    return e2b_page_reply(&page, call);
}

int e2b_list_templates(struct e2b_call *call, struct error *err)
{
    return list(call, false, false, err);
}

int e2b_list_all_templates(struct e2b_call *call, struct error *err)
{
    return list(call, false, true, err);
}

int e2b_list_shared_templates(struct e2b_call *call, struct error *err)
{
    return list(call, true, true, err);
}

int e2b_get_template(struct e2b_call *call, struct error *err)
{
    AUTO_JSON json_t *found = NULL;
    if (lineup_get(call->org_id, call->segments[0], &found, err) < 0)
        return error_failure(err->code);
    json_t *rendered = render_common(found), *build = json_object_get(found, "default_build");
    if (json_is_object(build))
        json_object_set_new(rendered, "defaultBuild", e2b_render_build(build));
    return e2b_reply(call, rendered);
}

/* Splits NAME[:TAG]. The caller frees the name, and the tag, which may be NULL, with it. */
static int split_name(const char *given, char **ret_name, const char **ret_tag, struct error *err)
{
    if (e2b_template_reference(given, ret_name, err) < 0)
        return ERR_INVALID;
    if (strchr(*ret_name, '@'))
        return error_set(err, ERR_INVALID, "a template is NAME or NAME:TAG here, with no digest");
    char *rest = *ret_name;
    strsep(&rest, ":");
    *ret_tag = rest;
    return 0;
}

/* Programs build what does not exist, so one whose builds have all failed does not. */
int e2b_find_template(struct e2b_call *call, struct error *err)
{
    char snapshot_id[UUID_SIZE];
    int r = e2b_snapshot_find(call, call->segments[0], snapshot_id, err);
    if (r != ERR_NOT_FOUND)
        return r
                   ?: e2b_reply(call, json_pack("{s:o, s:b}", "templateID",
                                                e2b_id_json(snapshot_id), "public", false));
    AUTO_FREE char *name = NULL;
    const char *tag;
    AUTO_JSON json_t *found = NULL, *release = NULL;
    if (split_name(call->segments[0], &name, &tag, err) < 0 ||
        lineup_get(call->org_id, name, &found, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *reference = xasprintf("%s:%s", name, tag ?: "latest");
    const char *status = e2b_build_status(json_object_get(found, "shown_build"));
    if ((tag || !(text_equal(status, "ready") || text_equal(status, "building"))) &&
        lineup_release(call->org_id, reference, &release, err) < 0)
        return error_failure(err->code);
    return e2b_reply(call, json_pack("{s:s, s:O}", "templateID", name, "public",
                                     json_object_get(found, "is_published")));
}

int e2b_delete_template(struct e2b_call *call, struct error *err)
{
    int r = e2b_snapshot_delete(call, call->segments[0], err);
    if (r != ERR_NOT_FOUND)
        return r ?: e2b_reply(call, NULL);
    AUTO_FREE char *name = NULL;
    const char *tag;
    if (split_name(call->segments[0], &name, &tag, err) < 0)
        return error_set(err, ERR_NOT_FOUND, "no such template or snapshot");

    /* What is missing is so even for one who could not have deleted it. */
    AUTO_JSON json_t *tags = NULL;
    struct template_target target = {.name = name};
    struct actor actor = e2b_actor(call);
    return lineup_tags(call->org_id, name, &tags, err)
               ?: template_owner(&call->principal, false, &target.org_id, err)
               ?: (tag ? template_untag(&actor, target, tag, err)
                       : template_delete(&actor, target, NULL, err))
               ?: e2b_reply(call, NULL);
}

/* Shared templates have one set of names for everyone, so no tenant may add to them. */
static int set_published(struct e2b_call *call, const char *name, bool is_published,
                         struct error *err)
{
    struct actor actor = e2b_actor(call);
    struct template_target shared = {.name = name};
    if (template_owner(&call->principal, true, &shared.org_id, err) < 0)
        return error_set(err, ERR_FORBIDDEN,
                         "Spaceport does not support publishing by teams: only an operator's login "
                         "shares a template with other organizations, as by "
                         "`spaceport template tag --shared %s %s`",
                         name, name);
    if (!is_published)
        return template_delete(&actor, shared, NULL, err);
    AUTO_JSON json_t *tags = NULL;
    int r = lineup_tags(call->org_id, name, &tags, err);
    if (r == 0 && json_array_size(tags) == 0)
        return error_set(err, ERR_INVALID, "%s has no tag, so there is nothing to publish", name);
    for (size_t i = 0; r == 0 && i < json_array_size(tags); i++) {
        const char *tag = json_get_text(json_array_get(tags, i), "tag");
        AUTO_FREE char *source = xasprintf("%s:%s", name, tag);
        AUTO_JSON json_t *release = NULL;
        r = template_tag(&actor, shared, tag, source, &release, err);
    }
    return r;
}

int e2b_publish_template(struct e2b_call *call, struct error *err)
{
    json_t *wanted;
    AUTO_JSON json_t *found = NULL;
    if (shape_unpack(call->body, MEMBERS({"public", JSON_TRUE, true, &wanted}), err) < 0 ||
        lineup_get(call->org_id, call->segments[0], &found, err) < 0)
        return error_failure(err->code);
    const char *name = json_get_text(found, "name");
    if (json_is_true(json_object_get(found, "shared")))
        return error_set(err, ERR_FORBIDDEN, "%s is shared, and is not the organization's own",
                         name);
    if ((json_is_true(wanted) || json_is_true(json_object_get(found, "is_published"))) &&
        set_published(call, name, json_is_true(wanted), err) < 0)
        return error_failure(err->code);
    return e2b_reply(call, json_pack("{s:[s]}", "names", name));
}

int e2b_list_tags(struct e2b_call *call, struct error *err)
{
    AUTO_FREE char *name = NULL;
    const char *ignored;
    AUTO_JSON json_t *tags = NULL;
    if (split_name(call->segments[0], &name, &ignored, err) < 0 ||
        lineup_tags(call->org_id, name, &tags, err) < 0)
        return error_failure(err->code);
    json_t *rendered = json_array();
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const json_t *tag = json_array_get(tags, i);
        AUTO_JSON json_t *one = json_pack("[O]", json_object_get(tag, "tag"));
        AUTO_JSON json_t *names = e2b_tags_render(one);
        for (size_t j = 0; j < json_array_size(names); j++)
            json_array_append_new(rendered,
                                  json_pack("{s:O, s:O, s:O}", "tag", json_array_get(names, j),
                                            "buildID", json_object_get(tag, "build_id"),
                                            "createdAt", json_object_get(tag, "assigned_at")));
    }
    return e2b_reply(call, rendered);
}

struct tagging {
    char *name;
    const char *source; /* the tag that came with the name, or NULL */
    json_t *tags;
    struct template_target target;
};

static void tagging_free(struct tagging *tagging)
{
    free(tagging->name);
    json_decref(tagging->tags);
}

static int read_tagging(const struct e2b_call *call, const char *field, struct tagging *out,
                        struct error *err)
{
    json_t *name, *tags;
    if (template_owner(&call->principal, false, &out->target.org_id, err) < 0 ||
        shape_unpack(call->body,
                     MEMBERS({field, JSON_STRING, true, &name}, {"tags", JSON_ARRAY, true, &tags}),
                     err) < 0 ||
        split_name(json_string_value(name), &out->name, &out->source, err) < 0 ||
        e2b_tags(tags, &out->tags, err) < 0)
        return error_failure(err->code);
    out->target.name = out->name;
    return json_array_size(tags) > 0 ? 0 : error_set(err, ERR_INVALID, "`tags` is empty");
}

int e2b_assign_tags(struct e2b_call *call, struct error *err)
{
    AUTO(tagging_free) struct tagging tagging = {0};
    struct actor actor = e2b_actor(call);
    char build_id[UUID_SIZE];
    if (read_tagging(call, "target", &tagging, err) < 0 ||
        template_tag_build(&actor, tagging.target, tagging.tags, tagging.source ?: "latest",
                           build_id, err) < 0)
        return error_failure(err->code);
    return e2b_reply(call, json_pack("{s:s, s:O}", "buildID", build_id, "tags",
                                     json_object_get(call->body, "tags")));
}

int e2b_remove_tags(struct e2b_call *call, struct error *err)
{
    AUTO(tagging_free) struct tagging tagging = {0};
    struct actor actor = e2b_actor(call);
    if (read_tagging(call, "name", &tagging, err) < 0)
        return error_failure(err->code);
    if (tagging.source)
        return error_set(err, ERR_INVALID, "`name` has no tag: those to remove go in `tags`");
    return template_untag_all(&actor, tagging.target, tagging.tags, err) ?: e2b_reply(call, NULL);
}
