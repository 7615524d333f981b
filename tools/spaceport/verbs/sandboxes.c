#include "verbs/verbs.h"

#include "base/text.h"
#include "client/reply.h"
#include "verbs/network.h"
#include "verbs/print.h"
#include "verbs/progress.h"
#include "verbs/request.h"
#include "verbs/signals.h"
#include "verbs/units.h"
#include "verbs/volumes.h"
#include "json/json.h"

#include <string.h>

static int delete_sandbox(struct client *client, const char *id, struct error *err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s", id);
    AUTO_JSON json_t *accepted = NULL;
    if (client_call(client, "DELETE", path, NULL, &accepted, err) < 0)
        return error_failure(err->code);
    return progress_await(client, accepted, PROGRESS_TERMINAL, "deleting", id, err);
}

bool sandbox_discard(struct client *client, const char *id)
{
    struct error err;
    client_set_wake_fd(client, -1);
    int result = delete_sandbox(client, id, &err);
    if (result == 0 || result == ERR_NOT_FOUND)
        return true;
    print_notice("%s may be left over, for `spaceport rm`: %s", id, err.message);
    return false;
}

static int send_create(struct client *client, const struct args *args, json_t **ret,
                       struct error *err)
{
    AUTO_JSON json_t *body = NULL;
    AUTO_JSON json_t *policy = NULL;
    AUTO_BUF struct buf profiles = {0};
    if (request_sandbox(args, &body, err) < 0 || volume_add_mounts(client, args, body, err) < 0 ||
        network_make_policy(args, NULL, &policy, err) < 0 ||
        network_add_secrets(client, NULL, args, policy, err) < 0 ||
        network_list_profiles(args, &profiles, err) < 0)
        return error_failure(err->code);
    if (policy)
        json_object_set(body, "network_policy", policy);

    const char *snapshot = args_get(args, OPTION_FROM_SNAPSHOT);
    if (snapshot) {
        char id[ID_SIZE];
        if (resolve_snapshot(client, snapshot, id, err) < 0)
            return error_failure(err->code);
        json_object_set_new(body, "snapshot_id", json_string(id));
    }
    return client_call_with(client, "POST", "/v1/sandboxes", "X-Space-Egress-Profiles",
                            buf_text(&profiles), body, ret, err);
}

int sandbox_create(struct client *client, const struct args *args, char id[ID_SIZE],
                   struct error *err)
{
    AUTO_JSON json_t *accepted = NULL;
    if (send_create(client, args, &accepted, err) < 0)
        return error_failure(err->code);
    const char *made = reply_token(accepted, "sandbox_id");
    if (!made || !text_copy(id, ID_SIZE, made))
        return error_set(err, ERR_PROTOCOL, "the server's reply names no sandbox");

    int result = progress_await(client, accepted, PROGRESS_TERMINAL, "creating", id, err);
    if (result == 0 && signals_last())
        result = error_set(err, ERR_CANCELED, "interrupted");
    if (result == 0)
        return 0;
    sandbox_discard(client, id);
    return error_wrap(err, "cannot create the sandbox");
}

char *sandbox_path(struct client *client, const char *word, const char *suffix, struct error *err)
{
    char id[ID_SIZE];
    if (resolve_sandbox(client, word, id, err) < 0)
        return NULL;
    return xasprintf("/v1/sandboxes/%s%s", id, suffix);
}

int sandbox_get(struct client *client, const char *word, const char *suffix, json_t **ret,
                struct error *err)
{
    AUTO_FREE char *path = sandbox_path(client, word, suffix, err);
    return path ? client_call(client, "GET", path, NULL, ret, err) : error_failure(err->code);
}

int sandbox_post(struct client *client, const char *word, const char *suffix, const json_t *body,
                 json_t **ret, struct error *err)
{
    AUTO_FREE char *path = sandbox_path(client, word, suffix, err);
    return path ? client_call(client, "POST", path, body, ret, err) : error_failure(err->code);
}

int verb_create(struct client *client, const struct args *args, struct error *err)
{
    char id[ID_SIZE];
    if (signals_catch(client, err) < 0 || sandbox_create(client, args, id, err) < 0)
        return error_failure(err->code);
    if (!args_get(args, OPTION_JSON)) {
        print_line(id);
        return 0;
    }
    AUTO_JSON json_t *sandbox = NULL;
    if (sandbox_get(client, id, "", &sandbox, err) < 0)
        return error_wrap(err, "made %s, but cannot read it", id);
    print_json(sandbox);
    return 0;
}

static bool has_label(const json_t *sandbox, const char *label)
{
    size_t key_length = strcspn(label, "=");
    AUTO_FREE char *key = xstrndup(label, key_length);
    const json_t *value = json_object_get(json_object_get(sandbox, "metadata"), key);
    if (!value || !label[key_length])
        return value != NULL;
    AUTO_FREE char *dumped = json_dumps(value, JSON_ENCODE_ANY);
    return text_equal(json_string_value(value) ?: dumped ?: "", label + key_length + 1);
}

/* 1 if the sandbox passes the filter, 0 if not, -1 if the filter is malformed. */
static int passes(const json_t *sandbox, const char *filter)
{
    const char *state = text_after(filter, "state=");
    const char *name = text_after(filter, "name=");
    const char *template = text_after(filter, "template=");
    const char *label = text_after(filter, "label=");
    if (state)
        return text_equal(reply_text(sandbox, "state"), state);
    if (name)
        return text_equal(reply_text(sandbox, "name"), name);
    if (template) {
        const char *rest = text_after(reply_text(sandbox, "template"), template);
        return rest && (*rest == '\0' || *rest == ':' || *rest == '@');
    }
    return label ? has_label(sandbox, label) : -1;
}

static void add_resources(struct table *table, const json_t *resources)
{
    char text[32];
    text_format(text, sizeof(text), "%lld", json_integer_value(json_object_get(resources, "vcpu")));
    table_add(table, text);
    static const char *const sizes[] = {"memory_mib", "disk_mib"};
    for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
        json_int_t mib = json_integer_value(json_object_get(resources, sizes[i]));
        units_format_size((uint64_t)mib, text, sizeof(text));
        table_add(table, text);
    }
}

static void print_sandboxes(const json_t *sandboxes)
{
    struct table table = table_start((const char *[]){"ID", "NAME", "STATE", "TEMPLATE", "CPUS",
                                                      "MEMORY", "DISK", "CREATED", NULL});
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const json_t *sandbox = json_array_get(sandboxes, i);
        table_add(&table, resolve_short_id(reply_text(sandbox, "id")));
        table_add(&table, reply_text(sandbox, "name"));
        table_add(&table, reply_text(sandbox, "state"));
        table_add(&table, reply_text(sandbox, "template"));
        add_resources(&table, json_object_get(sandbox, "resources"));
        table_add_age(&table, reply_text(sandbox, "created_at"));
    }
    table_finish(&table);
}

int verb_ls(struct client *client, const struct args *args, struct error *err)
{
    const struct words *filters = &args->options[OPTION_FILTER];
    for (size_t i = 0; i < filters->count; i++)
        if (passes(NULL, filters->items[i]) < 0)
            return error_set(err, ERR_INVALID,
                             "--filter: '%s' must begin with state=, template=, name= or label=",
                             filters->items[i]);

    AUTO_JSON json_t *all = NULL;
    if (client_list(client, "/v1/sandboxes", &all, err) < 0)
        return error_failure(err->code);
    AUTO_JSON json_t *chosen = json_array();
    for (size_t i = 0; i < json_array_size(all); i++) {
        size_t passed = 0;
        while (passed < filters->count && passes(json_array_get(all, i), filters->items[passed]))
            passed++;
        if (passed == filters->count)
            json_array_append(chosen, json_array_get(all, i));
    }
    if (!verb_print_plainly(args, chosen, "id"))
        print_sandboxes(chosen);
    return 0;
}

int verb_inspect(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *sandbox = NULL;
    if (sandbox_get(client, args->operands.items[0], "", &sandbox, err) < 0)
        return error_failure(err->code);
    print_json(sandbox);
    return 0;
}

static int remove_sandbox(struct client *client, const char *word, UNUSED const void *arg,
                          struct error *err)
{
    char id[ID_SIZE];
    if (resolve_sandbox(client, word, id, err) < 0)
        return error_failure(err->code);
    return delete_sandbox(client, id, err) < 0 ? error_wrap(err, "cannot remove %s", word) : 0;
}

int verb_rm(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return verb_each(client, args, remove_sandbox, NULL);
}
