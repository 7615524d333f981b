#include "state.h"

#include "base/id.h"
#include "base/text.h"
#include "owners.h"
#include "settings/settings.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define STATE_VERSION 1
#define STATE_MAX_BYTES KIB(64)

int state_parse(char *text, json_t **ret, struct error *err)
{
    /* jansson's message quotes the text, which may be a secret. */
    json_error_t problem;
    AUTO_JSON json_t *object = json_loads(text_trim(text), JSON_REJECT_DUPLICATES, &problem);
    if (!object)
        return error_set(err, ERR_PROTOCOL, "malformed JSON in line %d", problem.line);
    json_int_t version = json_integer_value(json_object_get(object, "version"));
    if (version > STATE_VERSION)
        return error_set(err, ERR_PROTOCOL, "version %lld needs a later release of Spaceport",
                         version);
    if (version != STATE_VERSION)
        return error_set(err, ERR_PROTOCOL, "no valid \"version\"");
    *ret = take(&object);
    return 0;
}

int state_read(const char *path, json_t **ret, struct error *err)
{
    AUTO_BUF struct buf content = {0};
    int rc = fs_read(AT_FDCWD, path, STATE_MAX_BYTES, &content, err);
    if (rc < 0)
        return rc;
    AUTO_FREE char *text = buf_take(&content);
    return state_parse(text, ret, err) < 0 ? error_wrap(err, "%s", path) : 0;
}

int state_write(const char *path, json_t *object, mode_t mode, enum fs_durability durability,
                struct error *err)
{
    AUTO_JSON json_t *file = json_pack("{s:i}", "version", STATE_VERSION);
    json_object_update_new(file, object);
    AUTO_FREE char *dump = json_dumps(file, JSON_INDENT(2));
    AUTO_FREE char *text = xasprintf("%s\n", dump);
    return fs_replace(AT_FDCWD, path, text, strlen(text), mode, durability, err);
}

static int get_text(json_t *object, const char *key, const char *alphabet, char *out, size_t size,
                    struct error *err)
{
    const char *text = json_string_value(json_object_get(object, key));
    if (!text || !text_is_made_of(text, alphabet, size - 1))
        return error_set(err, ERR_PROTOCOL, "no valid \"%s\"", key);
    text_copy(out, size, text);
    return 0;
}

static int get_port(json_t *object, const char *key, uint16_t *ret, struct error *err)
{
    json_int_t port = json_integer_value(json_object_get(object, key));
    if (port < 1 || port > UINT16_MAX)
        return error_set(err, ERR_PROTOCOL, "\"%s\" must be from 1 to 65535", key);
    *ret = (uint16_t)port;
    return 0;
}

int config_decode(json_t *object, struct config *ret, struct error *err)
{
    struct config config = {0};
    if (get_text(object, "id", TEXT_HEX, config.id, sizeof(config.id), err) < 0 ||
        get_port(object, "api_port", &config.api_port, err) < 0 ||
        get_port(object, "data_port", &config.data_port, err) < 0 ||
        (json_object_get(object, "tls_port") &&
         get_port(object, "tls_port", &config.tls_port, err) < 0))
        return ERR_PROTOCOL;
    json_int_t base = json_integer_value(json_object_get(object, "uid_base"));
    if (!owners_is_block(base))
        return error_set(err, ERR_PROTOCOL, "no valid \"uid_base\"");
    config.uid_base = (uint32_t)base;
    const json_t *objects = json_object_get(object, "objects");
    if (objects && (!json_is_string(objects) ||
                    !text_copy(config.objects, sizeof(config.objects), json_string_value(objects))))
        return error_set(err, ERR_PROTOCOL, "no valid \"objects\"");
    *ret = config;
    return 0;
}

int config_load(struct stack *stack, struct error *err)
{
    const char *path = DIR_PATH(stack, "stack.json");
    AUTO_JSON json_t *object = NULL;
    int rc = state_read(path, &object, err);
    if (rc < 0)
        return rc;
    if (config_decode(object, &stack->config, err) < 0)
        return error_wrap(err, "%s", path);
    stack->has_config = true;
    return 0;
}

int config_save(struct stack *stack, struct error *err)
{
    const struct config *config = &stack->config;
    json_t *object = json_pack("{s:s, s:I, s:i, s:i}", "id", config->id, "uid_base",
                               (json_int_t)config->uid_base, "api_port", config->api_port,
                               "data_port", config->data_port);
    if (config->tls_port)
        json_object_set_new(object, "tls_port", json_integer(config->tls_port));
    if (config->objects[0])
        json_object_set_new(object, "objects", json_string(config->objects));
    int rc = state_write(DIR_PATH(stack, "stack.json"), object, 0644, FS_SYNCED, err);
    stack->has_config |= rc == 0;
    return rc;
}

int secrets_load(struct stack *stack, struct error *err)
{
    const char *path = DIR_PATH(stack, "secrets.json");
    struct secrets *secrets = &stack->secrets;
    AUTO_JSON json_t *object = NULL;
    int rc = state_read(path, &object, err);
    if (rc < 0)
        return rc;
    if (get_text(object, "postgres", TEXT_HEX, secrets->postgres, sizeof(secrets->postgres), err) ||
        get_text(object, "redis", TEXT_HEX, secrets->redis, sizeof(secrets->redis), err) ||
        (json_object_get(object, "tokens") &&
         get_text(object, "tokens", TEXT_HEX, secrets->tokens, sizeof(secrets->tokens), err)))
        return error_wrap(err, "%s", path);
    return 0;
}

static void generate_password(char out[65])
{
    unsigned char bytes[32];
    random_bytes(bytes, sizeof(bytes));
    text_hex(out, bytes, sizeof(bytes));
    explicit_bzero(bytes, sizeof(bytes));
}

int secrets_save(const struct stack *stack, struct error *err)
{
    const struct secrets *secrets = &stack->secrets;
    json_t *object = json_pack("{s:s, s:s, s:s}", "postgres", secrets->postgres, "redis",
                               secrets->redis, "tokens", secrets->tokens);
    return state_write(DIR_PATH(stack, "secrets.json"), object, 0600, FS_SYNCED, err);
}

int secrets_complete(struct stack *stack, struct error *err)
{
    struct secrets *secrets = &stack->secrets;
    if (*secrets->tokens)
        return 0;
    generate_password(secrets->tokens);
    return secrets_save(stack, err);
}

int secrets_create(struct stack *stack, struct error *err)
{
    stack->secrets = (struct secrets){0};
    generate_password(stack->secrets.postgres);
    generate_password(stack->secrets.redis);
    return secrets_complete(stack, err);
}

int access_decode(json_t *object, struct stack_access *ret, struct error *err)
{
    static const char alphabet[] = TEXT_LOWER TEXT_UPPER TEXT_DIGITS ":/[]._-";
    struct stack_access access = {0};
    if (get_text(object, "api_url", alphabet, access.api_url, sizeof(access.api_url), err) ||
        get_text(object, "data_plane_url", alphabet, access.data_plane_url,
                 sizeof(access.data_plane_url), err) ||
        get_text(object, "token", alphabet, access.token, sizeof(access.token), err))
        return ERR_PROTOCOL;
    *ret = access;
    return 0;
}

int access_save(const struct stack *stack, const struct stack_access *access, struct error *err)
{
    const char *path = DIR_PATH(stack, "access.json");
    uid_t owner = owners_sudo_user();
    struct stat before;
    if (owner == 0 && lstat(path, &before) == 0)
        owner = before.st_uid;

    json_t *object = json_pack("{s:s, s:s, s:s}", "api_url", access->api_url, "data_plane_url",
                               access->data_plane_url, "token", access->token);
    int rc = state_write(path, object, 0600, FS_SYNCED, err);
    if (rc == 0 && lchown(path, owner, (gid_t)-1) < 0)
        return error_errno(err, errno, "give %s to user %u", path, owner);
    return rc;
}

int stack_read_access(const char *dir, struct stack_access *ret, struct error *err)
{
    dir = dir ?: settings.dir;
    AUTO_FREE char *path = xasprintf("%s/access.json", dir);
    if (access(path, R_OK) < 0) {
        if (errno == ENOENT)
            return error_set(err, ERR_NOT_FOUND,
                             "there is no stack in %s; start one with `sudo spaceport up`", dir);
        if (errno == EACCES)
            return error_set(err, ERR_FORBIDDEN,
                             "the key of the stack in %s is closed to this user; use sudo", dir);
    }
    AUTO_JSON json_t *object = NULL;
    int rc = state_read(path, &object, err);
    if (rc < 0)
        return rc;
    return access_decode(object, ret, err) < 0 ? error_wrap(err, "%s", path) : 0;
}
