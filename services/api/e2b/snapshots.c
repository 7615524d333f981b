#include "e2b/snapshots.h"

#include "base/text.h"
#include "core/snapshot.h"
#include "dialect/shape.h"
#include "e2b/operation.h"
#include "e2b/routes/sandboxes.h"
#include "e2b/sandbox_body.h"
#include "e2b/sandbox_view.h"

#include <string.h>

static json_t *render(const char *uuid, const char *alias)
{
    char id[E2B_ID_SIZE];
    e2b_id_format(uuid, id);
    return json_pack("{s:o, s:[s*]}", "snapshotID",
                     alias ? json_string(alias) : json_sprintf("%s:default", id), "names", alias);
}

static int add_name(const struct e2b_call *call, const char *given, json_t *args, struct error *err)
{
    struct e2b_snapshot_name name;
    if (!e2b_snapshot_name_parse(given, &name) || *name.id)
        return error_set(err, ERR_INVALID,
                         "`name` must be name or name:tag, each 1 to 128 of A-Z a-z 0-9 . _ -; it "
                         "cannot be an id, or start with - or snap_");
    AUTO_FREE char *label = xstrndup(name.alias, strcspn(name.alias, ":"));
    json_object_update_new(args, json_pack("{s:s, s:s}", "label", label, "alias", name.alias));
    return snapshot_check_name(call->org_id, label, err);
}

int e2b_create_snapshot(struct e2b_call *call, struct error *err)
{
    json_t *name = NULL, *memory = NULL;
    AUTO_JSON json_t *args = json_object();
    AUTO_ROWS PGresult *rows = NULL;
    if (shape_unpack(
            call->body,
            MEMBERS({"name", JSON_STRING, false, &name}, {"memory", JSON_TRUE, false, &memory}),
            err) < 0 ||
        e2b_sandbox_get(call, call->sandbox_id, &rows, err) < 0 ||
        (json_string_length(name) > 0 && add_name(call, json_string_value(name), args, err) < 0))
        return error_failure(err->code);
    if (json_is_false(memory)) {
        if (text_after(sandbox_at(rows, 0).state, "suspend"))
            return error_set(
                err, ERR_CONFLICT,
                "part of a paused sandbox's files is in its memory: resume it, or take "
                "a snapshot with `memory`");
        json_object_set_new(args, "disk_only", json_true());
    }
    AUTO_ACCEPTED struct accepted accepted = {0};
    int r = e2b_act(call, "snapshot", args, &accepted, err);
    if (r < 0)
        return r;
    return e2b_reply(
        call, render(json_get_text(accepted.args, "snapshot_id"), json_get_text(args, "alias")));
}

static struct snapshot_filter filter_for(const struct e2b_call *call)
{
    return (struct snapshot_filter){.project_id = call->principal.project_id,
                                    .viewer = call->principal.viewer,
                                    .kind = "manual",
                                    .only_ready = true};
}

int e2b_list_snapshots(struct e2b_call *call, struct error *err)
{
    AUTO_E2B_PAGE struct e2b_page page = {0};
    if (e2b_page_open(&page, call, "snapshots", uuid_is_valid, err) < 0)
        return ERR_INVALID;
    const char *sandbox = id_or_null(url_param(&call->query, "sandboxID"));
    const char *given = id_or_null(url_param(&call->query, "name"));
    char sandbox_id[UUID_SIZE] = "";
    struct e2b_snapshot_name name = {0};
    if ((sandbox && !e2b_id_parse(sandbox, sandbox_id)) ||
        (given && !e2b_snapshot_name_parse(given, &name)))
        return e2b_page_reply(&page, call);
    if (!name.has_tag)
        *strchrnul(name.alias, ':') = '\0';

    struct snapshot_filter filter = filter_for(call);
    filter.sandbox_id = id_or_null(sandbox_id);
    filter.id = id_or_null(name.id);
    filter.alias = id_or_null(name.alias);
    AUTO_ROWS PGresult *rows = NULL;
    int count = snapshot_list(call->org_id, &filter, page.range, &rows, err);
    for (int i = 0; i < count; i++) {
        struct snapshot snapshot = snapshot_at(rows, i);
        e2b_page_add(&page, snapshot.id, render(snapshot.id, snapshot.alias));
    }
    return count < 0 ? count : e2b_page_reply(&page, call);
}

int e2b_snapshot_find(struct e2b_call *call, const char *id_or_name, char ret_id[UUID_SIZE],
                      struct error *err)
{
    struct e2b_snapshot_name name;
    if (!e2b_snapshot_name_parse(id_or_name, &name))
        return error_set(err, ERR_NOT_FOUND, "no such snapshot");
    if (!*name.id)
        return snapshot_find(&call->principal, name.alias, ret_id, err);
    struct snapshot_filter filter = filter_for(call);
    filter.id = name.id;
    int r = snapshot_list(call->org_id, &filter, (struct range){0}, NULL, err);
    if (r <= 0)
        return r < 0 ? r : error_set(err, ERR_NOT_FOUND, "no such snapshot");
    text_copy(ret_id, UUID_SIZE, name.id);
    return 0;
}

/* A name that is deleted must not fall back to a snapshot that had it before. */
int e2b_snapshot_delete(struct e2b_call *call, const char *id_or_name, struct error *err)
{
    char id[UUID_SIZE];
    struct e2b_snapshot_name name;
    int r = e2b_snapshot_find(call, id_or_name, id, err);
    if (r < 0)
        return r;
    return e2b_snapshot_name_parse(id_or_name, &name) && *name.alias
               ? snapshot_delete_with_earlier(call->org_id, id, err)
               : snapshot_delete(call->org_id, id, err);
}
