#include "launch.h"

#include "defaults.h"
#include "trust.h"

#include "base/mem.h"
#include "base/text.h"
#include "guest/terminal.h"

#include <limits.h>
#include <string.h>

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define DEFAULT_VARIABLES 7
#define PATH_ENTRIES_MAX 1024

int launch_check_variables(Guest__Variable *const *variables, size_t count, struct error *err)
{
    if (count > LAUNCH_VARIABLES_MAX)
        return error_set(err, ERR_INVALID, "the command has over %d variables",
                         LAUNCH_VARIABLES_MAX);
    for (size_t i = 0; i < count; i++) {
        const char *name = variables[i]->name;
        if (!*name || strchr(name, '='))
            return error_set(err, ERR_INVALID, "a variable's name is empty or contains \"=\"");
    }
    return 0;
}

static int check(const Guest__Command *command, struct error *err)
{
    if (command->n_argv == 0 || !*command->argv[0])
        return error_set(err, ERR_INVALID, "the command names no program");
    if (strlen(command->argv[0]) >= PATH_MAX)
        return error_set(err, ERR_INVALID, "the program's name is over %d bytes", PATH_MAX - 1);
    if (command->n_argv > LAUNCH_ARGS_MAX)
        return error_set(err, ERR_INVALID, "the command has over %d arguments", LAUNCH_ARGS_MAX);
    const Guest__Console *console = command->console;
    if (console && (MAX(console->columns, console->rows) > TERMINAL_SIDE_MAX ||
                    !console->columns != !console->rows))
        return error_set(err, ERR_INVALID, "a terminal has 1 to %d columns and rows",
                         TERMINAL_SIDE_MAX);
    return launch_check_variables(command->env, command->n_env, err);
}

static void set_variable(char **env, const char *name, const char *value)
{
    size_t length = strlen(name);
    while (*env && (strncmp(*env, name, length) != 0 || (*env)[length] != '='))
        env++;
    free(*env);
    *env = xasprintf("%s=%s", name, value);
}

/* A file that the template names has been given the CAs. Of Java's options the later one wins. */
static void set_trust_variable(char **env, const struct trust_variable *ours)
{
    const char *theirs = defaults_variable(ours->name) ?: "";
    if (!*theirs) {
        set_variable(env, ours->name, ours->value);
    } else if (*ours->value != '/') {
        AUTO_FREE char *both = xasprintf("%s %s", ours->value, theirs);
        set_variable(env, ours->name, both);
    }
}

/* PATH comes first. */
static char **make_env(const Guest__Command *command, const struct account *account)
{
    const Guest__Defaults *defaults = defaults_get();
    char **env =
        xcalloc(DEFAULT_VARIABLES + TRUST_VARIABLE_COUNT + defaults->n_env + command->n_env + 1,
                sizeof(*env));
    set_variable(env, "PATH", DEFAULT_PATH);
    set_variable(env, "HOME", account->home);
    set_variable(env, "USER", account->name);
    set_variable(env, "LOGNAME", account->name);
    set_variable(env, "SHELL", account->shell);
    set_variable(env, "LANG", "C.UTF-8");
    if (command->console && command->console->columns > 0)
        set_variable(env, "TERM", "xterm-256color");
    for (size_t i = 0; i < defaults->n_env; i++)
        set_variable(env, defaults->env[i]->name, defaults->env[i]->value);
    for (const struct trust_variable *each = trust_variables(); each->name; each++)
        set_trust_variable(env, each);
    for (size_t i = 0; i < command->n_env; i++)
        set_variable(env, command->env[i]->name, command->env[i]->value);
    return env;
}

static char **list_programs(const char *name, const char *search_path)
{
    /* An empty entry stands for the working directory, so this leaves a path as it is. */
    AUTO_FREE char *copy = xstrdup(strchr(name, '/') ? "" : search_path);
    char **programs = NULL;
    size_t count = 0;
    char *rest = copy;
    do {
        const char *directory = strsep(&rest, ":");
        programs = xreallocarray(programs, count + 2, sizeof(*programs));
        programs[count++] = xasprintf("%s%s%s", directory, *directory ? "/" : "", name);
    } while (rest && count < PATH_ENTRIES_MAX);
    programs[count] = NULL;
    return programs;
}

int launch_prepare(const Guest__Command *command, struct launch *ret, struct error *err)
{
    struct launch launch = {.cwd_is_default = !*command->cwd};
    if (check(command, err) < 0 ||
        account_find(defaults_user(command->user), &launch.account, err) < 0)
        return err->code;

    if (command->console) {
        launch.takes_input = command->console->takes_input;
        launch.columns = (uint16_t)command->console->columns;
        launch.rows = (uint16_t)command->console->rows;
    }
    launch.argv = xcalloc(command->n_argv + 1, sizeof(*launch.argv));
    for (size_t i = 0; i < command->n_argv; i++)
        launch.argv[i] = xstrdup(command->argv[i]);
    launch.env = make_env(command, &launch.account);
    launch.programs = list_programs(command->argv[0], text_after(launch.env[0], "PATH="));

    const char *workdir = defaults_get()->workdir;
    bool is_from_home = !*workdir || (command->cwd_from_home && !launch.cwd_is_default);
    const char *base = is_from_home ? launch.account.home : workdir;
    if (launch.cwd_is_default)
        launch.cwd = xstrdup(base);
    else if (*command->cwd == '/')
        launch.cwd = xstrdup(command->cwd);
    else
        launch.cwd = xasprintf("%s/%s", base, command->cwd);
    *ret = launch;
    return 0;
}

void strings_free(char **strings)
{
    for (char **string = strings; string && *string; string++)
        free(*string);
    free(strings);
}

void launch_free(struct launch *launch)
{
    account_free(&launch->account);
    strings_free(take(&launch->argv));
    strings_free(take(&launch->env));
    strings_free(take(&launch->programs));
    free(take(&launch->cwd));
}
