#include "dialect/maps.h"

#include "base/text.h"

#include <string.h>

struct map_rules {
    const char *name, *reason;
    size_t entries, key_bytes, value_bytes, total_bytes;
    bool strings_only;
};

static const struct map_rules env_rules = {"env", REASON_FIELD("env"), 256, 128, 8192, 65536, true};
static const struct map_rules metadata_rules = {
    "metadata", REASON_FIELD("metadata"), 64, 128, 1024, 16384, false};

static int check_map(json_t *map, const struct map_rules *rules, struct error *err)
{
    if (json_object_size(map) > rules->entries)
        return error_reason(err, ERR_INVALID, rules->reason, "`%s` has more than %zu entries",
                            rules->name, rules->entries);
    size_t total = 0;
    const char *key;
    json_t *value;
    json_object_foreach(map, key, value) {
        if (!json_is_string(value) &&
            (rules->strings_only || !(json_is_integer(value) || json_is_boolean(value))))
            return error_reason(err, ERR_INVALID, REASON_WRONG_SHAPE,
                                "`%s.%.64s` must be a string%s", rules->name, key,
                                rules->strings_only ? "" : ", an integer, true or false");
        if (!*key || strlen(key) > rules->key_bytes)
            return error_reason(err, ERR_INVALID, rules->reason,
                                "keys of `%s` must have 1 to %zu bytes", rules->name,
                                rules->key_bytes);
        if (json_string_length(value) > rules->value_bytes)
            return error_reason(err, ERR_INVALID, rules->reason, "`%s.%s` is over %zu bytes",
                                rules->name, key, rules->value_bytes);
        total += strlen(key) + json_string_length(value);
    }
    if (total > rules->total_bytes)
        return error_reason(err, ERR_INVALID, rules->reason, "`%s` is over %zu bytes in all",
                            rules->name, rules->total_bytes);
    return 0;
}

/* The contract has a rule for a command's names only. A sandbox's need just fit an environment. */
int check_env(json_t *env, bool is_for_command, struct error *err)
{
    if (check_map(env, &env_rules, err) < 0)
        return ERR_INVALID;
    for (void *at = json_object_iter(env); at; at = json_object_iter_next(env, at)) {
        const char *key = json_object_iter_key(at);
        bool is_identifier =
            text_is_made_of(key, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "_", SIZE_MAX) &&
            !strchr(TEXT_DIGITS, *key);
        if (is_for_command ? !is_identifier : strchr(key, '=') != NULL)
            return error_reason(err, ERR_INVALID, env_rules.reason,
                                "`%s` is not a valid name for a variable in `env`", key);
    }
    return 0;
}

int check_metadata(json_t *metadata, struct error *err)
{
    return check_map(metadata, &metadata_rules, err);
}
