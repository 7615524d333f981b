#include "verbs/request.h"

#include "base/text.h"
#include "verbs/units.h"
#include "json/json.h"

#include <string.h>

int request_set_text(json_t *object, const char *key, const char *text, const char *what,
                     struct error *err)
{
    if (json_object_set_new(object, key, json_string(text)) < 0)
        return error_set(err, ERR_INVALID, "%s is not valid UTF-8", what);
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
    const char *cpus = args_get(args, OPTION_CPUS);
    if (cpus) {
        uint64_t count;
        if (!text_to_u64(cpus, INT32_MAX, &count) || count == 0)
            return error_set(err, ERR_INVALID, "--cpus: '%s' is not a whole number from 1", cpus);
        json_object_set_new(resources, "vcpu", json_integer((json_int_t)count));
    }
    if (set_size(resources, "memory_mib", args_get(args, OPTION_MEMORY), err) < 0)
        return error_wrap(err, "--memory");
    if (set_size(resources, "disk_mib", args_get(args, OPTION_DISK), err) < 0)
        return error_wrap(err, "--disk");
    return 0;
}

int request_sandbox(const struct args *args, json_t **ret, struct error *err)
{
    AUTO_JSON json_t *body = json_object();
    if (set_option(body, "template", args_get(args, OPTION_TEMPLATE) ?: "seed", err) < 0 ||
        set_option(body, "name", args_get(args, OPTION_NAME), err) < 0 ||
        set_pairs(add_object(body, "env"), &args->options[OPTION_ENV], true, err) < 0 ||
        set_pairs(add_object(body, "metadata"), &args->options[OPTION_LABEL], false, err) < 0 ||
        set_resources(add_object(body, "resources"), args, err) < 0)
        return error_failure(err->code);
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

    const char *timeout = args_get(args, OPTION_TIMEOUT);
    char duration[DURATION_SIZE];
    if (timeout && units_parse_duration(timeout, duration, err) < 0)
        return error_wrap(err, "--timeout");
    if (set_option(body, "timeout", timeout ? duration : NULL, err) < 0 ||
        set_option(body, "cwd", args_get(args, OPTION_CWD), err) < 0 ||
        set_option(body, "user", args_get(args, OPTION_USER), err) < 0 ||
        set_pairs(add_object(body, "env"), &args->options[OPTION_ENV], true, err) < 0)
        return error_failure(err->code);
    *ret = take(&body);
    return 0;
}
