/* A build takes three requests: one for its id, one to start it once its files are here, and a
 * poll. */
#include "e2b/builds.h"

#include "base/text.h"
#include "core/blob.h"
#include "core/lineup.h"
#include "core/template.h"
#include "e2b/build_body.h"
#include "e2b/routes/templates.h"
#include "e2b/template_ref.h"
#include "plan/plan.h"

#include <string.h>

#define LINES_PER_POLL 100
#define LINES_PER_POLL_MAX 1000

static const struct {
    const char *state, *status;
} states[] = {
    {"reserved", "waiting"}, {"pending", "building"}, {"running", "building"},
    {"succeeded", "ready"},  {"failed", "error"},     {"publish_failed", "error"},
};

const char *e2b_build_status(const json_t *build)
{
    for (size_t i = 0; i < ARRAY_LEN(states); i++)
        if (text_equal(json_get_text(build, "state") ?: "", states[i].state))
            return states[i].status;
    return "waiting";
}

json_t *e2b_render_size(const json_t *build)
{
    json_t *size = json_pack("{s:s}", "envdVersion", E2B_ENVD_VERSION);
    static const char *const names[][2] = {
        {"vcpus", "cpuCount"},        {"memory_mib", "memoryMB"},        {"disk_mib", "diskSizeMB"},
        {"max_vcpus", "maxCpuCount"}, {"max_memory_mib", "maxMemoryMB"},
    };
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        json_int_t value = json_integer_value(json_object_get(build, names[i][0]));
        if (value > 0 || !text_after(names[i][0], "max_"))
            json_object_set_new(size, names[i][1], json_integer(value));
    }
    return size;
}

json_t *e2b_render_build(const json_t *build)
{
    const char *created = json_get_text(build, "created_at");
    const char *finished = json_get_text(build, "completed_at");
    json_t *rendered = json_pack(
        "{s:O, s:s, s:s, s:s, s:s*, s:o}", "buildID", json_object_get(build, "id"), "status",
        e2b_build_status(build), "createdAt", created, "updatedAt", finished ?: created,
        "finishedAt", finished, "tags", e2b_tags_render(json_object_get(build, "tags")));
    json_object_update_new(rendered, e2b_render_size(build));
    return rendered;
}

/* A reply names the tags as they were asked for. */
static json_t *asked_tags(const json_t *body)
{
    const char *colon = strchr(json_get_text(body, "name") ?: json_get_text(body, "alias"), ':');
    const json_t *given = json_object_get(body, "tags");
    json_t *tags = colon || json_array_size(given) == 0
                       ? json_pack("[s]", colon ? colon + 1 : "default")
                       : json_array();
    for (size_t i = 0; i < json_array_size(given); i++)
        if (!colon || !text_equal(colon + 1, json_string_value(json_array_get(given, i))))
            json_array_append(tags, json_array_get(given, i));
    return tags;
}

int e2b_reserve_build(struct e2b_call *call, struct error *err)
{
    struct actor actor = e2b_actor(call);
    const char *org_id;
    AUTO_FREE char *name = NULL;
    AUTO_JSON json_t *wanted = NULL;
    char id[UUID_SIZE];
    if (template_owner(&call->principal, false, &org_id, err) < 0 ||
        e2b_body_reservation(call->body, &name, &wanted, err) < 0 ||
        build_reserve(&actor, name, wanted, id, err) < 0)
        return error_failure(err->code);
    return e2b_reply(call, json_pack("{s:s, s:s, s:b, s:[s], s:[s], s:o}", "templateID", name,
                                     "buildID", id, "public", false, "names", name, "aliases", name,
                                     "tags", asked_tags(call->body)));
}

static int check_path(const struct e2b_call *call, struct error *err)
{
    const char *org_id;
    return template_owner(&call->principal, false, &org_id, err)
               ?: uuid_is_valid(call->segments[1]) ? 0
                                                   : error_set(err, ERR_NOT_FOUND, "no such build");
}

static int name_blobs(const char *org_id, const json_t *plan, struct error *err)
{
    AUTO_JSON json_t *steps = plan_steps(plan);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        json_t *step = json_array_get(steps, i);
        AUTO_JSON json_t *blob = NULL;
        if (!plan_step_reads_context(step))
            continue;
        int r = blob_use_key(org_id, json_get_text(step, "cache_key"), &blob, err);
        if (r == ERR_NOT_FOUND)
            return error_set(err, ERR_INVALID, "the files of step %s (%s) have not been uploaded",
                             json_get_text(step, "mark"), json_get_text(step, "text"));
        if (r < 0)
            return r;
        json_object_set(step, "blob", json_object_get(blob, "sha256"));
    }
    return 0;
}

int e2b_start_build(struct e2b_call *call, struct error *err)
{
    const char *name = call->segments[0];
    struct actor actor = e2b_actor(call);
    AUTO(build_spec_free) struct build_spec spec = {.reserved_id = call->segments[1]};
    AUTO_JSON json_t *reservation = NULL, *logins = NULL;
    char id[UUID_SIZE];
    if (check_path(call, err) < 0 ||
        build_get_reservation(call->org_id, name, spec.reserved_id, &reservation, err) < 0 ||
        e2b_body_build(call->body, reservation, &spec, &logins, err) < 0 ||
        name_blobs(call->org_id, spec.plan, err) < 0)
        return error_failure(err->code);
    int r = build_create(&actor, name, &spec, NULL, id, err);
    if (r == ERR_CONFLICT)
        return error_set(err, r, "the build has been started already");
    return r ?: e2b_reply(call, NULL);
}

/* Gives the array, and takes `lines`. */
static json_t *render_lines(json_t *lines)
{
    json_t *entries = json_array();
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const json_t *line = json_array_get(lines, i);
        bool is_error = text_equal(json_get_text(line, "kind"), "error");
        json_array_append_new(entries,
                              json_pack("{s:O, s:s, s:O}", "timestamp", json_object_get(line, "at"),
                                        "level", is_error ? "error" : "info", "message",
                                        json_object_get(line, "text")));
    }
    json_decref(lines);
    return entries;
}

/* By the step, a client finds the line of its user's program to blame. */
static json_t *render_reason(const json_t *build)
{
    const char *message = json_get_text(build, "error");
    const char *step = text_equal(json_get_text(build, "state") ?: "", "publish_failed")
                           ? "finalize"
                           : json_get_text(json_object_get(build, "step"), "mark");
    return message ? json_pack("{s:s, s:s*}", "message", message, "step", step) : NULL;
}

/* Also one that is reserved, or that only its release stands for. */
static int find_build(const struct e2b_call *call, json_t **ret, struct error *err)
{
    const char *name = call->segments[0], *id = call->segments[1];
    int r = build_get(call->org_id, name, id, ret, err);
    return r == ERR_NOT_FOUND ? lineup_build(call->org_id, name, id, ret, err) : r;
}

int e2b_get_build(struct e2b_call *call, struct error *err)
{
    const char *level = url_param(&call->query, "level") ?: "info";
    bool only_errors = text_equal(level, "warn") || text_equal(level, "error");
    if (!only_errors && !text_equal(level, "info") && !text_equal(level, "debug"))
        return error_set(err, ERR_INVALID, "`level` must be debug, info, warn or error");
    int64_t offset = 0, limit = LINES_PER_POLL;
    AUTO_JSON json_t *build = NULL;
    json_t *lines = NULL;
    /* The state comes first: one that is final then has all of its log. */
    if (check_path(call, err) < 0 ||
        e2b_param_number(call, "logsOffset", 0, INT32_MAX, &offset, err) < 0 ||
        e2b_param_number(call, "limit", 0, LINES_PER_POLL_MAX, &limit, err) < 0 ||
        find_build(call, &build, err) < 0 ||
        (json_object_get(build, "job_id") &&
         build_read_log(call->segments[1], only_errors, offset, limit, &lines, err) < 0))
        return error_failure(err->code);
    return e2b_reply(call, json_pack("{s:s, s:s, s:s, s:[], s:o, s:o*}", "templateID",
                                     call->segments[0], "buildID", call->segments[1], "status",
                                     e2b_build_status(build), "logs", "logEntries",
                                     render_lines(lines), "reason", render_reason(build)));
}

/* A list may come as one parameter with commas, or as several. */
static json_t *list_parameter(const struct e2b_call *call, const char *key)
{
    json_t *items = json_array();
    for (size_t i = 0; i < call->query.param_count; i++) {
        AUTO_FREE char *copy = xstrdup(call->query.params[i].value);
        for (char *rest = copy, *item; (item = strsep(&rest, ","));)
            if (text_equal(call->query.params[i].key, key) && *text_trim(item))
                json_array_append_new(items, json_text(text_trim(item)));
    }
    return items;
}

static int add_states(const json_t *statuses, json_t *out, struct error *err)
{
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        size_t before = json_array_size(out);
        for (size_t j = 0; j < ARRAY_LEN(states); j++)
            if (text_equal(json_string_value(json_array_get(statuses, i)), states[j].status))
                json_array_append_new(out, json_string(states[j].state));
        if (json_array_size(out) == before)
            return error_set(err, ERR_INVALID, "a status is waiting, building, ready or error");
    }
    return 0;
}

int e2b_list_builds(struct e2b_call *call, struct error *err)
{
    AUTO_E2B_PAGE struct e2b_page page = {0};
    AUTO_JSON json_t *statuses = list_parameter(call, "statuses"), *wanted_states = json_array();
    AUTO_JSON json_t *given_tags = list_parameter(call, "tags"), *tags = NULL, *builds = NULL;
    if (e2b_page_open(&page, call, "builds", uuid_is_valid, err) < 0 ||
        add_states(statuses, wanted_states, err) < 0 || e2b_tags(given_tags, &tags, err) < 0 ||
        lineup_builds(call->org_id, call->segments[0], wanted_states, tags, page.range, &builds,
                      err) < 0)
        return error_failure(err->code);
    for (size_t i = 0; i < json_array_size(builds); i++) {
        const json_t *build = json_array_get(builds, i);
        e2b_page_add(&page, json_get_text(build, "id"), e2b_render_build(build));
    }
    return e2b_page_reply(&page, call);
}
