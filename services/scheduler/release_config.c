#include "release_config.h"

#include "base/message.h"

#include <string.h>

#define CONFIG_VERSION 1
#define READY_TIMEOUT_S 120
#define READY_TIMEOUT_MAX_S 600
#define ITEMS_MAX 1024
/* Those of all of a node's pools go in one message. */
#define RELEASE_MAX_BYTES KIB(48)

static int read_text(const json_t *config, const char *key, char **ret, struct error *err)
{
    const json_t *value = json_object_get(config, key);
    if (json_is_string(value))
        *ret = xstrdup(json_string_value(value));
    else if (value && !json_is_null(value))
        return error_set(err, ERR_INVALID, "`%s` must be a string", key);
    return 0;
}

static int read_argv(const json_t *config, const char *key, char ***argv, size_t *count,
                     struct error *err)
{
    const json_t *words = json_object_get(config, key);
    if (words && !json_is_null(words) &&
        (!json_is_array(words) || json_array_size(words) > ITEMS_MAX))
        return error_set(err, ERR_INVALID, "`%s` must be an array of at most %d strings", key,
                         ITEMS_MAX);
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        if (!word || (i == 0 && !*word))
            return error_set(err, ERR_INVALID, "`%s` must be a program and its arguments", key);
        *argv = xreallocarray(*argv, i + 1, sizeof(**argv));
        (*argv)[(*count)++] = xstrdup(word);
    }
    return 0;
}

static int read_env(json_t *env, Guest__Defaults *defaults, struct error *err)
{
    if (env && !json_is_null(env) && (!json_is_object(env) || json_object_size(env) > ITEMS_MAX))
        return error_set(err, ERR_INVALID, "`env` must be an object of at most %d strings",
                         ITEMS_MAX);
    const char *name;
    json_t *value;
    json_object_foreach(env, name, value) {
        if (!*name || strchr(name, '=') || !json_is_string(value))
            return error_set(err, ERR_INVALID, "`env` has a malformed variable, \"%.64s\"", name);
        Guest__Variable *variable = xmalloc(sizeof(*variable));
        guest__variable__init(variable);
        variable->name = xstrdup(name);
        variable->value = xstrdup(json_string_value(value));
        defaults->env =
            xreallocarray(defaults->env, defaults->n_env + 1, sizeof(Guest__Variable *));
        defaults->env[defaults->n_env++] = variable;
    }
    return 0;
}

/* Leaves *ret alone if the member is missing. */
static int read_number(const json_t *config, const char *key, int min, int max, uint32_t *ret,
                       struct error *err)
{
    const json_t *value = json_object_get(config, key);
    json_int_t number = json_integer_value(value);
    if (value && (number < min || number > max))
        return error_set(err, ERR_INVALID, "`%s` must be a whole number from %d to %d", key, min,
                         max);
    if (value)
        *ret = (uint32_t)number;
    return 0;
}

static int read_config(const json_t *config, Node__Release *release, struct error *err)
{
    Guest__Defaults *defaults = release->defaults;
    uint32_t size;
    if (json_integer_value(json_object_get(config, "version")) != CONFIG_VERSION)
        return error_set(err, ERR_INVALID, "only version %d is known here", CONFIG_VERSION);
    int result =
        read_env(json_object_get(config, "env"), defaults, err)
            ?: read_text(config, "user", &defaults->user, err)
            ?: read_text(config, "workdir", &defaults->workdir, err)
            ?: read_argv(config, "start", &release->start, &release->n_start, err)
            ?: read_argv(config, "ready", &release->ready, &release->n_ready, err)
            ?: read_number(config, "ready_timeout_s", 1, READY_TIMEOUT_MAX_S, &release->ready_timeout_s, err)
            ?: read_number(config, "vcpus", 1, 32, &size, err)
            ?: read_number(config, "memory_mib", 128, 1048576, &size, err);
    if (result < 0)
        return result;
    if (*defaults->workdir && *defaults->workdir != '/')
        return error_set(err, ERR_INVALID, "`workdir` must be an absolute path");
    if (node__release__get_packed_size(release) > RELEASE_MAX_BYTES)
        return error_set(err, ERR_INVALID, "its variables and commands take over %zu KiB",
                         RELEASE_MAX_BYTES / KIB(1));
    return 0;
}

int release_from_config(const char *capture_id, const json_t *config, Node__Release **ret,
                        struct error *err)
{
    AUTO_MESSAGE Node__Release *release = xmalloc(sizeof(*release));
    node__release__init(release);
    release->disk_snapshot_id = xstrdup(capture_id);
    release->ready_timeout_s = READY_TIMEOUT_S;
    release->defaults = xmalloc(sizeof(*release->defaults));
    guest__defaults__init(release->defaults);
    if (read_config(config, release, err) < 0)
        return error_wrap(err, "the release's config");
    *ret = take(&release);
    return 0;
}

int release_from_columns(const char *capture_id, const char *config, Node__Release **ret,
                         struct error *err)
{
    *ret = NULL;
    if (!capture_id || !config)
        return 0;
    AUTO_JSON json_t *parsed = NULL;
    return json_parse(config, strlen(config), &parsed, err)
               ?: release_from_config(capture_id, parsed, ret, err);
}
