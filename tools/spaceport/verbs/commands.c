#include "verbs/verbs.h"

#include "base/text.h"
#include "client/reply.h"
#include "verbs/dialogue.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "verbs/signals.h"
#include "verbs/tty.h"
#include "verbs/units.h"
#include "json/json.h"

#include <string.h>
#include <unistd.h>

#define COMMAND_SHOWN_BYTES 100
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNALED 129 /* and above */

/* The sandbox's templates have the terminfo of the usual terminals, but not of every one. */
static void pass_terminal_type(json_t *body)
{
    static const char *const known[] = {"xterm",           "xterm-256color", "screen",
                                        "screen-256color", "tmux",           "tmux-256color",
                                        "linux",           "vt100",          "dumb"};
    if (!json_object_get(body, "env"))
        json_object_set_new(body, "env", json_object());
    json_t *env = json_object_get(body, "env");
    for (size_t i = 0; i < ARRAY_LEN(known) && !json_object_get(env, "TERM"); i++)
        if (text_equal(getenv("TERM") ?: "", known[i]))
            json_object_set_new(env, "TERM", json_string(known[i]));
}

static void add_console(json_t *body, bool has_input, bool has_terminal)
{
    if (has_input)
        json_object_set_new(body, "stdin", json_true());
    if (!has_terminal)
        return;
    int columns = 80, rows = 24;
    tty_size(&columns, &rows);
    json_object_set_new(body, "pty", json_pack("{s:i, s:i}", "cols", columns, "rows", rows));
    pass_terminal_type(body);
}

static int read_command(const struct args *args, json_t **ret, struct error *err)
{
    if (request_command(args, ret, err) < 0)
        return error_failure(err->code);
    add_console(*ret, args_get(args, OPTION_INTERACTIVE), args_get(args, OPTION_TTY));
    return 0;
}

/* Says what the command itself cannot know. Only a person at a terminal is told of refusals, since
 * asking takes a moment, and a program may be reading our stderr as the command's. */
static void explain_failure(struct client *client, const json_t *body, const json_t *handle,
                            const char *sandbox_id, int exit_code)
{
    const json_t *argv = json_object_get(body, "command");
    if (exit_code == EXIT_NOT_FOUND && json_array_size(argv) == 1 &&
        strchr(json_string_value(json_array_get(argv, 0)), ' '))
        print_notice("a command runs without a shell; for one, write: sh -c 'COMMAND'");
    else if (exit_code != EXIT_NOT_FOUND && exit_code < EXIT_SIGNALED && isatty(STDERR_FILENO))
        egress_tell_refusals(client, sandbox_id, reply_text(handle, "created_at"));
}

static int execute(struct client *client, const char *sandbox_id, const json_t *body,
                   enum follow_mode mode, bool may_detach, struct error *err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/commands", sandbox_id);
    AUTO_JSON json_t *handle = NULL;
    if (client_call(client, "POST", path, body, &handle, err) < 0)
        return error_failure(err->code);
    const char *process_id = reply_token(handle, "process_id");
    if (!process_id)
        return error_set(err, ERR_PROTOCOL, "the server's reply names no process");

    const json_t *attach = json_object_get(handle, "attach");
    struct dialogue_options options = {json_object_get(body, "stdin"), may_detach};
    int result = options.sends_input || json_object_get(body, "pty")
                     ? dialogue_run(client, sandbox_id, process_id, attach, mode, options, err)
                     : follow(client, sandbox_id, process_id, attach, mode, err);
    if (result == 0 && mode == FOLLOW_START)
        print_line(process_id);
    if (result > 0)
        explain_failure(client, body, handle, sandbox_id, result);
    return result;
}

int verb_run(struct client *client, const struct args *args, struct error *err)
{
    char id[ID_SIZE];
    AUTO_JSON json_t *body = NULL;
    if (args_exclude(args, OPTION_KEEP, OPTION_RM, err) < 0 || read_command(args, &body, err) < 0 ||
        signals_catch(client, err) < 0 || sandbox_create(client, args, id, err) < 0)
        return error_failure(err->code);

    int result = execute(client, id, body, FOLLOW_OWN, args_get(args, OPTION_KEEP), err);
    if (args_get(args, OPTION_KEEP))
        print_notice("kept %s", id);
    else if (!sandbox_discard(client, id) && result == 0)
        return EXIT_OURS;
    return result;
}

int verb_exec(struct client *client, const struct args *args, struct error *err)
{
    char id[ID_SIZE];
    AUTO_JSON json_t *body = NULL;
    if (read_command(args, &body, err) < 0 ||
        resolve_sandbox(client, args->operands.items[0], id, err) < 0)
        return error_failure(err->code);
    if (args_get(args, OPTION_DETACH))
        return execute(client, id, body, FOLLOW_START, false, err);
    if (signals_catch(client, err) < 0)
        return error_failure(err->code);
    return execute(client, id, body, FOLLOW_OWN, true, err);
}

int verb_shell(struct client *client, const struct args *args, struct error *err)
{
    static const char *login[] = {"/bin/sh", "-c", "exec \"${SHELL:-/bin/sh}\" -l"};
    struct args with_login = *args;
    with_login.command = (struct words){login, ARRAY_LEN(login)};
    char id[ID_SIZE];
    AUTO_JSON json_t *body = NULL;
    if (request_command(&with_login, &body, err) < 0 ||
        resolve_sandbox(client, args->operands.items[0], id, err) < 0 ||
        signals_catch(client, err) < 0)
        return error_failure(err->code);
    add_console(body, true, isatty(STDIN_FILENO));
    return execute(client, id, body, FOLLOW_OWN, true, err);
}

struct target {
    char sandbox_id[ID_SIZE];
    char process_id[ID_SIZE];
};

static int resolve_target(struct client *client, const struct args *args, struct target *target,
                          struct error *err)
{
    const char **words = args->operands.items;
    if (resolve_sandbox(client, words[0], target->sandbox_id, err) < 0)
        return error_failure(err->code);
    return resolve_process(client, target->sandbox_id, words[1], target->process_id, err);
}

int verb_output(struct client *client, const struct args *args, struct error *err)
{
    struct target target;
    if (resolve_target(client, args, &target, err) < 0)
        return error_failure(err->code);
    return follow(client, target.sandbox_id, target.process_id, NULL, FOLLOW_WATCH, err);
}

int verb_attach(struct client *client, const struct args *args, struct error *err)
{
    struct target target;
    if (resolve_target(client, args, &target, err) < 0 || signals_catch(client, err) < 0)
        return error_failure(err->code);
    return dialogue_run(client, target.sandbox_id, target.process_id, NULL, FOLLOW_WATCH,
                        (struct dialogue_options){.sends_input = true, .may_detach = true}, err);
}

int verb_kill(struct client *client, const struct args *args, struct error *err)
{
    const char *name = args_get(args, OPTION_SIGNAL);
    int number = 0;
    if (name && units_parse_signal(name, &number, err) < 0)
        return error_wrap(err, "--signal");
    if (args->operands.count == 1 && name)
        return error_set(err, ERR_INVALID, "--signal needs a PROCESS; `spaceport ps` lists them");
    if (args->operands.count == 1)
        return verb_power_off(client, args, err);
    struct target target;
    if (resolve_target(client, args, &target, err) < 0)
        return error_failure(err->code);
    return follow_signal(client, target.sandbox_id, target.process_id, number, err);
}

static void add_command(struct table *table, const json_t *argv)
{
    AUTO_BUF struct buf line = {0};
    for (size_t i = 0; i < json_array_size(argv); i++)
        buf_printf(&line, "%s%s", i ? " " : "", json_string_value(json_array_get(argv, i)) ?: "");
    AUTO_FREE char *shown = xasprintf("%.*s%s", COMMAND_SHOWN_BYTES, buf_text(&line),
                                      line.length > COMMAND_SHOWN_BYTES ? "..." : "");
    table_add(table, shown);
}

int verb_ps(struct client *client, const struct args *args, struct error *err)
{
    AUTO_FREE char *path = sandbox_path(client, args->operands.items[0], "/processes", err);
    AUTO_JSON json_t *processes = NULL;
    if (!path || client_list(client, path, &processes, err) < 0)
        return error_failure(err->code);
    if (verb_print_plainly(args, processes, "process_id"))
        return 0;

    struct table table = table_start((const char *[]){"ID", "PID", "USER", "COMMAND", NULL});
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *process = json_array_get(processes, i);
        char pid[24];
        text_format(pid, sizeof(pid), "%lld", json_integer_value(json_object_get(process, "pid")));
        table_add(&table, resolve_short_id(reply_text(process, "process_id")));
        table_add(&table, pid);
        table_add(&table, reply_text(process, "user"));
        add_command(&table, json_object_get(process, "command"));
    }
    table_finish(&table);
    return 0;
}
