#include "verbs/verbs.h"

#include "base/text.h"
#include "client/reply.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "json/json.h"

/* Saves the sandbox of the first operand, under the name in the second if there is one. */
static int save(struct client *client, const struct args *args, struct action action,
                const char *name_key, char id[ID_SIZE], struct error *err)
{
    const char **words = args->operands.items;
    AUTO_JSON json_t *body = json_object();
    AUTO_JSON json_t *accepted = NULL;
    if (args_get(args, OPTION_DURABLE))
        json_object_set_new(body, "durable", json_true());
    action.body = body;
    if ((args->operands.count > 1 &&
         request_set_text(body, name_key, words[1], "the name", err) < 0) ||
        action_run(client, words[0], &action, &accepted, err) < 0)
        return error_failure(err->code);
    const char *made = reply_token(accepted, "snapshot_id");
    if (!made || !text_copy(id, ID_SIZE, made))
        return error_set(err, ERR_PROTOCOL, "the server's reply names no snapshot");
    return 0;
}

int verb_checkpoint(struct client *client, const struct args *args, struct error *err)
{
    char id[ID_SIZE];
    const struct action action = {":checkpoint", "checkpoint", "saving", NULL};
    if (save(client, args, action, "name", id, err) < 0)
        return error_failure(err->code);
    print_line(id);
    return 0;
}

int verb_snapshot_create(struct client *client, const struct args *args, struct error *err)
{
    char id[ID_SIZE];
    const struct action action = {"/snapshots", "snapshot", "saving", NULL};
    if (save(client, args, action, "label", id, err) < 0)
        return error_failure(err->code);
    if (!args_get(args, OPTION_JSON)) {
        print_line(id);
        return 0;
    }
    AUTO_FREE char *path = xasprintf("/v1/snapshots/%s", id);
    AUTO_JSON json_t *snapshot = NULL;
    if (client_call(client, "GET", path, NULL, &snapshot, err) < 0)
        return error_wrap(err, "made %s, but cannot read it", id);
    print_json(snapshot);
    return 0;
}

/* `sandbox` may be NULL, for all of them. */
static int list_snapshots(struct client *client, const char *sandbox, bool checkpoints,
                          json_t **ret, struct error *err)
{
    char id[ID_SIZE] = "";
    if (sandbox && resolve_sandbox(client, sandbox, id, err) < 0)
        return error_failure(err->code);
    AUTO_BUF struct buf path = {0};
    buf_puts(&path, checkpoints ? "/v1/snapshots?kind=checkpoint" : "/v1/snapshots");
    if (sandbox)
        buf_printf(&path, "%csandbox_id=%s", checkpoints ? '&' : '?', id);
    return client_list(client, buf_text(&path), ret, err);
}

/* The server knows every name but the short ids. */
static int set_rollback_target(struct client *client, const char *sandbox, const char *word,
                               json_t *body, struct error *err)
{
    AUTO_JSON json_t *snapshots = NULL;
    AUTO_JSON json_t *checkpoints = NULL;
    if (list_snapshots(client, sandbox, false, &snapshots, err) < 0 ||
        list_snapshots(client, sandbox, true, &checkpoints, err) < 0)
        return error_failure(err->code);
    json_array_extend(snapshots, checkpoints);

    bool is_label = false;
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        is_label |= text_equal(reply_text(json_array_get(snapshots, i), "label"), word);
    char id[ID_SIZE];
    int result = is_label ? ERR_NOT_FOUND : resolve_among(&kind_snapshot, snapshots, word, id, err);
    if (result == ERR_CONFLICT)
        return result;
    return request_set_text(body, "snapshot_name", result == 0 ? id : word, "the name", err);
}

int verb_rollback(struct client *client, const struct args *args, struct error *err)
{
    const char **words = args->operands.items;
    AUTO_JSON json_t *body = json_pack("{s:b}", "auto_restart", !args_get(args, OPTION_NO_START));
    const struct action action = {":rollback", "roll back", "rolling back", body};
    if (set_rollback_target(client, words[0], words[1], body, err) < 0 ||
        action_run(client, words[0], &action, NULL, err) < 0)
        return error_failure(err->code);
    print_line(words[0]);
    return 0;
}

static void add_state(struct table *table, const json_t *snapshot, bool is_uploaded)
{
    const char *state = reply_text(snapshot, "state");
    const char *problem = reply_text(snapshot, "failure_reason");
    if (json_is_true(json_object_get(snapshot, "durable"))) {
        state = "durable";
    } else if (is_uploaded && text_equal(state, "ready")) {
        problem = reply_text(snapshot, "upload_problem");
        state = "not yet durable";
    }
    AUTO_FREE char *text = xasprintf("%s%s%s", state, *problem ? ": " : "", problem);
    table_add(table, text);
}

int verb_snapshot_ls(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *snapshots = NULL;
    const char *sandbox = args->operands.count ? args->operands.items[0] : NULL;
    bool checkpoints = args_get(args, OPTION_CHECKPOINTS);
    if (list_snapshots(client, sandbox, checkpoints, &snapshots, err) < 0)
        return error_failure(err->code);
    if (verb_print_plainly(args, snapshots, "id"))
        return 0;

    struct table table = table_start(
        (const char *[]){"ID", "LABEL", "SANDBOX", "TYPE", "SIZE", "CREATED", "STATE", NULL});
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const json_t *snapshot = json_array_get(snapshots, i);
        table_add(&table, resolve_short_id(reply_text(snapshot, "id")));
        table_add(&table, reply_text(snapshot, "label"));
        table_add(&table, resolve_short_id(reply_text(snapshot, "sandbox_id")));
        table_add(&table, reply_text(snapshot, "snapshot_type"));
        table_add_bytes(&table, reply_count(snapshot, "size_bytes"));
        table_add_age(&table, reply_text(snapshot, "created_at"));
        add_state(&table, snapshot, !checkpoints);
    }
    table_finish(&table);
    return 0;
}

static int remove_snapshot(struct client *client, const char *word, UNUSED const void *arg,
                           struct error *err)
{
    char id[ID_SIZE];
    if (resolve_snapshot(client, word, id, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *path = xasprintf("/v1/snapshots/%s", id);
    if (client_call(client, "DELETE", path, NULL, NULL, err) < 0)
        return error_wrap(err, "cannot remove %s", word);
    return 0;
}

int verb_snapshot_rm(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return verb_each(client, args, remove_snapshot, NULL);
}

int verb_snapshot_schedule(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *body = json_object();
    if (request_set_duration(body, "interval", args, OPTION_EVERY, err) < 0 ||
        request_set_number(body, "keep", args, OPTION_KEEP_LAST, 1, err) < 0 ||
        request_set_number(body, "keep_daily", args, OPTION_KEEP_DAILY, 0, err) < 0)
        return error_failure(err->code);
    bool off = args_get(args, OPTION_OFF);
    if (off && json_object_size(body) > 0)
        return error_set(err, ERR_INVALID, "give --off or a schedule, not both");

    const struct action action = {off ? ":disable_snapshots" : ":enable_snapshots",
                                  "change the schedule of", "updating", body};
    if (action_run(client, args->operands.items[0], &action, NULL, err) < 0)
        return error_failure(err->code);
    print_line(args->operands.items[0]);
    return 0;
}
