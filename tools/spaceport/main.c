/* The spaceport command: the table of verbs, and what they all share. */
#include "base/text.h"
#include "settings/settings.h"
#include "stack/stack.h"
#include "verbs/endpoint.h"
#include "verbs/print.h"
#include "verbs/signals.h"
#include "verbs/verbs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct verb {
    const char *name; /* one word or two */
    const char *summary;
    /* Either it has a command line of its own, ... */
    int (*main)(int argc, char **argv);
    /* ... or it is parsed here. */
    verb_fn *run;
    const char *operands;
    struct syntax syntax;
    const char *notes;
    const char *hint; /* follows a mistake in its command line */
};

static verb_fn verb_settings, verb_version;

#define SANDBOX_OPTIONS \
    (TAKES(NAME) | TAKES(TEMPLATE) | TAKES(CPUS) | TAKES(MEMORY) | TAKES(DISK) | TAKES(LABEL))
#define COMMAND_OPTIONS (TAKES(ENV) | TAKES(CWD) | TAKES(USER) | TAKES(TIMEOUT))
#define LIST_OPTIONS (TAKES(QUIET) | TAKES(JSON))

static const char command_notes[] =
    "COMMAND runs without a shell. Standard input is not forwarded yet: it reads end of file.\n"
    "Signals are forwarded, and a second Ctrl-C kills it. The exit code is the command's, or 124\n"
    "after --timeout, 125 if spaceport failed, 126 if it cannot be run, 127 if it is not found.\n";

static const struct verb verbs[] = {
    {"run",
     "Run a command in a new sandbox, then delete the sandbox",
     .run = verb_run,
     " [--] COMMAND [ARG...]",
     {SANDBOX_OPTIONS | COMMAND_OPTIONS | TAKES(KEEP) | TAKES(RM) | TAKES(DIR), 0, 0, true},
     command_notes},
    {"create",
     "Create a sandbox and print its id",
     .run = verb_create,
     "",
     {SANDBOX_OPTIONS | TAKES(ENV) | TAKES(JSON) | TAKES(DIR), 0, 0, false},
     NULL},
    {"ls",
     "List sandboxes",
     .run = verb_ls,
     "",
     {TAKES(ALL) | TAKES(FILTER) | LIST_OPTIONS | TAKES(DIR), 0, 0, false},
     NULL},
    {"inspect",
     "Print a sandbox as JSON",
     .run = verb_inspect,
     " SANDBOX",
     {TAKES(JSON) | TAKES(DIR), 1, 1, false},
     NULL},
    {"exec",
     "Run a command in a sandbox",
     .run = verb_exec,
     " SANDBOX [--] COMMAND [ARG...]",
     {COMMAND_OPTIONS | TAKES(DETACH) | TAKES(DIR), 1, 1, true},
     command_notes},
    {"ps",
     "List the commands that run in a sandbox",
     .run = verb_ps,
     " SANDBOX",
     {LIST_OPTIONS | TAKES(DIR), 1, 1, false},
     .hint = "`spaceport ls` lists the sandboxes. "},
    {"output",
     "Replay and follow a command's output, and exit with its code",
     .run = verb_output,
     " SANDBOX PROCESS",
     {TAKES(DIR), 2, 2, false},
     "Ctrl-C leaves the command running.\n"},
    {"kill",
     "Kill a command and all that it started",
     .run = verb_kill,
     " SANDBOX PROCESS",
     {TAKES(SIGNAL) | TAKES(DIR), 2, 2, false},
     .hint = "`spaceport rm` ends a whole sandbox. "},
    {"rm",
     "Delete sandboxes",
     .run = verb_rm,
     " SANDBOX...",
     {TAKES(FORCE) | TAKES(DIR), 1, SIZE_MAX, false},
     NULL},

    {"up", "Start the platform on this machine", .main = stack_up},
    {"down", "Stop it", .main = stack_down},
    {"status", "Show its services", .main = stack_status},
    {"env", "Print the export lines that point clients at it", .main = stack_env},
    {"doctor", "Check that this machine can run it", .main = stack_doctor},

    {"login",
     "Log in with a password and print export lines",
     .run = verb_login,
     " [URL]",
     {TAKES(EMAIL) | TAKES(DATA_PLANE_URL), 0, 1, false},
     "The password is asked for on a terminal, and read from standard input otherwise:\n"
     "  eval \"$(spaceport login http://127.0.0.1:8080)\"\n"},
    {"key create",
     "Create an API key and print its secret",
     .run = verb_key_create,
     " NAME",
     {TAKES(JSON) | TAKES(DIR), 1, 1, false},
     "The secret cannot be shown again.\n"},
    {"key ls",
     "List API keys",
     .run = verb_key_ls,
     "",
     {LIST_OPTIONS | TAKES(DIR), 0, 0, false},
     NULL},
    {"key rm",
     "Revoke API keys",
     .run = verb_key_rm,
     " KEY...",
     {TAKES(DIR), 1, SIZE_MAX, false},
     NULL},
    {"settings", "Print the reference of all settings", .run = verb_settings, .operands = ""},
    {"version", "Print the version", .run = verb_version, .operands = ""},
};

static int verb_settings(UNUSED struct client *client, UNUSED const struct args *args,
                         UNUSED struct error *err)
{
    AUTO_BUF struct buf page = {0};
    buf_puts(&page, "# Settings\n\n"
                    "Settings are environment variables. An empty one counts as unset. A bad value "
                    "stops the program\nat start-up, with a message that names the setting. This "
                    "page is the output of `spaceport settings`.\n\n");
    settings_markdown(&page);
    fputs(buf_text(&page), stdout);
    return 0;
}

static int verb_version(UNUSED struct client *client, UNUSED const struct args *args,
                        UNUSED struct error *err)
{
    puts("spaceport " SPACE_VERSION);
    return 0;
}

static void print_overview(FILE *to)
{
    AUTO_BUF struct buf text = {0};
    buf_puts(&text, "Usage: spaceport VERB [OPTION...]\n\nRuns commands in microVM sandboxes.\n\n");
    for (size_t i = 0; i < ARRAY_LEN(verbs); i++) {
        bool new_group = i > 0 && !verbs[i].main != !verbs[i - 1].main;
        buf_printf(&text, "%s  %-11s %s\n", new_group ? "\n" : "", verbs[i].name, verbs[i].summary);
    }
    buf_puts(&text,
             "\n`spaceport help VERB` shows a verb's options. Name a sandbox by its name, its "
             "id,\nthe short id that `ls` shows, or the first four or more digits of either."
             "\n\nSettings:\n");
    settings_help(FOR_CLI, &text);
    fputs(buf_text(&text), to);
}

static void print_usage(const struct verb *verb, FILE *to)
{
    fprintf(to, "Usage: spaceport %s [OPTION...]%s\n", verb->name, verb->operands);
}

static void print_help(const struct verb *verb)
{
    AUTO_BUF struct buf options = {0};
    args_help(&verb->syntax, &options);
    print_usage(verb, stdout);
    printf("\n%s.\n\n%s", verb->summary, buf_text(&options));
    if (verb->notes)
        printf("\n%s", verb->notes);
}

/* Sets *words to how many of the arguments name the verb. */
static const struct verb *find_verb(int argc, char **argv, int *words)
{
    AUTO_FREE char *pair = xasprintf("%s %s", argv[0], argc > 1 ? argv[1] : "");
    for (size_t i = 0; i < ARRAY_LEN(verbs); i++) {
        *words = strchr(verbs[i].name, ' ') ? 2 : 1;
        if (text_equal(verbs[i].name, *words == 2 ? pair : argv[0]))
            return &verbs[i];
    }
    return NULL;
}

static const char *suggest_verb(const char *word)
{
    static const char *const habits[][2] = {
        {"list", "ls"},     {"delete", "rm"},     {"remove", "rm"},
        {"logs", "output"}, {"attach", "output"}, {"keys", "key ls"},
    };
    for (size_t i = 0; i < ARRAY_LEN(habits); i++)
        if (text_equal(word, habits[i][0]))
            return habits[i][1];
    for (size_t i = 0; i < ARRAY_LEN(verbs); i++)
        if (args_is_typo(word, verbs[i].name))
            return verbs[i].name;
    return NULL;
}

/* Words for which the nearest verb would mislead: `down` ends every sandbox. */
static const char *explain_verb(const char *word)
{
    static const char *const explanations[][2] = {
        {"key", "`key` is followed by create, ls or rm"},
        {"start", "there is no `start`: `create` makes a sandbox, and `up` starts the platform"},
        {"stop", "there is no `stop`: `rm` deletes a sandbox, and `down` stops the whole platform"},
        {"cp", "there is no `cp`: read a file with `spaceport exec SANDBOX cat FILE`"},
    };
    for (size_t i = 0; i < ARRAY_LEN(explanations); i++)
        if (text_equal(word, explanations[i][0]))
            return explanations[i][1];
    return NULL;
}

static int refuse_verb(const char *word)
{
    const char *explanation = explain_verb(word), *suggestion = suggest_verb(word);
    if (explanation)
        print_notice("%s", explanation);
    else if (word[0] == '-')
        print_notice("the verb comes first, then options such as %s; see `spaceport help`", word);
    else if (suggestion)
        print_notice("unknown verb '%s'; did you mean `spaceport %s`?", word, suggestion);
    else
        print_notice("unknown verb '%s'; see `spaceport help`", word);
    return EXIT_OURS;
}

static int run_verb(const struct verb *verb, int argc, char **argv)
{
    struct error err;
    if (settings_load(FOR_CLI, &err) < 0) {
        print_notice("%s", err.message);
        return EXIT_OURS;
    }
    if (verb->main)
        return verb->main(argc, argv);

    AUTO(args_free) struct args args = {0};
    if (args_parse(&verb->syntax, argc, argv, &args, &err) < 0) {
        print_notice("%s", err.message);
        print_usage(verb, stderr);
        fprintf(stderr, "%sSee `spaceport help %s`.\n", verb->hint ?: "", verb->name);
        return EXIT_OURS;
    }
    if (args_get(&args, OPTION_HELP)) {
        print_help(verb);
        return 0;
    }

    AUTO_CLIENT struct client *client = NULL;
    int result = 0;
    if (verb->syntax.options & TAKES(DIR))
        result = endpoint_connect(args_get(&args, OPTION_DIR), &client, &err);
    if (result == 0)
        result = verb->run(client, &args, &err);
    if (result >= 0)
        return result;
    if (result == ERR_CANCELED)
        return 128 + signals_last();
    print_notice("%s", err.message);
    if (text_equal(err.reason, "no_connection"))
        print_notice("is the stack up? See `sudo spaceport status` on its machine");
    return EXIT_OURS;
}

static int dispatch(int argc, char **argv)
{
    if (argc == 0) {
        print_overview(stderr);
        return EXIT_OURS;
    }
    if (text_equal(argv[0], "--version"))
        return verb_version(NULL, NULL, NULL);

    bool wants_help =
        text_equal(argv[0], "help") || text_equal(argv[0], "--help") || text_equal(argv[0], "-h");
    if (wants_help) {
        argc--;
        argv++;
    }
    if (argc == 0) {
        print_overview(stdout);
        return 0;
    }

    int words = 0;
    const struct verb *verb = find_verb(argc, argv, &words);
    if (!verb)
        return refuse_verb(argv[0]);
    if (wants_help)
        return run_verb(verb, 2, (char *[]){argv[0], "--help", NULL});
    return run_verb(verb, argc - words + 1, argv + words - 1);
}

int main(int argc, char **argv)
{
    /* Otherwise a socket could take the place of a closed stdout, and receive our output. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return EXIT_OURS;

    int exit_code = dispatch(MAX(argc - 1, 0), argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        print_notice("write the output: %s", strerror(errno));
        return EXIT_OURS;
    }
    return exit_code;
}
