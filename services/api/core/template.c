#include "core/template.h"

#include "base/text.h"
#include "core/catalog.h"

#define THE_TEMPLATE "name = $2 AND org_id IS NOT DISTINCT FROM $1"

/* A transaction that has locked the template. */
struct change {
    struct db *transaction;
    char template_id[UUID_SIZE];
};

static void change_free(struct change *change)
{
    db_rollback(&change->transaction);
}

#define AUTO_CHANGE AUTO(change_free)

int template_owner(const struct principal *principal, bool shared, const char **ret_org_id,
                   struct error *err)
{
    if (shared && principal->platform_role != PLATFORM_OPERATOR)
        return error_set(err, ERR_FORBIDDEN,
                         "changing a shared template takes an operator's login");
    /* A template runs in every project of its organization. */
    if (principal->role != ROLE_ADMIN)
        return error_set(err, ERR_FORBIDDEN,
                         "changing a template takes an administrator, or an API key that is "
                         "confined to no project and belongs to no member");
    *ret_org_id = shared ? NULL : principal->org_id;
    return 0;
}

int template_show_limit(int r, struct error *err)
{
    const char *refusal = r == ERR_INVALID ? text_after(err->message, "PostgreSQL: ") : NULL;
    return refusal ? error_set(err, ERR_INVALID, "%s", refusal) : r;
}

static int query(struct change *change, const char *sql, struct db_args args, PGresult **ret,
                 struct error *err)
{
    return template_show_limit(core_query_in(change->transaction, sql, args, ret, err), err);
}

static int explain_missing(struct change *change, struct template_target target, struct error *err)
{
    int r = query(change, "SELECT FROM templates WHERE " THE_TEMPLATE, DB_ARGS(NULL, target.name),
                  NULL, err);
    if (r > 0)
        return error_set(err, ERR_FORBIDDEN,
                         "%s is shared, so only an operator changes it, with `shared`",
                         target.name);
    return r ?: error_set(err, ERR_NOT_FOUND, "no such template");
}

static int lock_template(struct change *change, struct template_target target, bool may_make,
                         struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int r =
        query(change,
              may_make ? "SELECT id, is_builtin FROM claim_template($1, $2)"
                       : "SELECT id, is_builtin FROM templates WHERE " THE_TEMPLATE " FOR UPDATE",
              DB_ARGS(target.org_id, target.name), &row, err);
    if (r <= 0)
        return r ?: explain_missing(change, target, err);
    if (db_bool(row, 0, "is_builtin"))
        return error_reason(err, ERR_CONFLICT, "template_builtin",
                            "%s comes from SPACE_IMAGE_DIR, and changes only with its image there",
                            target.name);
    text_copy(change->template_id, UUID_SIZE, db_text(row, 0, "id"));
    return 0;
}

static int begin(const struct actor *actor, struct template_target target, bool may_make,
                 struct change *change, struct error *err)
{
    return audit_begin(actor, &change->transaction, err)
               ?: lock_template(change, target, may_make, err);
}

static int commit(const struct actor *actor, struct template_target target, const char *action,
                  const char *tag, const char *digest, struct change *change, struct error *err)
{
    AUTO_JSON json_t *details =
        json_pack("{s:b, s:s*, s:s*}", "shared", !target.org_id, "tag", tag, "digest", digest);
    struct audit_event event = {.action = action, .target_id = target.name, .details = details};
    return audit_commit(&change->transaction, actor, &event, err);
}

int template_create(const struct actor *actor, struct template_target target,
                    const char *description, struct error *err)
{
    AUTO_CHANGE struct change change = {0};
    int r = audit_begin(actor, &change.transaction, err)
                ?: query(&change,
                         "INSERT INTO templates (org_id, name, description) VALUES ($1, $2, $3)",
                         DB_ARGS(target.org_id, target.name, description), NULL, err);
    if (r == ERR_CONFLICT)
        return error_set(err, r, "a template named %s exists", target.name);
    return r < 0 ? r : commit(actor, target, "template.create", NULL, NULL, &change, err);
}

int template_describe(const struct actor *actor, struct template_target target,
                      const char *description, struct error *err)
{
    AUTO_CHANGE struct change change = {0};
    int r =
        audit_begin(actor, &change.transaction, err)
            ?: query(
                   &change,
                   "UPDATE templates SET description = $3, updated_at = now() WHERE " THE_TEMPLATE,
                   DB_ARGS(target.org_id, target.name, description), NULL, err);
    if (r <= 0)
        return r ?: explain_missing(&change, target, err);
    return commit(actor, target, "template.update", NULL, NULL, &change, err);
}

/* For one release, or with NULL for the whole template. A policy lets go of a single one. */
static int check_unpooled(struct change *change, const char *release_id, struct error *err)
{
    int r = query(change,
                  "SELECT FROM warm_pools w JOIN template_releases r ON r.id = w.release_id "
                  "WHERE template_id = $1 AND coalesce(r.id = $2, true) AND enabled "
                  "  AND managed_by = 'manual' "
                  "UNION ALL SELECT FROM warm_pool_policies "
                  "WHERE template_id = $1 AND enabled AND $2 IS NULL",
                  DB_ARGS(change->template_id, release_id), NULL, err);
    if (r <= 0)
        return r;
    return error_reason(
        err, ERR_CONFLICT, "template_in_use",
        "a warm pool or a pool policy uses it; an operator must disable that first");
}

/* Returns 1 if this request has been carried out before. */
static int claim_key(const struct actor *actor, const struct idempotency *idempotency,
                     struct change *change, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int r = query(change, "SELECT outcome FROM claim_key($1, $2, $3, $4, $4)",
                  DB_ARGS(actor->org_id, idempotency->key, idempotency->request, UUID_ABOVE_ALL),
                  &row, err);
    if (r < 0)
        return r;
    const char *outcome = db_text(row, 0, "outcome");
    return core_check_outcome(outcome, err) ?: text_equal(outcome, "replayed");
}

int template_delete(const struct actor *actor, struct template_target target,
                    const struct idempotency *idempotency, struct error *err)
{
    AUTO_CHANGE struct change change = {0};
    int r = audit_begin(actor, &change.transaction, err);
    if (r == 0 && idempotency)
        r = claim_key(actor, idempotency, &change, err);
    if (r != 0)
        return MIN(r, 0);
    /* The defaults stay while a sandbox may follow their network policy. */
    if (lock_template(&change, target, false, err) < 0 || check_unpooled(&change, NULL, err) < 0 ||
        query(&change,
              "WITH gone AS (DELETE FROM templates WHERE id = $1 RETURNING org_id, name) "
              "DELETE FROM template_defaults d USING gone "
              "WHERE (d.org_id, d.name) = (gone.org_id, gone.name) AND d.name <> 'base' "
              "  AND NOT EXISTS (SELECT FROM templates WHERE name = d.name AND org_id IS NULL) "
              "  AND NOT EXISTS (SELECT FROM sandboxes WHERE org_id = d.org_id "
              "                  AND state <> 'deleted' AND template_name(template) = d.name) "
              "  AND NOT EXISTS (SELECT FROM snapshots WHERE org_id = d.org_id "
              "                  AND template_name(template) = d.name)",
              DB_ARGS(change.template_id), NULL, err) < 0)
        return error_failure(err->code);
    return commit(actor, target, "template.delete", NULL, NULL, &change, err);
}

int template_delete_release(const struct actor *actor, struct template_target target,
                            const char *digest, struct error *err)
{
    AUTO_CHANGE struct change change = {0};
    AUTO_ROWS PGresult *rows = NULL;
    int r = begin(actor, target, false, &change, err)
                ?: query(&change,
                         "SELECT id, digest FROM template_releases "
                         "WHERE template_id = $1 AND starts_with(digest, $2)",
                         DB_ARGS(change.template_id, digest), &rows, err);
    if (r <= 0)
        return r ?: error_set(err, ERR_NOT_FOUND, "no such release");
    if (r > 1)
        return error_set(err, ERR_CONFLICT, "several releases begin with %s", digest);
    const char *id = db_text(rows, 0, "id");
    if (check_unpooled(&change, id, err) < 0 ||
        query(&change, "DELETE FROM template_releases WHERE id = $1", DB_ARGS(id), NULL, err) < 0)
        return error_failure(err->code);
    return commit(actor, target, "template.delete_release", NULL, db_text(rows, 0, "digest"),
                  &change, err);
}

/* The source's lock keeps its contents until the new release does. */
static int put_tag(const struct actor *actor, struct template_target target, const char *tag,
                   const char *source_id, json_t **ret, struct error *err)
{
    AUTO_CHANGE struct change change = {0};
    AUTO_ROWS PGresult *row = NULL;
    int r =
        begin(actor, target, true, &change, err)
            ?: query(&change,
                     "SELECT made.id, made.digest, move_tag(made, $3) "
                     "FROM (SELECT * FROM template_releases WHERE id = $2 FOR KEY SHARE) source, "
                     "  templates t, add_release(t, source.digest, source.size_bytes) made "
                     "WHERE t.id = $1",
                     DB_ARGS(change.template_id, source_id, tag), &row, err);
    if (r <= 0)
        return r ?: error_set(err, ERR_NOT_FOUND, "no such release");
    return commit(actor, target, "template.tag", tag, db_text(row, 0, "digest"), &change, err)
               ?: catalog_release(actor->org_id, db_text(row, 0, "id"), ret, err);
}

int template_tag(const struct actor *actor, struct template_target target, const char *tag,
                 const char *source, json_t **ret, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int r = core_query("SELECT id FROM find_release($1, $2)", DB_ARGS(actor->org_id, source), &row,
                       err);
    if (r <= 0)
        return r ?: error_set(err, ERR_NOT_FOUND, "%s names no release, or more than one", source);
    return put_tag(actor, target, tag, db_text(row, 0, "id"), ret, err);
}

int template_tag_release(const struct actor *actor, const char *release_id, const char *tag,
                         json_t **ret, struct error *err)
{
    AUTO_JSON json_t *release = NULL;
    if (catalog_release(actor->org_id, release_id, &release, err) < 0)
        return error_failure(err->code);
    struct template_target target = {.name = json_get_text(release, "template_name")};
    bool shared = json_is_true(json_object_get(release, "shared"));
    return template_owner(actor->principal, shared, &target.org_id, err)
               ?: put_tag(actor, target, tag, release_id, ret, err);
}

int template_untag(const struct actor *actor, struct template_target target, const char *tag,
                   struct error *err)
{
    AUTO_CHANGE struct change change = {0};
    AUTO_ROWS PGresult *row = NULL;
    int r = begin(actor, target, false, &change, err)
                ?: query(&change,
                         "DELETE FROM template_tags WHERE template_id = $1 AND tag = $2 "
                         "RETURNING digest",
                         DB_ARGS(change.template_id, tag), &row, err);
    if (r <= 0)
        return r ?: error_set(err, ERR_NOT_FOUND, "no such tag");
    return commit(actor, target, "template.untag", tag, db_text(row, 0, "digest"), &change, err);
}

static int commit_tags(const struct actor *actor, struct template_target target, const char *action,
                       const json_t *tags, const char *digest, struct change *change,
                       struct error *err)
{
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < json_array_size(tags); i++)
        buf_printf(&list, "%s%s", i > 0 ? "," : "", json_string_value(json_array_get(tags, i)));
    return commit(actor, target, action, buf_text(&list), digest, change, err);
}

#define THE_TAGS "template_id = $1 AND tag IN (SELECT jsonb_array_elements_text($2))"

int template_tag_build(const struct actor *actor, struct template_target target, const json_t *tags,
                       const char *source, char ret_build_id[UUID_SIZE], struct error *err)
{
    AUTO_CHANGE struct change change = {0};
    AUTO_ROWS PGresult *row = NULL;
    AUTO_FREE char *list = json_format(tags);
    int r =
        begin(actor, target, false, &change, err)
            ?: query(&change,
                     "SELECT r.id, r.digest, coalesce((SELECT build_id::text FROM tagged_builds "
                     "    WHERE template_id = $1 AND tag = $3), $3) AS build_id "
                     "FROM find_release($2, $4 || ':' || $3) r WHERE r.template_id = $1",
                     DB_ARGS(change.template_id, actor->org_id, source, target.name), &row, err);
    if (r <= 0)
        return r
                   ?: error_set(err, ERR_NOT_FOUND, "%s has no such tag, or ready build",
                                target.name);
    text_copy(ret_build_id, UUID_SIZE, db_text(row, 0, "build_id"));
    if (query(&change,
              "SELECT move_tag(r, tag) FROM template_releases r, jsonb_array_elements_text($2) tag "
              "WHERE r.id = $1",
              DB_ARGS(db_text(row, 0, "id"), list), NULL, err) < 0 ||
        query(&change,
              "UPDATE template_tags SET build_id = $3, assigned_at = now() WHERE " THE_TAGS,
              DB_ARGS(change.template_id, list, ret_build_id), NULL, err) < 0)
        return error_failure(err->code);
    return commit_tags(actor, target, "template.tag", tags, db_text(row, 0, "digest"), &change,
                       err);
}

int template_untag_all(const struct actor *actor, struct template_target target, const json_t *tags,
                       struct error *err)
{
    AUTO_CHANGE struct change change = {0};
    AUTO_FREE char *list = json_format(tags);
    if (begin(actor, target, false, &change, err) < 0 ||
        query(&change, "DELETE FROM template_tags WHERE " THE_TAGS,
              DB_ARGS(change.template_id, list), NULL, err) < 0)
        return error_failure(err->code);
    return commit_tags(actor, target, "template.untag", tags, NULL, &change, err);
}
