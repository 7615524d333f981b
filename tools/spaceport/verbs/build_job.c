#include "verbs/build_job.h"

#include "base/clock.h"
#include "base/text.h"
#include "client/reply.h"
#include "verbs/admin.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "verbs/signals.h"
#include "verbs/units.h"
#include "json/json.h"

#include <stdio.h>
#include <string.h>

static int add_names(const char *const *names, size_t count, json_t *body, char **ret,
                     struct error *err)
{
    AUTO_FREE char *name = xstrndup(names[0], strcspn(names[0], ":"));
    AUTO_JSON json_t *tags = json_array();
    if (!template_fits_path(name))
        return error_set(err, ERR_INVALID,
                         "a template's name is made of letters, digits, '.', '_' and '-'");
    for (size_t i = 0; i < count; i++) {
        const char *tag = text_after(names[i], name);
        if (!tag || (*tag && *tag != ':'))
            return error_set(err, ERR_INVALID,
                             "a build makes one template; `spaceport template tag` gives it "
                             "another name");
        json_array_append_new(tags, json_text(*tag ? tag + 1 : "latest"));
    }
    json_object_set(body, "publish_tags", tags);
    *ret = take(&name);
    return 0;
}

/* A JSON array is a command that needs no shell. */
static int set_command(json_t *body, const char *key, const struct args *args,
                       enum option_id option, struct error *err)
{
    const char *text = args_get(args, option);
    AUTO_JSON json_t *argv = NULL;
    if (!text)
        return 0;
    if (json_parse(text, strlen(text), &argv, err) == 0 && json_is_array(argv))
        return json_object_set(body, key, argv);
    return request_set_text(body, key, text, "the command", err);
}

static int add_logins(const struct words *logins, json_t *body, struct error *err)
{
    AUTO_JSON json_t *list = json_array();
    for (size_t i = 0; i < logins->count; i++) {
        const char *given = logins->items[i], *at = strrchr(given, '@');
        AUTO_FREE char *user = xstrndup(given, at ? (size_t)(at - given) : strlen(given));
        AUTO_FREE char *prompt = xasprintf("Password for %s: ", given);
        json_t *login = json_object();
        json_array_append_new(list, login);
        if (request_set_text(login, "username", user, "--login", err) < 0 ||
            (at && at[1] && request_set_text(login, "registry", at + 1, "--login", err) < 0) ||
            admin_read_password(login, "password", prompt, false, err) < 0)
            return error_failure(err->code);
    }
    return logins->count > 0 ? json_object_set(body, "registry_logins", list) : 0;
}

/* The body may have one already, which the options then change. */
static int add_default_size(const struct args *args, json_t *body, struct error *err)
{
    const char *memory = args_get(args, OPTION_BUILD_MEMORY);
    AUTO_JSON json_t *size = json_incref(json_object_get(body, "default_size")) ?: json_object();
    uint64_t mib = 0;
    if (request_set_number(size, "vcpu", args, OPTION_BUILD_CPUS, 1, err) < 0)
        return error_failure(err->code);
    if (memory && units_parse_size(memory, &mib, err) < 0)
        return error_wrap(err, "--default-memory");
    if (memory)
        json_object_set_new(size, "memory_mib", json_integer((json_int_t)mib));
    return json_object_size(size) > 0 ? json_object_set(body, "default_size", size) : 0;
}

int build_job_prepare(const struct args *args, const char *const *names, size_t count, json_t *body,
                      char **ret_name, struct error *err)
{
    const char *description = args_get(args, OPTION_BUILD_DESCRIPTION);
    AUTO_FREE char *name = NULL;
    if (args_get(args, OPTION_BUILD_NO_CACHE))
        json_object_set_new(body, "force", json_true());
    if (add_names(names, count, body, &name, err) < 0 ||
        set_command(body, "start_command", args, OPTION_BUILD_START, err) < 0 ||
        set_command(body, "ready_command", args, OPTION_BUILD_READY, err) < 0 ||
        request_set_number(body, "ready_timeout_s", args, OPTION_BUILD_READY_TIMEOUT, 1, err) < 0 ||
        (description &&
         request_set_text(body, "description", description, "--description", err) < 0) ||
        add_default_size(args, body, err) < 0 ||
        add_logins(&args->options[OPTION_BUILD_LOGIN], body, err) < 0)
        return error_failure(err->code);
    *ret_name = take(&name);
    return 0;
}

/* Only fails: with ERR_CLOSED at the end of the stream. */
static int read_lines(struct client_stream *stream, char last_id[EVENT_ID_SIZE],
                      build_line_fn *show, void *arg, struct error *err)
{
    for (;;) {
        AUTO_JSON json_t *line = NULL;
        char id[EVENT_ID_SIZE];
        if (client_stream_next(stream, &line, id, err) < 0)
            return error_failure(err->code);
        /* Only an error of the stream itself comes without an id. */
        if (!*id)
            return error_set(err, ERR_UNAVAILABLE, "%s", reply_text(line, "message"));
        text_copy(last_id, EVENT_ID_SIZE, id);
        show(line, arg);
    }
}

/* A stream that has been cut looks like one that has ended. So only one that is opened after the
 * build is known to be over can be trusted to hold the last lines. */
int build_job_follow(struct client *client, const char *path, char last_id[EVENT_ID_SIZE],
                     build_line_fn *show, void *arg, json_t **ret, struct error *err)
{
    AUTO_FREE char *logs = xasprintf("%s/logs", path);
    AUTO_JSON json_t *build = NULL;
    int64_t give_up_at = deadline_in(STREAM_PATIENCE_MS);
    for (int64_t pause_ms = 20;; pause_ms = MIN(pause_ms * 2, 1000)) {
        struct client_stream *stream = NULL;
        int result = client_watch_open(client, logs, last_id, &stream, err);
        if (result == 0) {
            result = read_lines(stream, last_id, show, arg, err);
            client_stream_close(stream);
            give_up_at = deadline_in(STREAM_PATIENCE_MS);
        }
        if (result == ERR_CLOSED && build) {
            *ret = take(&build);
            return 0;
        }
        if (result == ERR_CLOSED)
            result = client_call(client, "GET", path, NULL, &build, err);
        if (result == 0 && *reply_text(build, "completed_at"))
            continue;
        json_decref(take(&build));
        if (result < 0 && (result == ERR_CANCELED || !error_is_transient(result)))
            return result;
        if (clock_ms() > give_up_at)
            return error_wrap(err, "gave up on the build's log; the build may still be running");
        if (client_pause(client, pause_ms, err) < 0)
            return error_failure(err->code);
    }
}

void build_job_describe(const json_t *line, struct buf *out)
{
    const char *kind = reply_text(line, "kind");
    bool is_output = text_equal(kind, "stdout") || text_equal(kind, "stderr");
    const char *margin = is_output ? "  | " : reply_count(line, "step") > 0 ? "  " : "";
    buf_printf(out, "%s%s", text_equal(kind, "step") || text_equal(kind, "error") ? "" : margin,
               reply_text(line, "text"));
    text_sanitize(out->data);
}

/* With `arg`, a buffer, only the lines of the latest step are kept there, in case it fails. */
static void show_line(const json_t *line, void *arg)
{
    struct buf *held = arg;
    const char *kind = reply_text(line, "kind");
    AUTO_BUF struct buf text = {0};
    build_job_describe(line, &text);
    if (held && text_equal(kind, "step"))
        buf_clear(held);
    if (text_equal(kind, "error"))
        return;
    if (held)
        buf_printf(held, "%s\n", text.data);
    else
        fprintf(stderr, "%s\n", text.data);
}

static int await_build(struct client *client, const char *path, struct buf *held, json_t **ret,
                       struct error *err)
{
    char last_id[EVENT_ID_SIZE] = "";
    int result = build_job_follow(client, path, last_id, show_line, held, ret, err);
    if (result != ERR_CANCELED)
        return result;
    signals_next();
    print_notice("canceling the build");
    AUTO_FREE char *cancel = xasprintf("%s:cancel", path);
    return client_call(client, "POST", cancel, NULL, NULL, err)
               ?: build_job_follow(client, path, last_id, show_line, held, ret, err);
}

int build_job_submit(struct client *client, const struct args *args, const char *name,
                     const json_t *body, struct error *err)
{
    AUTO_FREE char *builds = xasprintf("/v1/templates/%s/builds%s", name,
                                       args_get(args, OPTION_SHARED) ? "?shared=true" : "");
    AUTO_JSON json_t *accepted = NULL, *build = NULL;
    if ((signals_fd() < 0 && signals_catch(client, err) < 0) ||
        client_call(client, "POST", builds, body, &accepted, err) < 0)
        return error_failure(err->code);
    const char *id = reply_token(accepted, "job_id");
    if (!id)
        return error_set(err, ERR_PROTOCOL, "the server's reply names no build");
    if (args_get(args, OPTION_BUILD_DETACH)) {
        args_get(args, OPTION_JSON) ? print_json(accepted) : print_line(id);
        return 0;
    }

    AUTO_FREE char *path = xasprintf("/v1/templates/%s/builds/%s", name, id);
    AUTO_BUF struct buf held = {0};
    if (await_build(client, path, args_get(args, OPTION_BUILD_QUIET) ? &held : NULL, &build, err) <
        0)
        return error_failure(err->code);
    bool has_succeeded = text_equal(reply_text(build, "state"), "succeeded");
    AUTO_FREE char *release = xasprintf("%s@sha256:%s", name, reply_text(build, "content_hash"));
    if (args_get(args, OPTION_JSON))
        print_json(build);
    else if (has_succeeded)
        print_line(release);
    if (has_succeeded)
        return 0;
    fputs(buf_text(&held), stderr);
    print_notice("%s", reply_text(build, "error"));
    return signals_last() ? 128 + signals_last() : 1;
}
