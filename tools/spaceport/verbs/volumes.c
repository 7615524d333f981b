#include "verbs/volumes.h"

#include "base/id.h"
#include "base/text.h"
#include "client/reply.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "verbs/units.h"
#include "verbs/verbs.h"
#include "json/json.h"

#include <string.h>

#define DEFAULT_SIZE "10G"

static const struct kind kind_volume = {"volume", "", "volume_id", "name"};
static const struct kind kind_volume_snapshot = {"snapshot", "", "id", "label"};

static int list_volumes(struct client *client, json_t **ret, struct error *err)
{
    AUTO_JSON json_t *all = json_array();
    for (char after[UUID_SIZE] = "";;) {
        AUTO_FREE char *path = xasprintf("/v1/volumes?after=%s", after);
        AUTO_JSON json_t *page = NULL;
        if (client_call(client, "GET", path, NULL, &page, err) < 0)
            return error_failure(err->code);
        json_array_extend(all, json_object_get(page, "volumes"));
        const char *next = reply_text(page, "next_after");
        if (!uuid_is_valid(next) || strcmp(next, after) <= 0)
            break;
        text_copy(after, sizeof(after), next);
    }
    *ret = take(&all);
    return 0;
}

static int resolve(struct client *client, const struct kind *kind, const char *word,
                   char id[ID_SIZE], struct error *err)
{
    if (uuid_is_valid(word)) {
        text_copy(id, ID_SIZE, word);
        return 0;
    }
    AUTO_JSON json_t *items = NULL;
    int result = kind == &kind_volume ? list_volumes(client, &items, err)
                                      : client_list(client, "/v1/volume-snapshots", &items, err);
    return result ?: resolve_among(kind, items, word, id, err);
}

char *volume_path(struct client *client, const char *word, struct error *err)
{
    char id[ID_SIZE];
    return resolve(client, &kind_volume, word, id, err) < 0 ? NULL
                                                            : xasprintf("/v1/volumes/%s", id);
}

int volume_parse_mount(const char *text, json_t **ret, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = text_trim(copy);
    const char *word = strsep(&rest, ":"), *path = strsep(&rest, ":"), *mode = rest ?: "rw";
    if (strchr(word, '/') || *word == '.' || *word == '~')
        return error_set(err, ERR_INVALID,
                         "a local directory cannot be mounted: copy it into a volume with "
                         "`spaceport volume cp`");
    if (!*word || !path || *path != '/' || (!text_equal(mode, "ro") && !text_equal(mode, "rw")))
        return error_set(err, ERR_INVALID, "expected VOLUME:/PATH, or VOLUME:/PATH:ro");
    json_t *mount = json_pack("{s:s, s:s, s:s}", "volume_id", word, "mount", path, "permissions",
                              text_equal(mode, "ro") ? "read_only" : "read_write");
    if (!mount)
        return error_set(err, ERR_INVALID, "it is not valid UTF-8");
    *ret = mount;
    return 0;
}

int volume_add_mounts(struct client *client, const struct args *args, json_t *body,
                      struct error *err)
{
    const struct words *given = &args->options[OPTION_VOLUME];
    AUTO_JSON json_t *mounts = json_array();
    for (size_t i = 0; i < given->count; i++) {
        AUTO_JSON json_t *mount = NULL;
        char id[ID_SIZE];
        if (volume_parse_mount(given->items[i], &mount, err) < 0 ||
            resolve(client, &kind_volume, json_get_text(mount, "volume_id"), id, err) < 0)
            return error_wrap(err, "--volume %.200s", given->items[i]);
        json_object_set_new(mount, "volume_id", json_string(id));
        json_array_append(mounts, mount);
    }
    if (given->count > 0)
        json_object_set(body, "volume_mounts", mounts);
    return 0;
}

static int inspect(struct client *client, const char *word, struct error *err)
{
    AUTO_FREE char *path = volume_path(client, word, err);
    AUTO_JSON json_t *volume = NULL;
    if (!path || client_call(client, "GET", path, NULL, &volume, err) < 0)
        return error_failure(err->code);
    print_json(volume);
    return 0;
}

int verb_volume_inspect(struct client *client, const struct args *args, struct error *err)
{
    return inspect(client, args->operands.items[0], err);
}

/* Sets the key to the operand of that index, if there is one. */
static int set_operand(json_t *body, const char *key, const struct args *args, size_t index,
                       struct error *err)
{
    if (index >= args->operands.count)
        return 0;
    return request_set_text(body, key, args->operands.items[index], "the name", err);
}

static int set_source(struct client *client, json_t *body, const char *key, const struct kind *kind,
                      const char *word, struct error *err)
{
    char id[ID_SIZE];
    return resolve(client, kind, word, id, err) ?: request_set_text(body, key, id, "the id", err);
}

static int create(struct client *client, const struct args *args, const json_t *body,
                  struct error *err)
{
    AUTO_JSON json_t *operation = NULL;
    if (client_call(client, "POST", "/v1/volumes", body, &operation, err) < 0)
        return error_wrap(err, "cannot create the volume");
    const char *id = reply_text(operation, "target_id");
    if (!uuid_is_valid(id))
        return error_set(err, ERR_PROTOCOL, "the server's reply names no volume");
    if (args_get(args, OPTION_JSON))
        return inspect(client, id, err);
    print_line(id);
    return 0;
}

static int set_size(json_t *body, const char *text, struct error *err)
{
    uint64_t size_mib;
    if (units_parse_size(text, &size_mib, err) < 0)
        return error_wrap(err, "--size");
    json_object_set_new(body, "size_mib", json_integer((json_int_t)size_mib));
    return 0;
}

int verb_volume_create(struct client *client, const struct args *args, struct error *err)
{
    const char *snapshot = args_get(args, OPTION_VOLUME_SNAPSHOT);
    AUTO_JSON json_t *body = json_object();
    return args_exclude(args, OPTION_VOLUME_SIZE, OPTION_VOLUME_SNAPSHOT, err)
               ?: set_operand(body, "name", args, 0, err)
               ?: (snapshot ? set_source(client, body, "snapshot_id", &kind_volume_snapshot, snapshot, err)
                            : set_size(body, args_get(args, OPTION_VOLUME_SIZE) ?: DEFAULT_SIZE, err))
               ?: create(client, args, body, err);
}

int verb_volume_clone(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *body =
        json_pack("{s:b}", "last_durable", args_get(args, OPTION_LAST_DURABLE) != NULL);
    return set_source(client, body, "source_volume_id", &kind_volume, args->operands.items[0], err)
               ?: set_operand(body, "name", args, 1, err) ?: create(client, args, body, err);
}

static void add_sizes(struct table *table, const json_t *item)
{
    char size[32];
    units_format_size(reply_count(item, "size_mib"), size, sizeof(size));
    table_add(table, size);
    table_add_bytes(table, reply_count(item, "size_bytes"));
    table_add(table, json_is_true(json_object_get(item, "durable")) ? "yes" : "not yet");
}

static void add_attachments(struct table *table, const json_t *attachments)
{
    const json_t *first = json_array_get(attachments, 0);
    AUTO_BUF struct buf text = {0};
    if (first)
        buf_printf(&text, "%s:%s%s", resolve_short_id(reply_text(first, "sandbox_id")),
                   reply_text(first, "mount"),
                   text_equal(reply_text(first, "permissions"), "read_only") ? ":ro" : "");
    if (json_array_size(attachments) > 1)
        buf_printf(&text, " and %zu more", json_array_size(attachments) - 1);
    table_add(table, buf_text(&text));
}

int verb_volume_ls(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *volumes = NULL;
    if (list_volumes(client, &volumes, err) < 0)
        return error_failure(err->code);
    if (verb_print_plainly(args, volumes, "volume_id"))
        return 0;
    struct table table = table_start(
        (const char *[]){"ID", "NAME", "SIZE", "SAVED", "DURABLE", "STATE", "MOUNTED", NULL});
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        const json_t *volume = json_array_get(volumes, i);
        table_add(&table, resolve_short_id(reply_text(volume, "volume_id")));
        table_add(&table, reply_text(volume, "name"));
        add_sizes(&table, volume);
        table_add(&table, reply_text(volume, "state"));
        add_attachments(&table, json_object_get(volume, "attachments"));
    }
    table_finish(&table);
    return 0;
}

static int remove_one(struct client *client, const char *word, const void *kind, struct error *err)
{
    char id[ID_SIZE];
    if (resolve(client, kind, word, id, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *path =
        xasprintf("/v1/%s/%s", kind == &kind_volume ? "volumes" : "volume-snapshots", id);
    if (client_call(client, "DELETE", path, NULL, NULL, err) < 0)
        return error_wrap(err, "cannot remove %s", word);
    return 0;
}

int verb_volume_rm(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return verb_each(client, args, remove_one, &kind_volume);
}

int verb_volume_rm_snapshot(struct client *client, const struct args *args,
                            UNUSED struct error *err)
{
    return verb_each(client, args, remove_one, &kind_volume_snapshot);
}

int verb_volume_snapshot(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *body = json_object();
    AUTO_FREE char *volume = volume_path(client, args->operands.items[0], err);
    if (!volume || set_operand(body, "label", args, 1, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *path = xasprintf("%s/snapshots", volume);
    AUTO_JSON json_t *snapshot = NULL;
    if (client_call(client, "POST", path, body, &snapshot, err) < 0)
        return error_wrap(err, "cannot snapshot %s", args->operands.items[0]);
    if (args_get(args, OPTION_JSON))
        print_json(snapshot);
    else
        print_line(reply_text(snapshot, "id"));
    return 0;
}

int verb_volume_snapshots(struct client *client, const struct args *args, struct error *err)
{
    char id[ID_SIZE] = "";
    if (args->operands.count > 0 &&
        resolve(client, &kind_volume, args->operands.items[0], id, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *path = xasprintf("/v1/volume-snapshots%s%s", *id ? "?volume_id=" : "", id);
    AUTO_JSON json_t *snapshots = NULL;
    if (client_list(client, path, &snapshots, err) < 0)
        return error_failure(err->code);
    if (verb_print_plainly(args, snapshots, "id"))
        return 0;
    struct table table = table_start(
        (const char *[]){"ID", "LABEL", "VOLUME", "SIZE", "SAVED", "DURABLE", "CREATED", NULL});
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const json_t *snapshot = json_array_get(snapshots, i);
        table_add(&table, resolve_short_id(reply_text(snapshot, "id")));
        table_add(&table, reply_text(snapshot, "label"));
        table_add(&table, resolve_short_id(reply_text(snapshot, "volume_id")));
        add_sizes(&table, snapshot);
        table_add_age(&table, reply_text(snapshot, "created_at"));
    }
    table_finish(&table);
    return 0;
}
