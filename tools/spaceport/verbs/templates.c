#include "verbs/verbs.h"

#include "base/text.h"
#include "client/reply.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "json/json.h"

#include <string.h>

#define SHORT_DIGEST_LENGTH 12

bool template_fits_path(const char *text)
{
    return text_is_made_of(text, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-", 255) &&
           !text_equal(text, ".") && !text_equal(text, "..");
}

/* The path of the template, tag or release that the word names. NULL if it is malformed. */
static char *path_of(const char *word, struct error *err)
{
    const char *rest = word + strcspn(word, ":@");
    AUTO_FREE char *name = xstrndup(word, (size_t)(rest - word));
    const char *tag = text_after(rest, ":"), *digest = text_after(rest, "@sha256:");
    if (!template_fits_path(name) || (*rest && !template_fits_path(tag ?: digest ?: ""))) {
        error_fill(err, ERR_INVALID, "", "'%s' is not NAME, NAME:TAG or NAME@sha256:DIGEST", word);
        return NULL;
    }
    if (!*rest)
        return xasprintf("/v1/templates/%s", name);
    return xasprintf("/v1/templates/%s/%s/%s", name, tag ? "tags" : "releases", tag ?: digest);
}

static int get_template(struct client *client, const char *name, json_t **ret, struct error *err)
{
    if (!template_fits_path(name))
        return error_set(err, ERR_INVALID, "'%s' is not a template's name, with no tag", name);
    AUTO_FREE char *path = path_of(name, err);
    return client_call(client, "GET", path, NULL, ret, err);
}

static void add_variant(struct table *table, const json_t *variant)
{
    AUTO_FREE char *digest =
        xasprintf("%.*s", SHORT_DIGEST_LENGTH, reply_text(variant, "content_hash"));
    table_add(table, reply_text(variant, "name"));
    table_add(table, reply_text(variant, "tag"));
    table_add(table, digest);
    table_add_bytes(table, reply_count(variant, "artifact_size_bytes"));
    table_add_age(table, reply_text(variant, "built_at"));
    table_add(table, json_is_true(json_object_get(variant, "shared")) ? "shared" : "organization");
}

int verb_template_ls(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *templates = NULL;
    int result = args->operands.count
                     ? get_template(client, args->operands.items[0], &templates, err)
                     : client_list(client, "/v1/templates", &templates, err);
    if (result < 0)
        return result;
    if (args->operands.count)
        templates = json_pack("[o]", templates);

    AUTO_JSON json_t *variants = json_array();
    for (size_t i = 0; i < json_array_size(templates); i++) {
        json_t *template = json_array_get(templates, i),
               *own = json_object_get(template, "variants");
        for (size_t v = 0; v < json_array_size(own); v++)
            json_object_set(json_array_get(own, v), "name", json_object_get(template, "name"));
        json_array_extend(variants, own);
    }
    if (verb_print_plainly(args, variants, "reference"))
        return 0;

    struct table table =
        table_start((const char *[]){"NAME", "TAG", "DIGEST", "SIZE", "CREATED", "OWNER", NULL});
    for (size_t i = 0; i < json_array_size(variants); i++)
        add_variant(&table, json_array_get(variants, i));
    table_finish(&table);
    return 0;
}

int verb_template_inspect(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *template = NULL;
    int result = get_template(client, args->operands.items[0], &template, err);
    if (result == 0)
        print_json(template);
    return result;
}

static int change(struct client *client, const struct args *args, const char *method,
                  const char *word, const json_t *body, struct error *err)
{
    AUTO_FREE char *path = path_of(word, err);
    if (!path)
        return ERR_INVALID;
    AUTO_FREE char *target =
        xasprintf("%s%s", path, args_get(args, OPTION_SHARED) ? "?shared=true" : "");
    return client_call(client, method, target, body, NULL, err);
}

int verb_template_tag(struct client *client, const struct args *args, struct error *err)
{
    const char **words = args->operands.items;
    if (strchr(words[1], '@'))
        return error_set(err, ERR_INVALID, "'%s' is not NAME or NAME:TAG", words[1]);
    AUTO_FREE char *target = xasprintf("%s%s", words[1], strchr(words[1], ':') ? "" : ":latest");
    AUTO_JSON json_t *body = json_object();
    int result = request_set_text(body, "source", words[0], "the source", err)
                     ?: change(client, args, "PUT", target, body, err);
    if (result == 0)
        print_line(target);
    return result;
}

static int remove_one(struct client *client, const char *word, const void *args, struct error *err)
{
    if (change(client, args, "DELETE", word, NULL, err) < 0)
        return error_wrap(err, "cannot remove %s", word);
    return 0;
}

int verb_template_rm(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return verb_each(client, args, remove_one, args);
}
