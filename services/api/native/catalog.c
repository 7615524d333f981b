/* Templates. */
#include "core/catalog.h"

#include "native/body.h"
#include "native/handlers.h"
#include "settings/settings.h"

static void add_bases(json_t *variant, const json_t *bases)
{
    json_t *snapshots = json_array();
    json_int_t size_bytes = 0;
    for (size_t i = 0; i < json_array_size(bases); i++) {
        const json_t *base = json_array_get(bases, i);
        size_bytes += json_integer_value(json_object_get(base, "size_bytes"));
        json_array_append_new(snapshots,
                              json_pack("{s:O, s:O, s:O}", "vcpu", json_object_get(base, "vcpus"),
                                        "memory_mib", json_object_get(base, "memory_mib"),
                                        "snapshot_hash", json_object_get(base, "id")));
    }
    json_object_update_new(
        variant, json_pack("{s:b, s:I, s:o}", "has_base_snapshot", json_array_size(bases) > 0,
                           "base_snapshot_size_bytes", size_bytes, "snapshots", snapshots));
}

/* What its sandboxes get unless they ask, or a pool has another size. */
static json_t *render_default_size(const json_t *release)
{
    const json_t *config = json_object_get(release, "config");
    return render_size((struct sandbox_size){
        json_integer_value(json_object_get(config, "vcpus")) ?: settings.default_vcpus,
        json_integer_value(json_object_get(config, "memory_mib")) ?: settings.default_memory_mib,
        MAX(json_integer_value(json_object_get(release, "disk_mib")),
            (json_int_t)settings.default_disk_mib)});
}

static json_t *render_variant(const json_t *template, const json_t *release, const char *tag)
{
    const char *name = json_get_text(template, "name"), *digest = json_get_text(release, "digest");
    json_t *variant = json_pack(
        "{s:o, s:s?, s:s, s:O, s:s, s:O, s:O, s:o}", "reference",
        tag ? json_sprintf("%s:%s", name, tag) : json_sprintf("%s@sha256:%s", name, digest), "tag",
        tag, "content_hash", digest, "runtime", json_object_get(template, "runtime"), "arch",
        "x86_64", "built_at", json_object_get(release, "created_at"), "artifact_size_bytes",
        json_object_get(release, "size_bytes"), "resources", render_default_size(release));
    static const char *const copied[] = {"shared", "durable", "config"};
    for (size_t i = 0; i < ARRAY_LEN(copied); i++)
        json_object_set(variant, copied[i], json_object_get(release, copied[i]));
    add_bases(variant, json_object_get(release, "bases"));
    return variant;
}

/* A release is listed once for each tag, or by its digest if it has none. */
static json_t *render_template(const json_t *template)
{
    json_t *variants = json_array();
    const json_t *releases = json_object_get(template, "releases");
    for (size_t i = 0; i < json_array_size(releases); i++) {
        const json_t *release = json_array_get(releases, i);
        const json_t *tags = json_object_get(release, "tags");
        for (size_t t = 0; t == 0 || t < json_array_size(tags); t++)
            json_array_append_new(
                variants,
                render_variant(template, release, json_string_value(json_array_get(tags, t))));
    }
    return json_pack("{s:O, s:O, s:O, s:O, s:o}", "name", json_object_get(template, "name"),
                     "description", json_object_get(template, "description"), "created_at",
                     json_object_get(template, "created_at"), "updated_at",
                     json_object_get(template, "updated_at"), "variants", variants);
}

int list_templates(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    AUTO_JSON json_t *templates = NULL;
    if (page_open(&page, call, "templates", template_name_is_valid, err) < 0 ||
        catalog_templates(call->org_id, NULL, page.range, &templates, err) < 0)
        return error_failure(err->code);
    for (size_t i = 0; i < json_array_size(templates) && !page.more; i++) {
        const json_t *template = json_array_get(templates, i);
        page_add(&page, json_get_text(template, "name"), render_template(template));
    }
    return page_reply(&page, call);
}

int get_template(struct call *call, struct error *err)
{
    AUTO_JSON json_t *templates = NULL;
    int r = catalog_templates(call->org_id, call->id, (struct range){0}, &templates, err);
    if (r < 0)
        return r;
    if (json_array_size(templates) == 0)
        return error_set(err, ERR_NOT_FOUND, "no such template");
    return call_reply(call, render_template(json_array_get(templates, 0)));
}
