/* The verbs for builds that exist. */
#include "base/text.h"
#include "client/reply.h"
#include "verbs/build_job.h"
#include "verbs/print.h"
#include "json/json.h"

#include <stdio.h>

static const struct kind kind_build = {"build", "", "job_id", "job_id"};

/* The word is an id, or a template's name for its latest build. The caller frees *ret. */
static int find_path(struct client *client, const char *word, char **ret, struct error *err)
{
    AUTO_JSON json_t *builds = NULL;
    if (client_list(client, "/v1/builds", &builds, err) < 0)
        return error_failure(err->code);
    char id[ID_SIZE] = "";
    int result = resolve_among(&kind_build, builds, word, id, err);
    for (size_t i = 0; i < json_array_size(builds); i++) {
        const json_t *build = json_array_get(builds, i);
        const char *name = reply_token(build, "template_name"), *own = reply_token(build, "job_id");
        if (name && own && text_equal(result == 0 ? id : word, result == 0 ? own : name)) {
            *ret = xasprintf("/v1/templates/%s/builds/%s", name, own);
            return 0;
        }
    }
    return result < 0 ? result : error_set(err, ERR_NOT_FOUND, "no such build");
}

int verb_template_builds(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *builds = NULL;
    if (client_list(client, "/v1/builds", &builds, err) < 0)
        return error_failure(err->code);
    for (size_t i = json_array_size(builds); args->operands.count > 0 && i-- > 0;)
        if (!text_equal(reply_text(json_array_get(builds, i), "template_name"),
                        args->operands.items[0]))
            json_array_remove(builds, i);
    if (verb_print_plainly(args, builds, "job_id"))
        return 0;
    struct table table =
        table_start((const char *[]){"ID", "TEMPLATE", "STATE", "STEP", "CREATED", "RESULT", NULL});
    for (size_t i = 0; i < json_array_size(builds); i++) {
        const json_t *build = json_array_get(builds, i), *step = json_object_get(build, "step");
        AUTO_FREE char *progress = xasprintf("%d/%d", (int)reply_count(step, "number"),
                                             (int)reply_count(build, "step_count"));
        AUTO_FREE char *digest = xasprintf("%.12s", reply_text(build, "content_hash"));
        table_add(&table, resolve_short_id(reply_text(build, "job_id")));
        table_add(&table, reply_text(build, "template_name"));
        table_add(&table, reply_text(build, "state"));
        table_add(&table, json_is_object(step) ? progress : "");
        table_add_age(&table, reply_text(build, "created_at"));
        table_add(&table, *digest ? digest : reply_text(build, "error_reason"));
    }
    table_finish(&table);
    return 0;
}

static void print_log_line(const json_t *line, void *args)
{
    AUTO_BUF struct buf text = {0};
    build_job_describe(line, &text);
    args_get(args, OPTION_JSON) ? print_json_line(line) : print_line(text.data);
    fflush(stdout);
}

int verb_template_logs(struct client *client, const struct args *args, struct error *err)
{
    AUTO_FREE char *path = NULL;
    AUTO_JSON json_t *reply = NULL;
    if (find_path(client, args->operands.items[0], &path, err) < 0)
        return error_failure(err->code);
    if (args_get(args, OPTION_FOLLOW)) {
        char last_id[EVENT_ID_SIZE] = "";
        return build_job_follow(client, path, last_id, print_log_line, (void *)args, &reply, err)
                   ?: !text_equal(reply_text(reply, "state"), "succeeded");
    }
    AUTO_FREE char *logs = xasprintf("%s/logs", path);
    if (client_list(client, logs, &reply, err) < 0)
        return error_failure(err->code);
    for (size_t i = 0; i < json_array_size(reply); i++)
        print_log_line(json_array_get(reply, i), (void *)args);
    return 0;
}

static int cancel(struct client *client, const char *word, UNUSED const void *arg,
                  struct error *err)
{
    AUTO_FREE char *path = NULL;
    if (find_path(client, word, &path, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *action = xasprintf("%s:cancel", path);
    return client_call(client, "POST", action, NULL, NULL, err);
}

int verb_template_cancel(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return verb_each(client, args, cancel, NULL);
}

int verb_template_prune(struct client *client, UNUSED const struct args *args, struct error *err)
{
    AUTO_JSON json_t *reply = NULL;
    if (client_call(client, "DELETE", "/v1/build-cache", NULL, &reply, err) < 0)
        return error_failure(err->code);
    printf("cached steps removed: %ju\n", (uintmax_t)reply_count(reply, "removed"));
    return 0;
}
