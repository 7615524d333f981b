/* `template build`. The server makes the plan that counts. One is made here too, to learn what each
 * COPY needs, and so that a mistake shows before anything is uploaded. */
#include "base/text.h"
#include "plan/plan.h"
#include "verbs/blob.h"
#include "verbs/build_context.h"
#include "verbs/build_job.h"
#include "verbs/network.h"
#include "verbs/request.h"
#include "verbs/typed_file.h"
#include "verbs/units.h"

#include <string.h>
#include <unistd.h>

/* The caller frees it. */
static char *find_dockerfile(const struct args *args, const char *directory)
{
    const char *given = args_get(args, OPTION_BUILD_FILE);
    if (given)
        return xstrdup(given);
    AUTO_FREE char *usual = xasprintf("%s/Dockerfile", directory);
    AUTO_FREE char *other = xasprintf("%s/Containerfile", directory);
    return access(usual, F_OK) < 0 && access(other, F_OK) == 0 ? take(&other) : take(&usual);
}

static int list_context(const char *directory, const char *dockerfile, struct context *ret,
                        struct error *err)
{
    AUTO_FREE char *own = xasprintf("%s.dockerignore", dockerfile);
    AUTO_FREE char *usual = xasprintf("%s/.dockerignore", directory);
    const char *path = access(own, F_OK) == 0 ? own : usual;
    AUTO_BUF struct buf text = {0};
    AUTO(ignore_free) struct ignore ignore = {0};
    if (access(path, F_OK) == 0 && typed_file_read(path, DOCKERFILE_MAX_BYTES, &text, err) < 0)
        return error_failure(err->code);
    if (ignore_parse(buf_text(&text), &ignore, err) < 0)
        return error_wrap(err, "%s", path);
    return context_list(directory, &ignore, ret, err);
}

static int upload(struct client *client, const struct args *args, const struct context *context,
                  const bool *chosen, json_t **ret, struct error *err)
{
    char key[DIGEST_SIZE], sha256[DIGEST_SIZE];
    AUTO_CLOSE int fd = blob_scratch(err);
    if (fd < 0 || context_pack(context, chosen, fd, key, err) < 0 ||
        blob_upload(client, fd, !args_get(args, OPTION_BUILD_QUIET), sha256, err) < 0)
        return error_failure(err->code);
    *ret = json_pack("{s:s, s:s}", "blob_sha256", sha256, "cache_key", key);
    return 0;
}

static int add_contexts(struct client *client, const struct args *args, const char *dockerfile,
                        const json_t *plan, json_t *body, struct error *err)
{
    AUTO(context_free) struct context context = {0};
    AUTO_JSON json_t *steps = plan_steps(plan), *by_line = json_object(),
                     *by_choice = json_object();
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        if (!plan_step_reads_context(step))
            continue;
        if (!context.directory &&
            list_context(args->operands.items[0], dockerfile, &context, err) < 0)
            return error_failure(err->code);
        AUTO_FREE bool *chosen = context_choose(&context, json_object_get(step, "sources"),
                                                *json_get_text(plan, "escape"));
        json_t *sent = json_object_getn(by_choice, (char *)chosen, context.count);
        if (!sent) {
            if (upload(client, args, &context, chosen, &sent, err) < 0)
                return error_failure(err->code);
            json_object_setn_new_nocheck(by_choice, (char *)chosen, context.count, sent);
        }
        AUTO_FREE char *line =
            xasprintf("%d", (int)json_integer_value(json_object_get(step, "line")));
        json_object_set(by_line, line, sent);
    }
    return json_object_set(body, "contexts_by_line", by_line);
}

/* As with docker, a lone name passes on our own variable if there is one. */
static int set_arguments(const struct words *given, json_t *arguments, struct error *err)
{
    for (size_t i = 0; i < given->count; i++) {
        const char *equals = strchr(given->items[i], '=');
        AUTO_FREE char *name = xstrndup(given->items[i], strcspn(given->items[i], "="));
        const char *value = equals ? equals + 1 : getenv(name);
        if (value && request_set_text(arguments, name, value, "--build-arg", err) < 0)
            return error_failure(err->code);
    }
    return 0;
}

static int add_dockerfile(struct client *client, const struct args *args, json_t *body,
                          struct error *err)
{
    const char *target = args_get(args, OPTION_BUILD_TARGET);
    if (args->operands.count == 0)
        return error_set(err, ERR_INVALID, "name the context's directory, such as . for this one");
    AUTO_FREE char *path = find_dockerfile(args, args->operands.items[0]);
    AUTO_BUF struct buf text = {0};
    AUTO_JSON json_t *arguments = json_object(), *plan = NULL;
    if (typed_file_read(path, DOCKERFILE_MAX_BYTES, &text, err) < 0 ||
        set_arguments(&args->options[OPTION_BUILD_ARG], arguments, err) < 0)
        return error_failure(err->code);
    if (plan_from_dockerfile(buf_text(&text), arguments, target, &plan, err) < 0)
        return error_wrap(err, "%s", text_equal(path, "-") ? "standard input" : path);
    json_object_update_new(body, json_pack("{s:s, s:O, s:s*}", "dockerfile", buf_text(&text),
                                           "build_args", arguments, "target", target));
    return add_contexts(client, args, path, plan, body, err);
}

static int add_recipe(const struct args *args, json_t *body, struct error *err)
{
    static const enum option_id others[] = {OPTION_BUILD_FILE, OPTION_BUILD_ARG,
                                            OPTION_BUILD_TARGET};
    for (size_t i = 0; i < ARRAY_LEN(others); i++)
        if (args_exclude(args, OPTION_BUILD_RECIPE, others[i], err) < 0)
            return error_failure(err->code);
    if (args->operands.count > 0)
        return error_set(err, ERR_INVALID, "a recipe takes no directory");
    json_t *recipe = NULL;
    return request_read_file(args, OPTION_BUILD_RECIPE, &recipe, err)
               ?: json_object_set_new(body, "recipe", recipe);
}

static int set_bytes(json_t *config, const char *key, const struct args *args,
                     enum option_id option, struct error *err)
{
    uint64_t mib;
    if (!args_get(args, option))
        return 0;
    if (units_parse_size(args_get(args, option), &mib, err) < 0)
        return error_wrap(err, "--%s", args_name(option));
    return json_object_set_new(config, key, json_integer((json_int_t)MIB(MIN(mib, UINT32_MAX))));
}

static int add_surroundings(struct client *client, const struct args *args, json_t *body,
                            struct error *err)
{
    /* --deny alone takes from the public internet, which a build has by default. */
    AUTO_JSON json_t *open = args_get(args, OPTION_ALLOW)
                                 ? NULL
                                 : json_pack("{s:{s:s}}", "egress", "default_action", "allow");
    AUTO_JSON json_t *config = json_object(), *policy = NULL;
    if (request_set_number(config, "vcpu", args, OPTION_CPUS, 1, err) < 0 ||
        set_bytes(config, "memory_bytes", args, OPTION_MEMORY, err) < 0 ||
        set_bytes(config, "disk_bytes", args, OPTION_DISK, err) < 0 ||
        network_make_policy(args, open, &policy, err) < 0 ||
        network_add_secrets(client, NULL, args, policy, err) < 0)
        return error_failure(err->code);
    json_object_update_new(body, json_pack("{s:O*, s:O*}", "build_config",
                                           json_object_size(config) ? config : NULL,
                                           "network_policy", policy));
    return 0;
}

int verb_template_build(struct client *client, const struct args *args, struct error *err)
{
    const struct words *names = &args->options[OPTION_BUILD_TAG];
    if (names->count == 0)
        return error_set(err, ERR_INVALID, "name the template with -t NAME");
    AUTO_JSON json_t *body = json_object();
    AUTO_FREE char *name = NULL;
    if (build_job_prepare(args, names->items, names->count, body, &name, err) < 0 ||
        add_surroundings(client, args, body, err) < 0 ||
        (args_get(args, OPTION_BUILD_RECIPE) ? add_recipe(args, body, err)
                                             : add_dockerfile(client, args, body, err)) < 0)
        return error_failure(err->code);
    return build_job_submit(client, args, name, body, err);
}
