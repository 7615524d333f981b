#include "e2b/build_body.h"

#include "base/text.h"
#include "dialect/shape.h"
#include "e2b/template_ref.h"
#include "plan/plan.h"
#include "settings/settings.h"

#include <string.h>

/* E2B's defaults. */
#define USUAL_VCPUS 2
#define USUAL_MEMORY_MIB 1024
#define READY_TIMEOUT_S 600
#define USUAL_IMAGE "e2bdev/base"

#define IMAGE_MAX_BYTES 512
#define USERNAME_MAX_BYTES 256
#define PASSWORD_MAX_BYTES KIB(16)

/* Clients wait for a port with `ss`, which few images have. This does as much as they ask of it. */
#define SS_STAND_IN                                                                           \
    "command -v ss >/dev/null || ss() { only=; for word; do case $word in :*) "               \
    "only=${word#:};; esac; done; cat /proc/net/tcp /proc/net/tcp6 /proc/net/udp "            \
    "/proc/net/udp6 2>/dev/null | while read -r _ near _ state _; do case $state in 0A|07) "  \
    "port=$((0x${near##*:})); [ \"${only:-$port}\" != $port ] || echo \"LISTEN *:$port \";; " \
    "esac; done; }; "

static int parse_size(const json_t *body, json_t **ret, struct error *err)
{
    json_t *vcpus, *memory, *max_vcpus, *max_memory;
    if (shape_unpack(body,
                     MEMBERS({"cpuCount", JSON_INTEGER, false, &vcpus},
                             {"memoryMB", JSON_INTEGER, false, &memory},
                             {"maxCpuCount", JSON_INTEGER, false, &max_vcpus},
                             {"maxMemoryMB", JSON_INTEGER, false, &max_memory}),
                     err) < 0)
        return ERR_INVALID;
    json_int_t vcpu_count =
        json_integer_value(vcpus)
            ?: MIN(USUAL_VCPUS, json_integer_value(max_vcpus) ?: settings.max_vcpus);
    json_int_t memory_mib =
        json_integer_value(memory)
            ?: MIN(USUAL_MEMORY_MIB, json_integer_value(max_memory) ?: settings.max_memory_mib);
    if (shape_check_range(vcpus, REASON_FIELD("cpuCount"), 1, settings.max_vcpus, err) < 0 ||
        shape_check_range(memory, REASON_FIELD("memoryMB"), 128, settings.max_memory_mib, err) <
            0 ||
        shape_check_range(max_vcpus, REASON_FIELD("maxCpuCount"), MAX(vcpu_count, 1),
                          settings.max_vcpus, err) < 0 ||
        shape_check_range(max_memory, REASON_FIELD("maxMemoryMB"), MAX(memory_mib, 128),
                          settings.max_memory_mib, err) < 0)
        return ERR_INVALID;
    /* Null takes away the bounds of the template that it is built from. */
    *ret = json_pack("{s:I, s:I, s:O?, s:O?}", "vcpus", vcpu_count, "memory_mib", memory_mib,
                     "max_vcpus", max_vcpus, "max_memory_mib", max_memory);
    return 0;
}

int e2b_body_reservation(const json_t *body, char **ret_name, json_t **ret, struct error *err)
{
    json_t *name, *alias, *given_tags, *min_free, *team;
    AUTO_FREE char *reference = NULL;
    AUTO_JSON json_t *size = NULL, *tags = NULL;
    if (shape_unpack(body,
                     MEMBERS({"name", JSON_STRING, false, &name},
                             {"alias", JSON_STRING, false, &alias},
                             {"tags", JSON_ARRAY, false, &given_tags},
                             {"minFreeDiskMb", JSON_INTEGER, false, &min_free},
                             {"teamID", JSON_STRING, false, &team}),
                     err) < 0 ||
        e2b_template_reference(json_string_value(name ?: alias) ?: "", &reference, err) < 0 ||
        shape_check_range(min_free, REASON_FIELD("minFreeDiskMb"), 0, BUILD_DISK_MAX_MIB / 2, err) <
            0 ||
        parse_size(body, &size, err) < 0)
        return ERR_INVALID;
    if (team)
        return error_set(err, ERR_INVALID, "Spaceport does not support teams: leave `teamID` out");
    if (strchr(reference, '@'))
        return error_set(err, ERR_INVALID, "`name` is NAME or NAME:TAG, with no digest");

    char *tag = reference;
    strsep(&tag, ":");
    AUTO_JSON json_t *all = json_deep_copy(given_tags) ?: json_array();
    if (tag || json_array_size(all) == 0)
        json_array_insert_new(all, 0, json_string(tag ?: "latest"));
    if (e2b_tags(all, &tags, err) < 0)
        return ERR_INVALID;
    *ret_name = take(&reference);
    *ret = json_pack("{s:O, s:O, s:I}", "tags", tags, "default_size", size, "min_free_mib",
                     json_integer_value(min_free));
    return 0;
}

/* Google's registries take a service account's key as a password. */
static int parse_login(const json_t *given, json_t **ret, struct error *err)
{
    const char *type = json_get_text(given, "type") ?: "";
    bool is_aws = text_equal(type, "aws"), is_gcp = text_equal(type, "gcp");
    if (!is_aws && !is_gcp && !text_equal(type, "registry"))
        return error_set(err, ERR_INVALID, "`type` must be registry, aws or gcp");
    const char *user_key = is_aws ? "awsAccessKeyId" : "username";
    const char *password_key = is_aws   ? "awsSecretAccessKey"
                               : is_gcp ? "serviceAccountJson"
                                        : "password";
    const char *user = is_gcp ? "_json_key" : json_get_text(given, user_key) ?: "";
    const char *password = json_get_text(given, password_key) ?: "";
    const char *region = is_aws ? json_get_text(given, "awsRegion") ?: "" : NULL;

    AUTO_FREE char *clean_user = xstrdup(user);
    text_sanitize(clean_user);
    if (!*user || strlen(user) > USERNAME_MAX_BYTES || !text_equal(user, clean_user))
        return error_set(err, ERR_INVALID, "`%s` has 1 to %d bytes, and no control character",
                         user_key, USERNAME_MAX_BYTES);
    if (!*password || strlen(password) > PASSWORD_MAX_BYTES)
        return error_set(err, ERR_INVALID, "`%s` has 1 byte to 16 KiB", password_key);
    if (region && !text_is_made_of(region, TEXT_LOWER TEXT_DIGITS "-", 32))
        return error_set(err, ERR_INVALID, "`awsRegion` must be a region, such as eu-west-1");
    *ret = json_pack("[{s:s, s:s, s:s*}]", "username", user, "password", password, "aws_region",
                     region);
    return 0;
}

static int parse_plan(const json_t *body, struct build_spec *spec, struct error *err)
{
    const char *image = json_get_text(body, "fromImage") ?: "";
    const char *given = json_get_text(body, "fromTemplate") ?: "";
    if (*image && *given)
        return error_set(err, ERR_INVALID, "give `fromImage` or `fromTemplate`, not both");
    if (strlen(image) > IMAGE_MAX_BYTES)
        return error_set(err, ERR_INVALID, "`fromImage` has at most %d bytes", IMAGE_MAX_BYTES);
    bool is_usual =
        !*image || text_equal(image, USUAL_IMAGE) || text_equal(image, USUAL_IMAGE ":latest");
    AUTO_FREE char *template = NULL;
    if (is_usual && e2b_template_reference(*given ? given : "base", &template, err) < 0)
        return error_wrap(err, "fromTemplate");
    return plan_from_e2b(image, template, json_object_get(body, "steps"), &spec->plan, err);
}

static int set_command(const json_t *body, const char *field, const char *key, json_t *settings_out,
                       struct error *err)
{
    const char *text = json_get_text(body, field) ?: "";
    if (strlen(text) > BUILD_COMMAND_MAX_BYTES)
        return error_set(err, ERR_INVALID, "`%s` has at most %d bytes", field,
                         BUILD_COMMAND_MAX_BYTES);
    if (!*text)
        return 0;
    AUTO_FREE char *command = xasprintf("%s%s", strstr(text, "ss -") ? SS_STAND_IN : "", text);
    json_object_set_new(settings_out, key, plan_login_argv(command));
    json_object_set_new(settings_out, "ready_timeout_s", json_integer(READY_TIMEOUT_S));
    return 0;
}

int e2b_body_build(const json_t *body, json_t *reservation, struct build_spec *spec,
                   json_t **ret_logins, struct error *err)
{
    json_t *registry, *force;
    spec->tags = json_incref(json_object_get(reservation, "tags"));
    spec->settings = json_copy(json_object_get(reservation, "default_size"));
    if (shape_unpack(
            body,
            MEMBERS({"fromImage", JSON_STRING, false, NULL},
                    {"fromTemplate", JSON_STRING, false, NULL},
                    {"fromImageRegistry", JSON_OBJECT, false, &registry},
                    {"force", JSON_TRUE, false, &force}, {"steps", JSON_ARRAY, false, NULL},
                    {"startCmd", JSON_STRING, false, NULL}, {"readyCmd", JSON_STRING, false, NULL}),
            err) < 0 ||
        parse_plan(body, spec, err) < 0 ||
        set_command(body, "startCmd", "start", spec->settings, err) < 0 ||
        set_command(body, "readyCmd", "ready", spec->settings, err) < 0)
        return ERR_INVALID;
    if (registry && parse_login(registry, ret_logins, err) < 0)
        return error_wrap(err, "fromImageRegistry");

    spec->logins = *ret_logins;
    spec->is_forced = json_is_true(force);
    spec->vcpus = json_integer_value(json_object_get(spec->settings, "vcpus"));
    spec->memory_mib = MAX(json_integer_value(json_object_get(spec->settings, "memory_mib")),
                           settings.default_memory_mib);
    spec->min_free_mib = json_integer_value(json_object_get(reservation, "min_free_mib"));
    return 0;
}
