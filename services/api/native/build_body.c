#include "native/build_body.h"

#include "base/text.h"
#include "core/template.h"
#include "dialect/shape.h"
#include "native/body.h"
#include "plan/plan.h"
#include "settings/settings.h"

#include <string.h>

#define ARGUMENTS_MAX 256
#define ARGUMENT_MAX_BYTES 8192

/* The members that only a Dockerfile has. */
struct dockerfile {
    json_t *text, *arguments, *target, *context, *contexts;
};

static int blame(struct error *err, const char *reason)
{
    text_sanitize(err->message);
    return error_reason(err, ERR_INVALID, reason, "%s: %s", text_after(reason, REASON_FIELD("")),
                        err->message);
}

static int parse_size(json_t *config, struct build_spec *spec, struct error *err)
{
    json_t *vcpus = NULL, *memory = NULL, *disk = NULL;
    if (!config)
        return 0;
    if (shape_unpack_strictly(config,
                              MEMBERS({"vcpu", JSON_INTEGER, false, &vcpus},
                                      {"memory_bytes", JSON_INTEGER, false, &memory},
                                      {"disk_bytes", JSON_INTEGER, false, &disk}),
                              err) < 0 ||
        shape_check_range(vcpus, REASON_FIELD("build_config.vcpu"), 1, settings.max_vcpus, err) <
            0 ||
        shape_check_range(memory, REASON_FIELD("build_config.memory_bytes"), MIB(128),
                          (int64_t)MIB(settings.max_memory_mib), err) < 0 ||
        shape_check_range(disk, REASON_FIELD("build_config.disk_bytes"), MIB(1),
                          MIB(BUILD_DISK_MAX_MIB), err) < 0)
        return ERR_INVALID;
    const int64_t mib = MIB(1);
    spec->vcpus = json_integer_value(vcpus);
    spec->memory_mib = (json_integer_value(memory) + mib - 1) / mib;
    spec->disk_mib = (json_integer_value(disk) + mib - 1) / mib;
    return 0;
}

static int parse_recipe(json_t *recipe, struct build_spec *spec, struct error *err)
{
    json_t *metadata = NULL, *config = NULL, *origin = json_object_get(recipe, "origin"),
           *steps = NULL, *description = NULL;
    if (shape_unpack_strictly(
            recipe,
            MEMBERS({"metadata", JSON_OBJECT, false, &metadata},
                    {"build_config", JSON_OBJECT, false, &config},
                    {"origin", json_is_string(origin) ? JSON_STRING : JSON_OBJECT, true, NULL},
                    {"steps", JSON_ARRAY, false, &steps}),
            err) < 0 ||
        (metadata &&
         shape_unpack(metadata, MEMBERS({"description", JSON_STRING, false, &description}), err) <
             0) ||
        parse_size(config, spec, err) < 0)
        return ERR_INVALID;
    spec->description = json_string_value(description);
    return plan_from_recipe(origin, steps, &spec->plan, err) < 0
               ? blame(err, REASON_FIELD("recipe"))
               : 0;
}

static int set_context(json_t *step, const struct dockerfile *given, struct error *err)
{
    AUTO_FREE char *line = xasprintf("%d", (int)json_integer_value(json_object_get(step, "line")));
    json_t *context = json_object_get(given->contexts, line) ?: given->context, *blob, *key;
    if (!context)
        return error_reason(err, ERR_INVALID, REASON_FIELD("context"),
                            "dockerfile: line %s copies files, so `context` is required", line);
    if (shape_unpack_strictly(context,
                              MEMBERS({"blob_sha256", JSON_STRING, true, &blob},
                                      {"cache_key", JSON_STRING, false, &key}),
                              err) < 0)
        return ERR_INVALID;
    if (!digest_is_valid(json_string_value(blob)) || json_string_length(key) > 128)
        return error_reason(err, ERR_INVALID, REASON_FIELD("context"),
                            "a context's `blob_sha256` is 64 lowercase hex digits, and its "
                            "`cache_key` has at most 128 bytes");
    json_object_update_new(step, json_pack("{s:O, s:O*}", "blob", blob, "cache_key", key));
    return 0;
}

static int parse_dockerfile(const struct dockerfile *given, struct build_spec *spec,
                            struct error *err)
{
    bool is_valid = json_object_size(given->arguments) <= ARGUMENTS_MAX;
    const char *name;
    json_t *value;
    json_object_foreach(given->arguments, name, value) {
        is_valid &= is_printable(name, 128) && json_is_string(value) &&
                    json_string_length(value) <= ARGUMENT_MAX_BYTES;
    }
    if (!is_valid)
        return error_reason(err, ERR_INVALID, REASON_FIELD("build_args"),
                            "`build_args` maps at most %d names to strings of at most %d bytes",
                            ARGUMENTS_MAX, ARGUMENT_MAX_BYTES);
    if (plan_from_dockerfile(json_string_value(given->text), given->arguments,
                             json_string_value(given->target), &spec->plan, err) < 0)
        return blame(err, REASON_FIELD("dockerfile"));

    AUTO_JSON json_t *steps = plan_steps(spec->plan);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        json_t *step = json_array_get(steps, i);
        if (plan_step_reads_context(step) && set_context(step, given, err) < 0)
            return ERR_INVALID;
    }
    return 0;
}

static int parse_tags(const json_t *tags, struct build_spec *spec, struct error *err)
{
    bool is_valid = json_array_size(tags) <= BUILD_TAGS_MAX;
    for (size_t i = 0; i < json_array_size(tags); i++)
        is_valid &= template_tag_is_valid(json_string_value(json_array_get(tags, i)) ?: "");
    if (!is_valid)
        return error_reason(
            err, ERR_INVALID, REASON_FIELD("publish_tags"),
            "`publish_tags` is at most %d tags, of letters, digits, `.`, `_` and `-`",
            BUILD_TAGS_MAX);
    spec->tags = json_array_size(tags) > 0 ? json_deep_copy(tags) : json_pack("[s]", "latest");
    return 0;
}

static int parse_logins(const json_t *logins, struct error *err)
{
    for (size_t i = 0; i < json_array_size(logins); i++) {
        json_t *registry, *user, *password;
        if (shape_unpack_strictly(json_array_get(logins, i),
                                  MEMBERS({"registry", JSON_STRING, false, &registry},
                                          {"username", JSON_STRING, true, &user},
                                          {"password", JSON_STRING, true, &password}),
                                  err) < 0)
            return error_wrap(err, "registry_logins[%zu]", i);
        if (i == BUILD_LOGINS_MAX || json_string_length(registry) > 260 ||
            !is_printable(json_string_value(user), 256) || json_string_length(password) > KIB(16))
            return error_reason(err, ERR_INVALID, REASON_FIELD("registry_logins"),
                                "`registry_logins` has at most %d logins, each with a name of 1 to "
                                "256 bytes and a password of at most 16 KiB",
                                BUILD_LOGINS_MAX);
    }
    return 0;
}

/* Text is for the shell. An image that has none needs the array. */
static int parse_command(const json_t *body, const char *reason, const char *key, json_t *out,
                         struct error *err)
{
    const char *field = text_after(reason, REASON_FIELD(""));
    json_t *command = json_object_get(body, field);
    if (!command || json_is_null(command))
        return 0;
    bool is_valid = json_string_length(command) > 0 || json_array_size(command) > 0;
    for (size_t i = 0; i < json_array_size(command); i++)
        is_valid &= json_is_string(json_array_get(command, i));
    if (!is_valid || json_dumpb(command, NULL, 0, JSON_ENCODE_ANY) > BUILD_COMMAND_MAX_BYTES)
        return error_reason(err, ERR_INVALID, reason,
                            "`%s` is text or an array of strings, of 1 to %d bytes", field,
                            BUILD_COMMAND_MAX_BYTES);
    json_object_set_new(out, key,
                        json_is_array(command) ? json_incref(command)
                                               : json_pack("[s, s, O]", "/bin/sh", "-c", command));
    return 0;
}

static int parse_settings(const json_t *body, json_t *timeout, struct build_spec *spec,
                          struct error *err)
{
    spec->settings = json_pack("{s:O*}", "ready_timeout_s", timeout);
    return shape_check_range(timeout, REASON_FIELD("ready_timeout_s"), 1, 600, err)
               ?: parse_command(body, REASON_FIELD("start_command"), "start", spec->settings, err)
               ?: parse_command(body, REASON_FIELD("ready_command"), "ready", spec->settings, err);
}

static int parse_default_size(json_t *size, struct build_spec *spec, struct error *err)
{
    json_t *vcpus = NULL, *memory = NULL;
    if (size && (shape_unpack_strictly(size,
                                       MEMBERS({"vcpu", JSON_INTEGER, false, &vcpus},
                                               {"memory_mib", JSON_INTEGER, false, &memory}),
                                       err) < 0 ||
                 shape_check_range(vcpus, REASON_FIELD("default_size.vcpu"), 1, settings.max_vcpus,
                                   err) < 0 ||
                 shape_check_range(memory, REASON_FIELD("default_size.memory_mib"), 128,
                                   settings.max_memory_mib, err) < 0))
        return ERR_INVALID;
    json_object_update_new(spec->settings,
                           json_pack("{s:O*, s:O*}", "vcpus", vcpus, "memory_mib", memory));
    return 0;
}

static json_type command_type(const json_t *body, const char *field)
{
    return json_is_array(json_object_get(body, field)) ? JSON_ARRAY : JSON_STRING;
}

int build_body_parse(json_t *body, struct build_spec *ret, struct error *err)
{
    struct dockerfile dockerfile;
    json_t *recipe, *config, *description, *force, *tags, *policy, *logins, *timeout, *size;
    if (shape_unpack_strictly(
            body,
            MEMBERS({"recipe", JSON_OBJECT, false, &recipe},
                    {"dockerfile", JSON_STRING, false, &dockerfile.text},
                    {"build_args", JSON_OBJECT, false, &dockerfile.arguments},
                    {"target", JSON_STRING, false, &dockerfile.target},
                    {"context", JSON_OBJECT, false, &dockerfile.context},
                    {"contexts_by_line", JSON_OBJECT, false, &dockerfile.contexts},
                    {"build_config", JSON_OBJECT, false, &config},
                    {"default_size", JSON_OBJECT, false, &size},
                    {"description", JSON_STRING, false, &description},
                    {"force", JSON_TRUE, false, &force}, {"publish_tags", JSON_ARRAY, false, &tags},
                    {"network_policy", JSON_OBJECT, false, &policy},
                    {"registry_logins", JSON_ARRAY, false, &logins},
                    {"start_command", command_type(body, "start_command"), false, NULL},
                    {"ready_command", command_type(body, "ready_command"), false, NULL},
                    {"ready_timeout_s", JSON_INTEGER, false, &timeout}),
            err) < 0)
        return ERR_INVALID;
    if (!recipe == !dockerfile.text)
        return error_reason(err, ERR_INVALID, REASON_WRONG_SHAPE, "give `recipe` or `dockerfile`");
    if (recipe &&
        (dockerfile.arguments || dockerfile.target || dockerfile.context || dockerfile.contexts))
        return error_reason(err, ERR_INVALID, REASON_WRONG_SHAPE,
                            "arguments, a target and contexts are only for a `dockerfile`");
    if ((recipe ? parse_recipe(recipe, ret, err) : parse_dockerfile(&dockerfile, ret, err)) < 0 ||
        parse_size(config, ret, err) < 0 || parse_tags(tags, ret, err) < 0 ||
        parse_logins(logins, err) < 0 || parse_settings(body, timeout, ret, err) < 0 ||
        parse_default_size(size, ret, err) < 0 ||
        (policy && body_network_policy(policy, &ret->network_policy, err) < 0))
        return error_failure(err->code);

    ret->description = json_string_value(description) ?: ret->description;
    if (ret->description && strlen(ret->description) > TEMPLATE_DESCRIPTION_MAX)
        return error_reason(err, ERR_INVALID, REASON_FIELD("description"),
                            "`description` is over %d bytes", TEMPLATE_DESCRIPTION_MAX);
    ret->logins = logins;
    ret->is_forced = json_is_true(force);
    return 0;
}
