/* The verbs that change a sandbox's state or settings. Interrupting one leaves its operation to run
 * on in the server. */
#include "verbs/verbs.h"

#include "base/text.h"
#include "client/reply.h"
#include "verbs/network.h"
#include "verbs/print.h"
#include "verbs/progress.h"
#include "verbs/request.h"
#include "verbs/units.h"
#include "json/json.h"

int action_run(struct client *client, const char *word, const struct action *action, json_t **ret,
               struct error *err)
{
    AUTO_JSON json_t *empty = json_object();
    AUTO_JSON json_t *accepted = NULL;
    if (sandbox_post(client, word, action->suffix, action->body ?: empty, &accepted, err) < 0 ||
        progress_await(client, accepted, PROGRESS_ALWAYS, action->doing, word, err) < 0)
        return error_wrap(err, "cannot %s %s", action->verb, word);
    if (ret)
        *ret = take(&accepted);
    return 0;
}

static int act_on_one(struct client *client, const char *word, const void *action,
                      struct error *err)
{
    return action_run(client, word, action, NULL, err);
}

static int act_on_each(struct client *client, const struct args *args, const char *verb,
                       const char *doing)
{
    AUTO_FREE char *suffix = xasprintf(":%s", verb);
    AUTO_JSON json_t *body =
        args_get(args, OPTION_DURABLE) ? json_pack("{s:b}", "durable", true) : NULL;
    return verb_each(client, args, act_on_one, &(struct action){suffix, verb, doing, body});
}

int verb_pause(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return act_on_each(client, args, "pause", "pausing");
}

int verb_resume(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return act_on_each(client, args, "resume", "resuming");
}

int verb_suspend(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return act_on_each(client, args, "suspend", "suspending");
}

int verb_wake(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return act_on_each(client, args, "wake", "waking");
}

int verb_stop(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return act_on_each(client, args, "stop", "stopping");
}

int verb_start(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return act_on_each(client, args, "start", "starting");
}

int verb_power_off(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return act_on_each(client, args, "kill", "killing");
}

/* Sets the count in `body`, and adds the body of a PATCH to `names` for each --name. */
static int read_children(const struct args *args, json_t *body, json_t *names, struct error *err)
{
    const struct words *given = &args->options[OPTION_CHILD_NAME];
    json_object_set_new(body, "count", json_integer((json_int_t)MAX(given->count, 1)));
    for (size_t i = 0; i < given->count; i++) {
        json_array_append_new(names, json_object());
        if (request_set_text(json_array_get(names, i), "name", given->items[i], "--name", err) < 0)
            return error_failure(err->code);
    }
    if (request_set_number(body, "count", args, OPTION_COPIES, 1, err) < 0)
        return error_failure(err->code);
    if (given->count > 0 && given->count != reply_count(body, "count"))
        return error_set(err, ERR_INVALID, "give one --name for each child, or leave --count out");
    return 0;
}

/* `word` is what the user knows it by. */
static int send_update(struct client *client, const char *id, const char *word, const json_t *body,
                       struct error *err)
{
    AUTO_FREE char *path = sandbox_path(client, id, "", err);
    AUTO_JSON json_t *accepted = NULL;
    if (!path || client_call(client, "PATCH", path, body, &accepted, err) < 0)
        return error_failure(err->code);
    return progress_await(client, accepted, PROGRESS_ALWAYS, "updating", word, err);
}

int verb_fork(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *body = json_object(), *names = json_array(), *accepted = NULL;
    const struct action fork = {":fork", "fork", "forking", body};
    if (read_children(args, body, names, err) < 0 ||
        action_run(client, args->operands.items[0], &fork, &accepted, err) < 0)
        return error_failure(err->code);

    const json_t *ids = json_object_get(accepted, "sandbox_ids");
    if (json_array_size(ids) == 0)
        return error_set(err, ERR_PROTOCOL, "the server's reply names no children");
    if (args_get(args, OPTION_JSON))
        print_json(ids);
    for (size_t i = 0; !args_get(args, OPTION_JSON) && i < json_array_size(ids); i++)
        print_line(json_string_value(json_array_get(ids, i)) ?: "");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *id = json_string_value(json_array_get(ids, i)) ?: "";
        if (send_update(client, id, id, json_array_get(names, i), err) < 0)
            return error_wrap(err, "made the children, but cannot name %s", id);
    }
    return 0;
}

static int add_policy_change(struct client *client, const char *id, const struct args *args,
                             json_t *body, struct error *err)
{
    AUTO_JSON json_t *present = NULL;
    AUTO_JSON json_t *policy = NULL;
    if (network_needs_present(args)) {
        int result = sandbox_get(client, id, "/network-policy", &present, err);
        if (result < 0 && result != ERR_NOT_FOUND)
            return result;
    }
    if (network_make_policy(args, present, &policy, err) < 0 ||
        network_add_secrets(client, id, args, policy, err) < 0)
        return error_failure(err->code);
    if (policy || args_get(args, OPTION_NETWORK))
        json_object_set_new(body, "network_policy",
                            json_pack("{s:s, s:O*}", "mode",
                                      policy ? "set" : "inherit_template_default", "policy",
                                      policy));
    return 0;
}

int verb_update(struct client *client, const struct args *args, struct error *err)
{
    const char *word = args->operands.items[0];
    char id[ID_SIZE];
    AUTO_JSON json_t *sandbox = NULL;
    AUTO_JSON json_t *body = NULL;
    if (resolve_sandbox(client, word, id, err) < 0 ||
        sandbox_get(client, id, "", &sandbox, err) < 0 ||
        request_update(args, sandbox, &body, err) < 0 ||
        add_policy_change(client, id, args, body, err) < 0)
        return error_failure(err->code);
    if (json_object_size(body) == 0)
        return error_set(err, ERR_INVALID, "nothing to change; see `spaceport help update`");

    if (send_update(client, id, word, body, err) < 0)
        return error_wrap(err, "cannot update %s", word);
    if (json_object_get(body, "resources") && !text_equal(reply_text(sandbox, "state"), "stopped"))
        print_notice("the new size applies after `spaceport stop` and `start`");
    print_line(word);
    return 0;
}

int verb_timeout(struct client *client, const struct args *args, struct error *err)
{
    char duration[DURATION_SIZE];
    if (units_parse_duration(args->operands.items[1], duration, err) < 0)
        return error_failure(err->code);
    AUTO_JSON json_t *body = json_pack("{s:s}", "timeout", duration);
    AUTO_JSON json_t *reply = NULL;
    if (sandbox_post(client, args->operands.items[0], ":set_timeout", body, &reply, err) < 0)
        return error_failure(err->code);
    if (args_get(args, OPTION_JSON))
        print_json(reply);
    else if (*reply_text(reply, "expires_at"))
        print_line(reply_text(reply, "expires_at"));
    return 0;
}
