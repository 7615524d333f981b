#include "verbs/request.h"

#include "base/text.h"
#include "verbs/typed_file.h"
#include "verbs/units.h"
#include "json/json.h"

#include <inttypes.h>
#include <string.h>

/* The most that the API takes in a request. */
#define FILE_MAX_BYTES MIB(2)

int request_set_text(json_t *object, const char *key, const char *text, const char *what,
                     struct error *err)
{
    if (json_object_set_new(object, key, json_string(text)) < 0)
        return error_set(err, ERR_INVALID, "%s is not valid UTF-8", what);
    return 0;
}

int request_set_number(json_t *object, const char *key, const struct args *args,
                       enum option_id option, uint64_t min, struct error *err)
{
    const char *text = args_get(args, option);
    uint64_t number;
    if (!text)
        return 0;
    if (!text_to_u64(text, INT32_MAX, &number) || number < min)
        return error_set(err, ERR_INVALID, "--%s: '%s' is not a whole number from %" PRIu64,
                         args_name(option), text, min);
    json_object_set_new(object, key, json_integer((json_int_t)number));
    return 0;
}

int request_set_duration(json_t *object, const char *key, const struct args *args,
                         enum option_id option, struct error *err)
{
    const char *text = args_get(args, option);
    char duration[DURATION_SIZE];
    if (!text)
        return 0;
    if (units_parse_duration(text, duration, err) < 0)
        return error_wrap(err, "--%s", args_name(option));
    json_object_set_new(object, key, json_string(duration));
    return 0;
}

int request_read_file(const struct args *args, enum option_id option, json_t **ret,
                      struct error *err)
{
    const char *path = args_get(args, option);
    AUTO_BUF struct buf text = {0};
    AUTO_JSON json_t *value = NULL;
    if (typed_file_read(path, FILE_MAX_BYTES, &text, err) < 0)
        return error_wrap(err, "--%s", args_name(option));
    if (json_parse(buf_text(&text), text.length, &value, err) < 0)
        return error_wrap(err, "--%s %s", args_name(option), path);
    if (!json_is_object(value))
        return error_set(err, ERR_INVALID, "--%s %s: not a JSON object", args_name(option), path);
    *ret = take(&value);
    return 0;
}

static int set_option(json_t *body, const char *key, const char *value, struct error *err)
{
    AUTO_FREE char *what = xasprintf("--%s", key);
    return value ? request_set_text(body, key, value, what, err) : 0;
}

static json_t *add_object(json_t *body, const char *key)
{
    json_object_set_new(body, key, json_object());
    return json_object_get(body, key);
}

/* As with docker, `-e KEY` passes on our own variable if there is one, and a label's value may be
 * left out. */
static int set_pairs(json_t *object, const struct words *pairs, bool is_env, struct error *err)
{
    const char *what = is_env ? "--env" : "--label";
    for (size_t i = 0; i < pairs->count; i++) {
        const char *pair = pairs->items[i];
        size_t key_length = strcspn(pair, "=");
        if (key_length == 0)
            return error_set(err, ERR_INVALID, "%s needs a key before the '='", what);
        AUTO_FREE char *key = xstrndup(pair, key_length);
        const char *value = is_env ? getenv(key) : "";
        if (pair[key_length])
            value = pair + key_length + 1;
        if (value && request_set_text(object, key, value, what, err) < 0)
            return error_failure(err->code);
    }
    return 0;
}

static int set_size(json_t *resources, const char *key, const char *text, struct error *err)
{
    uint64_t mib;
    if (!text)
        return 0;
    if (units_parse_size(text, &mib, err) < 0)
        return error_failure(err->code);
    json_object_set_new(resources, key, json_integer((json_int_t)mib));
    return 0;
}

static int set_resources(json_t *resources, const struct args *args, struct error *err)
{
    if (request_set_number(resources, "vcpu", args, OPTION_CPUS, 1, err) < 0)
        return error_failure(err->code);
    if (set_size(resources, "memory_mib", args_get(args, OPTION_MEMORY), err) < 0)
        return error_wrap(err, "--memory");
    if (set_size(resources, "disk_mib", args_get(args, OPTION_DISK), err) < 0)
        return error_wrap(err, "--disk");
    return 0;
}

/* Leaves *ret alone if no option asks for idle rules. */
static int make_lifecycle(const struct args *args, json_t **ret, struct error *err)
{
    const char *timeout = args_get(args, OPTION_IDLE_TIMEOUT);
    const char *action = args_get(args, OPTION_IDLE_ACTION);
    if (args_exclude(args, OPTION_IDLE_TIMEOUT, OPTION_LIFECYCLE, err) < 0)
        return error_failure(err->code);
    if (action && (!timeout || text_equal(timeout, "never")))
        return error_set(err, ERR_INVALID, "--idle-action needs a time in --idle-timeout");
    if (args_get(args, OPTION_LIFECYCLE))
        return request_read_file(args, OPTION_LIFECYCLE, ret, err);
    if (!timeout)
        return 0;
    if (text_equal(timeout, "never")) {
        *ret = json_object();
        return 0;
    }

    action = action ?: "suspend";
    bool wakes = text_equal(action, "pause") || text_equal(action, "suspend");
    if (!wakes && !text_equal(action, "stop") && !text_equal(action, "delete"))
        return error_set(err, ERR_INVALID,
                         "--idle-action: '%s' is not pause, suspend, stop or delete", action);
    AUTO_JSON json_t *stage =
        json_pack("{s:s, s:s}", "condition_set", "access_idle", "action", action);
    if (request_set_duration(stage, "at", args, OPTION_IDLE_TIMEOUT, err) < 0)
        return error_failure(err->code);
    *ret = json_pack("{s:{s:{s:s, s:s}}, s:[O]}", "condition_sets", "access_idle", "kind",
                     "inactivity", "activity_source", "access", "stages", stage);
    if (wakes)
        json_object_set_new(*ret, "wake", json_pack("{s:[s]}", "on", "access"));
    return 0;
}

int request_sandbox(const struct args *args, json_t **ret, struct error *err)
{
    AUTO_JSON json_t *body = json_object();
    AUTO_JSON json_t *lifecycle = NULL;
    const char *template = args_get(args, OPTION_TEMPLATE);
    if (!template && !args_get(args, OPTION_FROM_SNAPSHOT))
        template = "seed";
    if (args_exclude(args, OPTION_TEMPLATE, OPTION_FROM_SNAPSHOT, err) < 0 ||
        set_option(body, "template", template, err) < 0 ||
        set_option(body, "name", args_get(args, OPTION_NAME), err) < 0 ||
        set_pairs(add_object(body, "env"), &args->options[OPTION_ENV], true, err) < 0 ||
        set_pairs(add_object(body, "metadata"), &args->options[OPTION_LABEL], false, err) < 0 ||
        set_resources(add_object(body, "resources"), args, err) < 0 ||
        make_lifecycle(args, &lifecycle, err) < 0)
        return error_failure(err->code);
    if (lifecycle)
        json_object_set(body, "auto_lifecycle", lifecycle);
    *ret = take(&body);
    return 0;
}

int request_update(const struct args *args, const json_t *sandbox, json_t **ret, struct error *err)
{
    AUTO_JSON json_t *body = json_object();
    if (set_option(body, "name", args_get(args, OPTION_NAME), err) < 0)
        return error_failure(err->code);
    const struct words *added = &args->options[OPTION_LABEL];
    const struct words *removed = &args->options[OPTION_UNLABEL];
    if (added->count + removed->count > 0) {
        /* The API replaces the metadata whole. */
        json_t *metadata = add_object(body, "metadata");
        json_object_update(metadata, json_object_get(sandbox, "metadata"));
        for (size_t i = 0; i < removed->count; i++)
            json_object_del(metadata, removed->items[i]);
        if (set_pairs(metadata, added, false, err) < 0)
            return error_failure(err->code);
    }

    AUTO_JSON json_t *resources = json_object();
    AUTO_JSON json_t *lifecycle = NULL;
    if (set_resources(resources, args, err) < 0 || make_lifecycle(args, &lifecycle, err) < 0)
        return error_failure(err->code);
    if (json_object_size(resources) > 0)
        json_object_set(body, "resources", resources);
    if (lifecycle)
        json_object_set_new(body, "auto_lifecycle",
                            json_pack("{s:s, s:O}", "mode", "set", "policy", lifecycle));
    *ret = take(&body);
    return 0;
}

int request_command(const struct args *args, json_t **ret, struct error *err)
{
    AUTO_JSON json_t *body = json_pack("{s:[]}", "command");
    json_t *argv = json_object_get(body, "command");
    for (size_t i = 0; i < args->command.count; i++)
        if (json_array_append_new(argv, json_string(args->command.items[i])) < 0)
            return error_set(err, ERR_INVALID, "word %zu of the command is not valid UTF-8", i + 1);

    if (request_set_duration(body, "timeout", args, OPTION_TIMEOUT, err) < 0 ||
        set_option(body, "cwd", args_get(args, OPTION_CWD), err) < 0 ||
        set_option(body, "user", args_get(args, OPTION_USER), err) < 0 ||
        set_pairs(add_object(body, "env"), &args->options[OPTION_ENV], true, err) < 0)
        return error_failure(err->code);
    *ret = take(&body);
    return 0;
}
