#include "native/body.h"

#include "base/text.h"
#include "core/password.h"
#include "dialect/duration.h"
#include "dialect/instant.h"
#include "dialect/shape.h"
#include "native/ids.h"
#include "native/lifecycle.h"
#include "native/volume_body.h"
#include "settings/settings.h"

#include <string.h>

#define ALPHANUMERIC TEXT_LOWER TEXT_UPPER TEXT_DIGITS
#define NAME_MAX_BYTES 256
#define ARGV_MAX_ITEMS 4096
#define ARGV_MAX_BYTES 262144
#define CWD_MAX_BYTES 4096

static int parse_resources(const json_t *resources, struct sandbox_size *ret, struct error *err)
{
    json_t *vcpus = NULL, *memory = NULL, *disk = NULL;
    if (resources && shape_unpack(resources,
                                  MEMBERS({"vcpu", JSON_INTEGER, false, &vcpus},
                                          {"memory_mib", JSON_INTEGER, false, &memory},
                                          {"disk_mib", JSON_INTEGER, false, &disk}),
                                  err) < 0)
        return ERR_INVALID;
    if (shape_check_range(vcpus, REASON_FIELD("resources.vcpu"), 1, settings.max_vcpus, err) < 0 ||
        shape_check_range(memory, REASON_FIELD("resources.memory_mib"), 128,
                          settings.max_memory_mib, err) < 0 ||
        shape_check_range(disk, REASON_FIELD("resources.disk_mib"), 1, 131072, err) < 0)
        return ERR_INVALID;
    *ret = (struct sandbox_size){json_integer_value(vcpus), json_integer_value(memory),
                                 json_integer_value(disk)};
    return 0;
}

static int check_name(const json_t *name, struct error *err)
{
    if (json_string_length(name) <= NAME_MAX_BYTES)
        return 0;
    return error_reason(err, ERR_INVALID, REASON_FIELD("name"), "`name` is over %d bytes",
                        NAME_MAX_BYTES);
}

static int check_runtime(const char *runtime, struct error *err)
{
    if (!runtime || text_equal(runtime, "firecracker") || text_equal(runtime, "fc"))
        return 0;
    return error_reason(err, ERR_UNSUPPORTED, REASON_FIELD("runtime"),
                        "the runtime `%.32s` is not supported: omit `runtime`, or give `fc`",
                        runtime);
}

static int parse_source(const json_t *template, const json_t *snapshot, struct sandbox_spec *spec,
                        struct error *err)
{
    if (!template && !snapshot)
        return error_reason(err, ERR_INVALID, REASON_WRONG_SHAPE, "`template` is required");
    if (template && snapshot)
        return error_reason(err, ERR_INVALID, REASON_FIELD("snapshot_id"),
                            "a snapshot has its own template: give `template` or `snapshot_id`");
    spec->template = json_string_value(template);
    if (template && !template_reference_is_valid(spec->template))
        return error_reason(
            err, ERR_INVALID, REASON_FIELD("template"),
            "`template` must be name, name:tag or name@sha256:<12 to 64 hex digits>");
    if (snapshot && !(spec->snapshot_id = id_bare(SNAPSHOT_PREFIX, json_string_value(snapshot))))
        return error_reason(err, ERR_INVALID, REASON_FIELD("snapshot_id"),
                            "`snapshot_id` must be " SNAPSHOT_PREFIX " and a UUID");
    return 0;
}

int body_sandbox(json_t *body, struct sandbox_spec *ret, struct error *err)
{
    AUTO(sandbox_spec_free) struct sandbox_spec spec = {0};
    json_t *template = NULL, *snapshot = NULL, *runtime = NULL, *name = NULL, *resources = NULL;
    json_t *policy = NULL, *volumes = NULL;
    if (shape_unpack(body,
                     MEMBERS({"template", JSON_STRING, false, &template},
                             {"snapshot_id", JSON_STRING, false, &snapshot},
                             {"runtime", JSON_STRING, false, &runtime},
                             {"name", JSON_STRING, false, &name},
                             {"env", JSON_OBJECT, false, &spec.env},
                             {"metadata", JSON_OBJECT, false, &spec.metadata},
                             {"resources", JSON_OBJECT, false, &resources},
                             {"network_policy", JSON_OBJECT, false, &policy},
                             {"volume_mounts", JSON_ARRAY, false, &volumes}),
                     err) < 0 ||
        parse_source(template, snapshot, &spec, err) < 0)
        return ERR_INVALID;
    spec.name = json_string_value(name);

    if (check_name(name, err) < 0 || check_runtime(json_string_value(runtime), err) < 0 ||
        check_env(spec.env, false, err) < 0 || check_metadata(spec.metadata, err) < 0 ||
        parse_resources(resources, &spec.size, err) < 0 ||
        (policy && body_network_policy(policy, &spec.network_policy, err) < 0) ||
        body_volume_mounts(volumes, &spec.mounts, err) < 0 ||
        lifecycle_from_create(body, &spec.lifecycle, err) < 0)
        return error_failure(err->code);
    *ret = spec;
    spec = (struct sandbox_spec){0};
    return 0;
}

/* Sets args[key] to the parsed policy, or to null for the template's default. */
static int parse_policy_change(json_t *change, const char *reason,
                               int (*parse)(json_t *, json_t **, struct error *), json_t *args,
                               const char *key, struct error *err)
{
    if (!change)
        return 0;
    const char *field = text_after(reason, REASON_FIELD(""));
    json_t *mode = NULL, *policy = NULL, *parsed = json_null();
    if (shape_unpack_strictly(
            change,
            MEMBERS({"mode", JSON_STRING, true, &mode}, {"policy", JSON_OBJECT, false, &policy}),
            err) < 0)
        return error_wrap(err, "`%s` takes {\"mode\": \"set\", \"policy\": {...}}", field);
    if (!text_equal(json_string_value(mode), policy ? "set" : "inherit_template_default"))
        return error_reason(err, ERR_INVALID, reason,
                            "`%s.mode` must be \"set\", with a `policy`, or "
                            "\"inherit_template_default\", without one",
                            field);
    if (policy && parse(policy, &parsed, err) < 0)
        return error_failure(err->code);
    json_object_set_new(args, key, parsed);
    return 0;
}

int body_update(json_t *body, json_t **ret, struct error *err)
{
    json_t *name = NULL, *metadata = NULL, *resources = NULL, *network = NULL, *lifecycle = NULL;
    struct sandbox_size size;
    if (shape_unpack(body,
                     MEMBERS({"name", JSON_STRING, false, &name},
                             {"metadata", JSON_OBJECT, false, &metadata},
                             {"resources", JSON_OBJECT, false, &resources},
                             {"network_policy", JSON_OBJECT, false, &network},
                             {"auto_lifecycle", JSON_OBJECT, false, &lifecycle}),
                     err) < 0 ||
        check_name(name, err) < 0 || check_metadata(metadata, err) < 0 ||
        parse_resources(resources, &size, err) < 0)
        return ERR_INVALID;
    if (size.disk_mib)
        return error_reason(err, ERR_INVALID, REASON_FIELD("resources.disk_mib"),
                            "the size of a sandbox's disk cannot be changed");

    AUTO_JSON json_t *args = json_pack("{s:O*, s:O*}", "name", name, "metadata", metadata);
    if (size.vcpus || size.memory_mib)
        json_object_set_new(args, "resources",
                            json_pack("{s:o*, s:o*}", "vcpus",
                                      size.vcpus ? json_integer(size.vcpus) : NULL, "memory_mib",
                                      size.memory_mib ? json_integer(size.memory_mib) : NULL));
    if (parse_policy_change(network, REASON_FIELD("network_policy"), body_network_policy, args,
                            "network_policy", err) < 0 ||
        parse_policy_change(lifecycle, REASON_FIELD("auto_lifecycle"), lifecycle_parse, args,
                            "lifecycle", err) < 0)
        return error_failure(err->code);
    *ret = take(&args);
    return 0;
}

static int check_argv(const json_t *argv, struct error *err)
{
    size_t count = json_array_size(argv), bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if (!json_is_string(json_array_get(argv, i)))
            return error_reason(err, ERR_INVALID, REASON_WRONG_SHAPE,
                                "`command` must be an array of strings");
        bytes += json_string_length(json_array_get(argv, i)) + 1;
    }
    if (count == 0 || count > ARGV_MAX_ITEMS || bytes > ARGV_MAX_BYTES)
        return error_reason(err, ERR_INVALID, REASON_FIELD("command"),
                            "`command` must have 1 to %d items, and at most %d bytes",
                            ARGV_MAX_ITEMS, ARGV_MAX_BYTES);
    if (json_string_length(json_array_get(argv, 0)) == 0)
        return error_reason(err, ERR_INVALID, REASON_FIELD("command"),
                            "the first item of `command`, the program, is empty");
    return 0;
}

bool is_printable(const char *text, size_t max_bytes)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if (*c < ' ' || *c == 0x7f || (*c == 0xc2 && c[1] < 0xa0))
            return false;
    return *text && strlen(text) <= max_bytes;
}

static bool cwd_is_valid(const char *cwd)
{
    return is_printable(cwd, CWD_MAX_BYTES) && !text_after(cwd, "//") && !text_after(cwd, "\\\\") &&
           !(strchr(TEXT_LOWER TEXT_UPPER, cwd[0]) && cwd[1] == ':');
}

int body_command(json_t *body, struct command_spec *ret, struct error *err)
{
    struct command_spec spec = {0};
    json_t *cwd = NULL, *user = NULL, *timeout = NULL;
    if (shape_unpack(
            body,
            MEMBERS({"command", JSON_ARRAY, true, &spec.argv}, {"cwd", JSON_STRING, false, &cwd},
                    {"env", JSON_OBJECT, false, &spec.env}, {"user", JSON_STRING, false, &user},
                    {"timeout", JSON_STRING, false, &timeout}, {"stdin", JSON_TRUE, false, NULL},
                    {"pty", JSON_OBJECT, false, NULL}),
            err) < 0 ||
        check_argv(spec.argv, err) < 0 || check_env(spec.env, true, err) < 0)
        return ERR_INVALID;
    spec.cwd = json_string_value(cwd);
    spec.user = json_string_value(user);

    if (spec.cwd && !cwd_is_valid(spec.cwd))
        return error_reason(
            err, ERR_INVALID, REASON_FIELD("cwd"),
            "`cwd` must be a Linux path of 1 to %d bytes without control characters",
            CWD_MAX_BYTES);
    if (spec.user && !is_printable(spec.user, NAME_MAX_BYTES))
        return error_reason(err, ERR_INVALID, REASON_FIELD("user"),
                            "`user` must have 1 to %d bytes without control characters",
                            NAME_MAX_BYTES);
    if (timeout && !duration_parse(json_string_value(timeout), &spec.timeout_ms))
        return error_reason(err, ERR_INVALID, REASON_FIELD("timeout"),
                            "`timeout` must be a positive number and one unit of s, m, h or d, "
                            "such as \"45s\" or \"2.5h\"");
    *ret = spec;
    return 0;
}

int body_signal(json_t *body, int *ret, struct error *err)
{
    json_t *signal = NULL;
    if (shape_unpack(body, MEMBERS({"signal", JSON_INTEGER, true, &signal}), err) < 0 ||
        shape_check_range(signal, REASON_FIELD("signal"), 1, 64, err) < 0)
        return ERR_INVALID;
    *ret = (int)json_integer_value(signal);
    return 0;
}

int body_login(json_t *body, const char **email, const char **password, struct error *err)
{
    json_t *email_value = NULL, *password_value = NULL;
    if (shape_unpack(body,
                     MEMBERS({"email", JSON_STRING, true, &email_value},
                             {"password", JSON_STRING, true, &password_value}),
                     err) < 0)
        return ERR_INVALID;
    if (json_string_length(email_value) > PASSWORD_MAX ||
        json_string_length(password_value) > PASSWORD_MAX)
        return error_set(err, ERR_INVALID, "`email` and `password` have at most %d bytes",
                         PASSWORD_MAX);
    *email = json_string_value(email_value);
    *password = json_string_value(password_value);
    return 0;
}

static size_t count_characters(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

static bool surfaces_are_valid(const json_t *surfaces)
{
    size_t native = 0, ecw = 0;
    for (size_t i = 0; i < json_array_size(surfaces); i++) {
        const char *surface = json_string_value(json_array_get(surfaces, i)) ?: "";
        native += text_equal(surface, "native");
        ecw += text_equal(surface, "ecw");
    }
    return native <= 1 && ecw <= 1 && native + ecw > 0 && native + ecw == json_array_size(surfaces);
}

int body_api_key(json_t *body, struct api_key_spec *ret, struct error *err)
{
    json_t *name = NULL, *surfaces = NULL, *user_id = NULL, *project_id = NULL, *expiry = NULL;
    if (shape_unpack_strictly(body,
                              MEMBERS({"name", JSON_STRING, true, &name},
                                      {"allowed_surfaces", JSON_ARRAY, true, &surfaces},
                                      {"user_id", JSON_STRING, false, &user_id},
                                      {"project_id", JSON_STRING, false, &project_id},
                                      {"expires_at", JSON_STRING, false, &expiry}),
                              err) < 0)
        return ERR_INVALID;
    struct api_key_spec spec = {json_string_value(name), json_string_value(user_id), surfaces,
                                json_string_value(project_id), json_string_value(expiry)};
    if (!is_printable(spec.name, SIZE_MAX) || count_characters(spec.name) > 128)
        return error_reason(err, ERR_INVALID, REASON_FIELD("name"),
                            "`name` must have 1 to 128 characters, none of them a control");
    if (!surfaces_are_valid(surfaces))
        return error_reason(err, ERR_INVALID, REASON_FIELD("allowed_surfaces"),
                            "`allowed_surfaces` must list \"native\", \"ecw\" or both");
    if (spec.user_id && !uuid_is_valid(spec.user_id))
        return error_reason(err, ERR_INVALID, REASON_FIELD("user_id"), "`user_id` must be a UUID");
    if (spec.project_id && !uuid_is_valid(spec.project_id))
        return error_reason(err, ERR_INVALID, REASON_FIELD("project_id"),
                            "`project_id` must be a UUID");
    if (spec.expires_at && !instant_is_valid(spec.expires_at))
        return error_reason(err, ERR_INVALID, REASON_FIELD("expires_at"),
                            "`expires_at` must be " INSTANT_FORM);
    *ret = spec;
    return 0;
}
