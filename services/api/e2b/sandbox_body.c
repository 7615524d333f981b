#include "e2b/sandbox_body.h"

#include "base/text.h"
#include "core/idle.h"
#include "core/snapshot.h"
#include "core/template_name.h"
#include "dialect/maps.h"
#include "dialect/shape.h"
#include "e2b/ids.h"
#include "e2b/path.h"
#include "settings/settings.h"

#include <string.h>

#define RETENTION_MIN_S 3600
#define RETENTION_MAX_S INT64_C(3153600000)

static int read_integer(const json_t *body, const char *reason, bool required, int64_t min,
                        int64_t max, int64_t *ret, struct error *err)
{
    json_t *value = NULL;
    const char *name = text_after(reason, REASON_FIELD(""));
    if (shape_unpack(body, MEMBERS({name, JSON_INTEGER, required, &value}), err) < 0 ||
        shape_check_range(value, reason, min, max, err) < 0)
        return ERR_INVALID;
    if (value)
        *ret = json_integer_value(value);
    return 0;
}

int e2b_body_timeout(const json_t *body, int64_t *timeout_s, struct error *err)
{
    return read_integer(body, REASON_FIELD("timeout"), *timeout_s < 0, 0, IDLE_SECONDS_MAX,
                        timeout_s, err);
}

int e2b_body_size(const json_t *body, struct sandbox_size *ret, struct error *err)
{
    *ret = (struct sandbox_size){0};
    return read_integer(body, REASON_FIELD("cpuCount"), false, 1, settings.max_vcpus, &ret->vcpus,
                        err)
               ?: read_integer(body, REASON_FIELD("memoryMB"), false, 128, settings.max_memory_mib,
                               &ret->memory_mib, err);
}

int e2b_body_retention(const json_t *body, int64_t *ret_s, struct error *err)
{
    *ret_s = 0;
    return read_integer(body, REASON_FIELD("pausedRetentionSeconds"), false, RETENTION_MIN_S,
                        RETENTION_MAX_S, ret_s, err);
}

static int parse_lifecycle(const json_t *body, struct sandbox_spec *spec, struct error *err)
{
    json_t *pauses = NULL, *keeps_memory = NULL, *resume = NULL, *resumes = NULL;
    if (shape_unpack(body,
                     MEMBERS({"autoPause", JSON_TRUE, false, &pauses},
                             {"autoPauseMemory", JSON_TRUE, false, &keeps_memory},
                             {"autoResume", JSON_OBJECT, false, &resume}),
                     err) < 0)
        return ERR_INVALID;
    if (resume && shape_unpack(resume, MEMBERS({"enabled", JSON_TRUE, false, &resumes}), err) < 0)
        return error_wrap(err, "autoResume");
    spec->term.action = !json_is_true(pauses)         ? "delete"
                        : json_is_false(keeps_memory) ? "stop"
                                                      : "suspend";
    if (json_is_true(resumes) && text_equal(spec->term.action, "stop"))
        return error_set(err, ERR_INVALID,
                         "`autoResume` needs the sandbox's memory: leave `autoPauseMemory` true");
    spec->lifecycle =
        json_pack("{s:[s*], s:[]}", "wake_on", json_is_true(resumes) ? "access" : NULL, "stages");
    return e2b_body_timeout(body, &spec->term.timeout_s, err)
               ?: e2b_body_retention(body, &spec->term.rest_limit_s, err);
}

int e2b_body_sandbox(const json_t *body, int64_t default_timeout_s, struct sandbox_spec *spec,
                     const char **ret_source, struct error *err)
{
    *spec = (struct sandbox_spec){.term.timeout_s = default_timeout_s};
    json_t *source = NULL, *mcp = NULL, *iam = NULL;
    if (shape_unpack(body,
                     MEMBERS({"templateID", JSON_STRING, true, &source},
                             {"envVars", JSON_OBJECT, false, &spec->env},
                             {"metadata", JSON_OBJECT, false, &spec->metadata},
                             {"secure", JSON_TRUE, false, NULL}, {"mcp", JSON_OBJECT, false, &mcp},
                             {"iam", JSON_OBJECT, false, &iam},
                             {"volumeMounts", JSON_ARRAY, false, NULL}),
                     err) < 0)
        return ERR_INVALID;
    /* For an empty `mcp`, clients send only the template that it stands for. */
    if (mcp || text_equal(json_string_value(source), "mcp-gateway"))
        return error_set(err, ERR_UNSUPPORTED,
                         "Spaceport does not support `mcp`: start MCP servers as commands instead");
    if (json_object_size(json_object_get(iam, "tokens")) > 0)
        return error_set(
            err, ERR_UNSUPPORTED,
            "Spaceport does not support `iam`: use a secret and a header rule instead");
    if (check_env(spec->env, false, err) < 0)
        return error_wrap(err, "envVars");
    if (check_metadata(spec->metadata, err) < 0 || e2b_body_size(body, &spec->size, err) < 0 ||
        parse_lifecycle(body, spec, err) < 0)
        return ERR_INVALID;
    *ret_source = json_string_value(source);
    return 0;
}

/* Clients escape each key and value, and then make a query of the pairs. */
static char *unescape_twice(const char *text)
{
    AUTO_FREE char *once = e2b_unescape(text, strlen(text), true);
    return once ? e2b_unescape(once, strlen(once), false) : NULL;
}

int e2b_metadata_filter(const char *text, json_t **ret, struct error *err)
{
    AUTO_JSON json_t *filter = json_object();
    AUTO_FREE char *copy = xstrdup(text);
    for (char *rest = copy, *pair; (pair = strsep(&rest, "&"));) {
        if (!*pair)
            continue;
        AUTO_FREE char *key = unescape_twice(strsep(&pair, "="));
        AUTO_FREE char *value = pair ? unescape_twice(pair) : NULL;
        if (!key || !value || json_object_get(filter, key))
            return error_set(err, ERR_INVALID,
                             "`metadata` must be key=value pairs of UTF-8, with no key twice");
        json_object_set_new(filter, key, json_string(value));
    }
    *ret = take(&filter);
    return 0;
}

bool e2b_snapshot_name_parse(const char *text, struct e2b_snapshot_name *ret)
{
    const char *slash = strchr(text, '/');
    AUTO_FREE char *name = xstrdup(slash ? slash + 1 : text);
    char *tag = strchr(name, ':');
    if (tag)
        *tag++ = '\0';
    *ret = (struct e2b_snapshot_name){.has_tag = tag != NULL};
    const char *id = text_after(name, "snap_") ?: name;
    if (!strchr(id, '_') && e2b_id_parse(id, ret->id))
        return !tag || text_equal(tag, "default");
    return snapshot_label_is_valid(name) && template_name_is_valid(name) &&
           (!tag || template_tag_is_valid(tag)) &&
           text_format(ret->alias, sizeof(ret->alias), "%s:%s", name, tag ?: "default");
}
