#include "core/build.h"

#include "base/log.h"
#include "base/text.h"
#include "builds.pb-c.h"
#include "core/blob.h"
#include "core/network.h"
#include "core/quota.h"
#include "core/template.h"
#include "plan/plan.h"
#include "queue/queue.h"
#include "rpc/rpc.h"
#include "settings/settings.h"

#include <string.h>

#define BUILDS_OPEN_MAX 32
#define BROKER_TIMEOUT_MS 10000

#define BUILD_JSON                                                                          \
    "json_build_object('job_id', id, 'template_name', template_name, 'shared', is_shared, " \
    "  'state', state, 'tags', tags, 'step_count', step_count, 'step', step, "              \
    "  'content_hash', content_hash, 'release_id', release_id, 'error', error, "            \
    "  'error_reason', error_reason, 'created_at', rfc3339(created_at), "                   \
    "  'started_at', rfc3339(started_at), 'completed_at', rfc3339(completed_at))"

#define LINE_JSON                                                                             \
    "json_build_object('sequence', sequence, 'at', rfc3339(at), 'step', step, 'kind', kind, " \
    "  'text', text)"

void build_spec_free(struct build_spec *spec)
{
    json_decref(take(&spec->plan));
    json_decref(take(&spec->tags));
    json_decref(take(&spec->settings));
    json_decref(take(&spec->network_policy));
    json_decref(take(&spec->egress_profiles));
}

static int check_blobs(const char *org_id, const json_t *steps, struct error *err)
{
    AUTO_JSON json_t *checked = json_object();
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        const char *blob = json_get_text(json_object_get(step, "origin") ?: step, "blob");
        if (!blob || json_object_get(checked, blob))
            continue;
        int r = blob_use(org_id, blob, NULL, err);
        if (r == ERR_NOT_FOUND)
            return error_reason(err, ERR_INVALID, "blob_not_found",
                                "there is no blob %s: upload it first", blob);
        if (r < 0)
            return r;
        json_object_set_new(checked, blob, json_true());
    }
    return 0;
}

static int seal_logins(const char *id, const json_t *logins, Builds__BuildLogins **ret,
                       struct error *err)
{
    AUTO_FREE char *text = json_format(logins);
    Builds__BuildLogins request = BUILDS__BUILD_LOGINS__INIT;
    request.build_id = (char *)id;
    request.text = text;
    struct rpc_channel *broker =
        rpc_channel_open(settings.broker_address, &builds__logins__descriptor);
    int r = rpc_call(broker, "SealLogins", &request, ret, deadline_in(BROKER_TIMEOUT_MS), err);
    rpc_channel_close(broker);
    explicit_bzero(text, strlen(text));
    if (r == 0)
        return 0;
    log_warn("the broker is unavailable", LOG_ERROR(err));
    return error_set(err, ERR_UNAVAILABLE, "the broker is unavailable");
}

static json_t *options_of(const struct build_spec *spec)
{
    int64_t memory_mib = MIN(settings.build_memory_mib, settings.max_memory_mib);
    json_t *options =
        json_pack("{s:b, s:s*, s:O*, s:I, s:I, s:o*, s:I, s:o, s:o}", "force", spec->is_forced,
                  "description", spec->description, "settings", spec->settings, "vcpus",
                  (json_int_t)(spec->vcpus ?: settings.default_vcpus), "memory_mib",
                  (json_int_t)(spec->memory_mib ?: memory_mib), "disk_mib",
                  spec->disk_mib ? json_integer(spec->disk_mib) : NULL, "default_disk_mib",
                  (json_int_t)settings.default_disk_mib, "egress_profiles",
                  json_incref(spec->egress_profiles) ?: json_array(), "default_quota",
                  json_loads(quota_defaults(), 0, NULL));
    if (spec->min_free_mib > 0)
        json_object_set_new(options, "min_free_mib", json_integer(spec->min_free_mib));
    json_t *policy = json_incref(spec->network_policy);
    if (!policy) {
        AUTO_JSON json_t *open = json_pack("{s:{s:s}}", "egress", "default_action", "allow");
        struct error never;
        policy_normalize(open, &policy, &never);
    }
    json_object_set_new(options, "network_policy", policy);
    return options;
}

static int check_outcome(const char *outcome, struct error *err)
{
    if (text_equal(outcome, "backlog"))
        return error_set(err, ERR_LIMIT, "%d of the organization's builds are waiting or running",
                         BUILDS_OPEN_MAX);
    return core_check_outcome(outcome, err);
}

int build_create(const struct actor *actor, const char *template_name,
                 const struct build_spec *spec, const struct idempotency *idempotency,
                 char ret_id[UUID_SIZE], struct error *err)
{
    char id[UUID_SIZE];
    if (spec->reserved_id)
        text_copy(id, UUID_SIZE, spec->reserved_id);
    else
        uuid_generate(id);
    const char *user_id = id_or_null(actor->principal->user_id);
    /* A build is in no project, so it is given an id that none has. */
    struct secret_holder holder = {.org_id = actor->org_id, .project_id = id, .user_id = user_id};
    AUTO_JSON json_t *steps = plan_steps(spec->plan);
    AUTO_MESSAGE Builds__BuildLogins *sealed = NULL;
    if (check_blobs(actor->org_id, steps, err) < 0 ||
        network_check_credentials(holder, spec->network_policy, err) < 0 ||
        (json_array_size(spec->logins) > 0 && seal_logins(id, spec->logins, &sealed, err) < 0))
        return error_failure(err->code);

    AUTO_JSON json_t *columns =
        json_pack("{s:s, s:s*, s:s, s:b, s:O, s:o, s:s*, s:O, s:i}", "id", id, "user_id", user_id,
                  "template_name", template_name, "is_shared", spec->is_shared, "plan", spec->plan,
                  "options", options_of(spec), "sealed_logins", sealed ? sealed->text : NULL,
                  "tags", spec->tags, "step_count", (int)json_array_size(steps));
    AUTO_FREE char *wanted = json_format(columns);
    AUTO_JSON json_t *details = json_pack("{s:s, s:O, s:b}", "template", template_name, "tags",
                                          spec->tags, "shared", spec->is_shared);
    struct audit_event event = {.action = "build.create", .target_id = id, .details = details};
    int r = audit_accept(actor, &event, "SELECT * FROM accept_build($1, $2, $3, $4, $5)",
                         DB_ARGS(actor->org_id, idempotency ? idempotency->key : NULL,
                                 idempotency ? idempotency->request : NULL, wanted,
                                 DB_INT(BUILDS_OPEN_MAX)),
                         check_outcome, ret_id, err);
    if (r == 0)
        queue_push(core.queue, QUEUE_BUILDS);
    return r;
}

int build_reserve(const struct actor *actor, const char *template_name, const json_t *wanted,
                  char ret_id[UUID_SIZE], struct error *err)
{
    uuid_generate(ret_id);
    AUTO_FREE char *text = json_format(wanted);
    int r =
        audit_change(actor, (struct audit_event){.action = "build.reserve", .target_id = ret_id},
                     "SELECT json_build_object('template', $2::text) "
                     "FROM reserve_build($1, $2, $3::jsonb || jsonb_build_object('id', $4::uuid))",
                     DB_ARGS(actor->org_id, template_name, text, ret_id), "build", NULL, err);
    return template_show_limit(r, err);
}

int build_get_reservation(const char *org_id, const char *template_name, const char *id,
                          json_t **ret, struct error *err)
{
    return core_query_json("SELECT json_build_object('tags', tags, 'default_size', default_size, "
                           "  'min_free_mib', min_free_mib) "
                           "FROM build_reservations v JOIN templates t ON t.id = template_id "
                           "WHERE org_id = $1 AND name = $2 AND v.id = $3",
                           DB_ARGS(org_id, template_name, id), "build that waits to be started",
                           ret, err);
}

int build_get(const char *org_id, const char *template_name, const char *id, json_t **ret,
              struct error *err)
{
    return core_query_json("SELECT " BUILD_JSON " FROM builds "
                           "WHERE org_id = $1 AND template_name = $2 AND id = $3",
                           DB_ARGS(org_id, template_name, id), "build", ret, err);
}

int build_list(const char *org_id, const char *template_name, struct range range, json_t **ret,
               struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(" BUILD_JSON " ORDER BY id DESC), '[]') FROM ("
        "  SELECT * FROM builds WHERE org_id = $1 AND coalesce(template_name = $2, true)"
        "    AND id < $3 ORDER BY id DESC LIMIT $4) page",
        DB_ARGS(org_id, template_name, range.after ?: UUID_ABOVE_ALL, DB_INT(range.limit + 1)),
        "build", ret, err);
}

int build_cancel(const struct actor *actor, const char *template_name, const char *id,
                 struct error *err)
{
    int r = audit_change(actor, (struct audit_event){.action = "build.cancel", .target_id = id},
                         "SELECT json_build_object('template', template_name) "
                         "FROM cancel_build($1, $2, $3)",
                         DB_ARGS(actor->org_id, template_name, id), "build", NULL, err);
    if (r == 0)
        queue_publish(core.queue, id);
    return r;
}

static int peek_lines(const struct feed *feed, int limit, PGresult **ret, struct error *err)
{
    return core_query(
        "SELECT sequence AS position, " LINE_JSON " AS event "
        "FROM build_logs WHERE build_id = $1 AND sequence > $2 ORDER BY sequence LIMIT $3",
        DB_ARGS(feed->sandbox_id, DB_INT(feed->after), DB_INT(limit + 1)), ret, err);
}

static int is_open(const struct feed *feed, struct error *err)
{
    return core_query("SELECT FROM builds WHERE id = $1 AND completed_at IS NULL",
                      DB_ARGS(feed->sandbox_id), NULL, err);
}

int build_open_log(const char *org_id, const char *id, int64_t after, struct feed *ret,
                   UNUSED struct error *err)
{
    *ret = (struct feed){.org_id = org_id, .after = after, .peek = peek_lines, .is_live = is_open};
    text_copy(ret->sandbox_id, UUID_SIZE, id);
    return 0;
}

/* Sequences have no gaps, so the index finds an offset among all lines. */
int build_read_log(const char *id, bool only_errors, int64_t offset, int64_t limit, json_t **ret,
                   struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(" LINE_JSON " ORDER BY sequence), '[]') FROM ("
        "  SELECT * FROM build_logs WHERE build_id = $1 AND sequence > $2 "
        "    AND (kind = 'error' OR NOT $3) ORDER BY sequence OFFSET $4 LIMIT $5) page",
        DB_ARGS(id, DB_INT(only_errors ? 0 : offset), only_errors ? "t" : "f",
                DB_INT(only_errors ? offset : 0), DB_INT(limit)),
        "log", ret, err);
}

int build_drop_cache(const struct actor *actor, json_t **ret, struct error *err)
{
    return audit_change(actor, (struct audit_event){.action = "build_cache.delete"},
                        "WITH dropped AS (DELETE FROM build_cache WHERE org_id = $1 RETURNING 1) "
                        "SELECT json_build_object('removed', count(*)) FROM dropped",
                        DB_ARGS(actor->org_id), "cache", ret, err);
}
