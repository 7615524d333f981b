#include "policy/platform.h"

#include "base/text.h"
#include "settings/settings.h"

#include <string.h>

#define PROFILES_MAX 64
#define PROFILE_NAME_MAX 63
#define EXEMPTIONS "tls_interception_exemptions"
#define HEADER "X-Space-Egress-Profiles"

static bool is_profile_name(const char *name)
{
    return text_is_made_of(name, TEXT_LOWER TEXT_DIGITS "-", PROFILE_NAME_MAX);
}

static int read_list(const json_t *input, const char *name, const char *key, unsigned flags,
                     struct index **ret, struct error *err)
{
    AUTO_FREE char *place = xasprintf("profiles.%s.%s", name, key);
    AUTO_RULES struct rules rules = {0};
    if (rules_from_json(member_of(input, key), place, flags | RULES_NO_WILDCARDS, &rules, err) < 0)
        return ERR_INVALID;
    *ret = index_new(&rules, place);
    return 0;
}

static int read_profile(const char *name, const json_t *input, struct profile *profile,
                        struct error *err)
{
    static const char *const known[] = {"default", "allow", EXEMPTIONS, NULL};
    profile->name = xstrdup(name);
    if (!is_profile_name(name)) {
        text_sanitize(profile->name);
        return error_set(err, ERR_INVALID,
                         "profiles.%.80s: a name has 1 to %d lowercase letters, digits and '-'",
                         profile->name, PROFILE_NAME_MAX);
    }
    AUTO_FREE char *place = xasprintf("profiles.%s", name);
    if (check_members(input, place, known, err) < 0)
        return ERR_INVALID;

    const json_t *is_default = member_of(input, "default");
    if (is_default && !json_is_boolean(is_default))
        return error_set(err, ERR_INVALID, "%s.default: expected true or false", place);
    profile->is_default = json_is_true(is_default);

    if (read_list(input, name, "allow", 0, &profile->allow, err) < 0)
        return ERR_INVALID;
    if (!profile->allow)
        return error_set(err, ERR_INVALID, "%s.allow: expected at least one rule", place);
    return read_list(input, name, EXEMPTIONS, RULES_EXEMPTIONS, &profile->exemptions, err);
}

/* json_parse() never quotes its input, but this is no secret, and a repeated name is worth saying.
 */
static int name_repeated_key(const char *text, struct error *err)
{
    json_error_t problem;
    AUTO_JSON json_t *value = json_loads(text, JSON_REJECT_DUPLICATES, &problem);
    if (value || json_error_code(&problem) != json_error_duplicate_key)
        return ERR_INVALID;
    text_sanitize(problem.text);
    return error_set(err, ERR_INVALID, "line %d, column %d: %s", problem.line, problem.column,
                     problem.text);
}

static int compare_profiles(const void *a, const void *b)
{
    return strcmp(((const struct profile *)a)->name, ((const struct profile *)b)->name);
}

static int read_profiles(const char *text, struct platform *platform, struct error *err)
{
    if (!text[0])
        return 0;
    AUTO_JSON json_t *input = NULL;
    if (json_parse(text, strlen(text), &input, err) < 0)
        return strstr(err->message, "duplicate") ? name_repeated_key(text, err) : ERR_INVALID;
    if (!json_is_object(input) || json_object_size(input) > PROFILES_MAX)
        return error_set(err, ERR_INVALID, "expected an object of at most %d profiles, by name",
                         PROFILES_MAX);

    platform->profiles = xcalloc(json_object_size(input) + 1, sizeof(*platform->profiles));
    const char *name;
    json_t *value;
    json_object_foreach(input, name, value) {
        if (read_profile(name, value, &platform->profiles[platform->profile_count++], err) < 0)
            return ERR_INVALID;
    }
    qsort(platform->profiles, platform->profile_count, sizeof(struct profile), compare_profiles);
    return 0;
}

static int read_setting(const char *setting, const char *text, bool names_too, struct index **ret,
                        struct error *err)
{
    AUTO_RULES struct rules rules = {0};
    if (rules_from_text(text, setting, &rules, err) < 0)
        return ERR_INVALID;
    for (size_t i = 0; i < rules.count && !names_too; i++)
        if (rule_is_for_names(&rules.items[i]))
            return error_set(err, ERR_INVALID, "%s[%zu] (%s): expected a range such as 10.0.0.0/8",
                             setting, i, rules.items[i].name);
    *ret = index_new(&rules, setting);
    return 0;
}

static int read_settings(struct platform *platform, struct error *err)
{
    if (read_profiles(settings.egress_profiles, platform, err) < 0)
        return error_wrap(err, "SPACE_EGRESS_PROFILES");
    if (read_setting("SPACE_EGRESS_DENY", settings.egress_deny, true, &platform->deny, err) < 0 ||
        read_setting("SPACE_EGRESS_TLS_EXEMPT", settings.egress_tls_exempt, true,
                     &platform->exemptions, err) < 0)
        return ERR_INVALID;
    return read_setting("SPACE_GATEWAY_PRIVATE_CIDRS", settings.gateway_private_cidrs, false,
                        &platform->private_ranges, err);
}

int platform_load(struct platform **ret, struct error *err)
{
    struct platform *platform = xcalloc(1, sizeof(*platform));
    if (read_settings(platform, err) < 0) {
        platform_free(platform);
        return ERR_INVALID;
    }
    *ret = platform;
    return 0;
}

void platform_free(struct platform *platform)
{
    if (!platform)
        return;
    for (size_t i = 0; i < platform->profile_count; i++) {
        free(platform->profiles[i].name);
        index_free(platform->profiles[i].allow);
        index_free(platform->profiles[i].exemptions);
    }
    free(platform->profiles);
    index_free(platform->deny);
    index_free(platform->exemptions);
    index_free(platform->private_ranges);
    free(platform);
}

const struct profile *platform_find_profile(const struct platform *platform, const char *name)
{
    for (size_t i = 0; i < platform->profile_count; i++)
        if (text_equal(platform->profiles[i].name, name))
            return &platform->profiles[i];
    return NULL;
}

bool platform_has_profile(const struct platform *platform, const char *name)
{
    return platform_find_profile(platform, name);
}

int platform_choose_profiles(const struct platform *platform, const char *header, json_t **ret,
                             struct error *err)
{
    char signs[PROFILES_MAX] = {0};
    AUTO_FREE char *copy = header ? xstrdup(header) : NULL;
    for (char *rest = copy, *token; (token = strsep(&rest, " "));) {
        if ((token[0] != '+' && token[0] != '-') || !is_profile_name(token + 1))
            return error_set(err, ERR_INVALID,
                             HEADER ": expected +NAME or -NAME, separated by single spaces");
        const struct profile *profile = platform_find_profile(platform, token + 1);
        if (!profile)
            return error_set(err, ERR_INVALID, HEADER ": there is no profile \"%s\"", token + 1);
        char *sign = &signs[profile - platform->profiles];
        if (*sign)
            return error_set(err, ERR_INVALID, HEADER ": \"%s\" is %s", token + 1,
                             *sign == token[0] ? "repeated" : "both added and removed");
        *sign = token[0];
    }

    json_t *names = json_array();
    for (size_t i = 0; i < platform->profile_count; i++)
        if (signs[i] ? signs[i] == '+' : platform->profiles[i].is_default)
            json_array_append_new(names, json_string(platform->profiles[i].name));
    *ret = names;
    return 0;
}
