#include "image/oci.h"

#include "base/text.h"
#include "crypto/sha256.h"

#include <string.h>

/* Part of every digest. Raise it when the same image would give other files. */
#define UNPACKING_REVISION 1
#define LIST_MAX 1024
#define WORKDIR_MAX 4095
#define USER_MAX 256

/* The settings go into `kept` too, in a fixed order, for the digest. */
static int read_text(const json_t *settings, const char *key, size_t max_length, char **ret,
                     json_t *kept, struct error *err)
{
    const json_t *value = json_object_get(settings, key);
    if (value && !json_is_null(value) &&
        (!json_is_string(value) || json_string_length(value) > max_length))
        return error_set(err, ERR_INVALID, "the image's %s must be text of at most %zu bytes", key,
                         max_length);
    *ret = xstrdup(json_string_value(value) ?: "");
    json_array_append_new(kept, json_string(*ret));
    return 0;
}

static int read_list(const json_t *settings, const char *key, char ***ret, size_t *ret_count,
                     json_t *kept, struct error *err)
{
    json_t *value = json_object_get(settings, key);
    /* Old tools wrote a list of one as its item. */
    AUTO_JSON json_t *list = !value || json_is_null(value) ? json_array()
                             : json_is_array(value)        ? json_incref(value)
                                                           : json_pack("[O]", value);
    if (json_array_size(list) > LIST_MAX)
        return error_set(err, ERR_INVALID, "the image's %s has over %d items", key, LIST_MAX);
    *ret = xcalloc(json_array_size(list) + 1, sizeof(**ret));
    size_t i;
    json_array_foreach(list, i, value) {
        if (!json_is_string(value))
            return error_set(err, ERR_INVALID, "the image's %s must be a list of text", key);
        (*ret)[(*ret_count)++] = xstrdup(json_string_value(value));
    }
    json_array_append(kept, list);
    return 0;
}

/* A bare name has no value to give, and a runtime leaves it unset. */
static void drop_bare_variables(Images__Image *image)
{
    size_t count = 0;
    for (size_t i = 0; i < image->n_env; i++) {
        if (image->env[i][0] != '=' && strchr(image->env[i], '='))
            image->env[count++] = image->env[i];
        else
            free(image->env[i]);
    }
    image->n_env = count;
}

static int read_settings(const json_t *settings, Images__Image *image, json_t *kept,
                         struct error *err)
{
    if (read_list(settings, "Env", &image->env, &image->n_env, kept, err) < 0 ||
        read_text(settings, "WorkingDir", WORKDIR_MAX, &image->workdir, kept, err) < 0 ||
        read_text(settings, "User", USER_MAX, &image->user, kept, err) < 0 ||
        read_list(settings, "Entrypoint", &image->entrypoint, &image->n_entrypoint, kept, err) <
            0 ||
        read_list(settings, "Cmd", &image->cmd, &image->n_cmd, kept, err) < 0 ||
        read_list(settings, "Shell", &image->shell, &image->n_shell, kept, err) < 0 ||
        read_list(settings, "OnBuild", &image->triggers, &image->n_triggers, kept, err) < 0)
        return err->code;
    drop_bare_variables(image);
    if (*image->workdir && *image->workdir != '/') {
        AUTO_FREE char *relative = image->workdir;
        image->workdir = xasprintf("/%s", relative);
    }
    if (images__image__get_packed_size(image) > OCI_SETTINGS_MAX_BYTES)
        return error_set(err, ERR_INVALID, "the image's variables and commands are over %zu KiB",
                         OCI_SETTINGS_MAX_BYTES >> 10);
    return 0;
}

static int read_diff_ids(const json_t *input, struct config *config, json_t *kept,
                         struct error *err)
{
    json_t *ids = json_object_get(json_object_get(input, "rootfs"), "diff_ids"), *id;
    if (json_array_size(ids) > OCI_LAYERS_MAX)
        return error_set(err, ERR_INVALID, "the image has over %d layers", OCI_LAYERS_MAX);
    config->diff_ids = xcalloc(json_array_size(ids) + 1, sizeof(*config->diff_ids));
    json_array_foreach(ids, config->layer_count, id) {
        const char *hex = text_after(json_string_value(id) ?: "", "sha256:");
        if (!hex || !digest_is_valid(hex))
            return error_set(err, ERR_INVALID, "the image has a diff_id that is no SHA-256");
        text_copy(config->diff_ids[config->layer_count], DIGEST_SIZE, hex);
        json_array_append(kept, id);
    }
    return 0;
}

int config_parse(const struct buf *text, struct config *out, struct error *err)
{
    AUTO_JSON json_t *input = NULL;
    if (oci_parse(text, "configuration", &input, err) < 0)
        return err->code;
    const char *os = json_get_text(input, "os") ?: "";
    const char *architecture = json_get_text(input, "architecture") ?: "";
    if ((*os && !text_equal(os, "linux")) || (*architecture && !text_equal(architecture, "amd64")))
        return error_set(err, ERR_UNSUPPORTED,
                         "the image is for %.20s/%.20s, and sandboxes are linux/amd64", os,
                         architecture);

    out->image = xmalloc(sizeof(*out->image));
    images__image__init(out->image);
    AUTO_JSON json_t *kept = json_pack("[i]", UNPACKING_REVISION);
    if (read_settings(json_object_get(input, "config"), out->image, kept, err) < 0 ||
        read_diff_ids(input, out, kept, err) < 0)
        return err->code;
    AUTO_FREE char *meaning = json_format(kept);
    out->image->digest = xmalloc(DIGEST_SIZE);
    sha256_hex(meaning, strlen(meaning), out->image->digest);
    return 0;
}

void config_free(struct config *config)
{
    message_free(config->image);
    free(config->diff_ids);
    *config = (struct config){0};
}

void config_format_bare(const char *diff_id, struct buf *out)
{
    if (diff_id)
        buf_printf(out, "{\"rootfs\":{\"diff_ids\":[\"sha256:%s\"]}}", diff_id);
    else
        buf_puts(out, "{}");
}
