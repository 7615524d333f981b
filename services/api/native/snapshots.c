#include "core/snapshot.h"
#include "native/handlers.h"

static json_t *render_snapshot(struct snapshot snapshot)
{
    json_t *rendered = json_pack(
        "{s:o, s:o, s:s, s:s, s:s, s:s?, s:s?, s:o, s:s?, s:s?, s:o, s:s}", "id",
        id_json(SNAPSHOT_PREFIX, snapshot.id), "sandbox_id",
        id_json(SANDBOX_PREFIX, snapshot.sandbox_id), "kind", snapshot.kind, "snapshot_type",
        snapshot.capture.type ?: "full", "state", snapshot.state, "label", snapshot.label,
        "retention_tier", snapshot.retention_tier, "resources", render_size(snapshot.size),
        "template", snapshot.template, "template_digest", snapshot.template_digest,
        "failure_reason", json_text(snapshot.failure), "created_at", snapshot.created_at);
    json_object_set_new(rendered, "project_id", json_string(snapshot.project_id));
    json_object_update_new(rendered, render_storage(snapshot.capture));
    return rendered;
}

/* Under a sandbox's path, that sandbox must exist. Returns the number of rows. */
static int find(const struct call *call, struct snapshot_filter filter, struct range range,
                PGresult **ret, struct error *err)
{
    if (*call->sandbox_id) {
        AUTO_ROWS PGresult *sandbox = NULL;
        int r = sandbox_get(call->org_id, call->sandbox_id, &sandbox, err);
        if (r < 0)
            return r;
        filter.sandbox_id = call->sandbox_id;
    } else if (!filter.id) {
        filter.project_id = call->principal.project_id;
    }
    filter.viewer = call->principal.viewer;
    return snapshot_list(call->org_id, &filter, range, ret, err);
}

static int parse_filter(const struct url *url, struct snapshot_filter *ret, struct error *err)
{
    const char *kind = url_param(url, "kind"), *sandbox = url_param(url, "sandbox_id");
    *ret = (struct snapshot_filter){.label = url_param(url, "label"), .kind = kind};
    if (kind && !text_equal(kind, "manual") && !text_equal(kind, "periodic") &&
        !text_equal(kind, "checkpoint"))
        return error_set(err, ERR_INVALID, "`kind` must be manual, periodic or checkpoint");
    if (sandbox && !(ret->sandbox_id = id_bare(SANDBOX_PREFIX, sandbox)))
        return error_set(err, ERR_INVALID, "`sandbox_id` is malformed");
    return 0;
}

int list_snapshots(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    struct snapshot_filter filter;
    AUTO_ROWS PGresult *rows = NULL;
    if (page_open(&page, call, "snapshots", uuid_is_valid, err) < 0 ||
        parse_filter(http_url(call->exchange), &filter, err) < 0 ||
        find(call, filter, page.range, &rows, err) < 0)
        return error_failure(err->code);
    for (int i = 0; i < PQntuples(rows) && !page.more; i++) {
        struct snapshot snapshot = snapshot_at(rows, i);
        page_add(&page, snapshot.id, render_snapshot(snapshot));
    }
    return page_reply(&page, call);
}

int get_snapshot(struct call *call, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = find(call, (struct snapshot_filter){.id = call->id}, (struct range){0}, &rows, err);
    if (r <= 0)
        return r < 0 ? r : error_set(err, ERR_NOT_FOUND, "no such snapshot");
    return call_reply(call, render_snapshot(snapshot_at(rows, 0)));
}

int delete_snapshot(struct call *call, struct error *err)
{
    int r = snapshot_delete(call->org_id, call->id, err);
    return r < 0 ? r : call_reply(call, NULL);
}
