/* The spaceport command: finding the verb, its help, and what all verbs share. */
#include "base/text.h"
#include "flags.h"
#include "settings/settings.h"
#include "verbs/endpoint.h"
#include "verbs/print.h"
#include "verbs/signals.h"
#include "verbs/table.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void print_overview(FILE *to)
{
    AUTO_BUF struct buf text = {0};
    buf_puts(&text, "Usage: spaceport VERB [OPTION...]\n\nRuns commands in microVM sandboxes.\n");
    for (const struct verb *verb = verbs; verb->name; verb++) {
        if (verb->heading)
            buf_printf(&text, "\n%s:\n", verb->heading);
        buf_printf(&text, "  %-18s %s\n", verb->name, verb->summary);
    }
    buf_puts(&text,
             "\n`spaceport help VERB` shows a verb's options. Name a sandbox by its name, its "
             "id,\nthe short id that `ls` shows, or the first four or more digits of either."
             "\n\nSettings:\n");
    settings_help(FOR_CLI, &text);
    fputs(buf_text(&text), to);
}

/* The verbs that begin with the word. Returns whether there are any. */
static bool print_group(const char *word)
{
    AUTO_FREE char *group = xasprintf("%s ", word);
    AUTO_BUF struct buf text = {0};
    for (const struct verb *verb = verbs; verb->name; verb++)
        if (text_after(verb->name, group))
            buf_printf(&text, "  %-18s %s\n", verb->name, verb->summary);
    if (text.length > 0)
        printf("Usage: spaceport %sVERB [OPTION...]\n\n%s", group, text.data);
    return text.length > 0;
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
    for (size_t i = 0; verbs[i].name; i++) {
        *words = strchr(verbs[i].name, ' ') ? 2 : 1;
        if (text_equal(verbs[i].name, *words == 2 ? pair : argv[0]))
            return &verbs[i];
    }
    return NULL;
}

static const char *suggest_verb(const char *word)
{
    static const char *const habits[][2] = {
        {"list", "ls"},
        {"delete", "rm"},
        {"remove", "rm"},
        {"logs", "output"},
        {"ssh", "shell"},
        {"keys", "key ls"},
        {"unpause", "resume"},
        {"clone", "fork"},
        {"commit", "snapshot create"},
        {"snapshots", "snapshot ls"},
        {"network", "egress policy"},
        {"rename", "update --name"},
        {"build", "template build"},
        {"images", "template ls"},
        {"templates", "template ls"},
        {"secrets", "secret ls"},
        {"volumes", "volume ls"},
    };
    for (size_t i = 0; i < ARRAY_LEN(habits); i++)
        if (text_equal(word, habits[i][0]))
            return habits[i][1];
    for (size_t i = 0; verbs[i].name; i++)
        if (flags_is_typo(word, verbs[i].name))
            return verbs[i].name;
    return NULL;
}

/* Words for which the nearest verb would mislead. The caller frees the result, which may be NULL.
 */
static char *explain_verb(const char *word)
{
    if (text_equal(word, "restart"))
        return xstrdup("there is no `restart`: use `stop`, then `start`");

    AUTO_FREE char *group = xasprintf("%s ", word);
    AUTO_BUF struct buf others = {0};
    const char *last = NULL;
    for (const struct verb *verb = verbs; verb->name; verb++) {
        const char *second = text_after(verb->name, group);
        if (second && last)
            buf_printf(&others, "%s%s", others.length > 0 ? ", " : "", last);
        last = second ?: last;
    }
    return last ? xasprintf("`%s` is followed by %s%s%s", word, buf_text(&others),
                            others.length > 0 ? " or " : "", last)
                : NULL;
}

static int refuse_verb(const char *word)
{
    AUTO_FREE char *explanation = explain_verb(word);
    const char *suggestion = suggest_verb(word);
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
    if (*settings.ca_file && client_trust(settings.ca_file, &err) < 0)
        result = error_wrap(&err, "SPACE_CA_FILE");
    if (result == 0 && (verb->syntax.options & TAKES(DIR)))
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
    if (text_equal(err.reason, "sandbox_not_running"))
        print_notice("`spaceport wake` continues a paused or suspended sandbox, and `start` boots "
                     "a stopped one");
    return EXIT_OURS;
}

static bool is_help(const char *word)
{
    return text_equal(word, "help") || text_equal(word, "--help") || text_equal(word, "-h");
}

static int dispatch(int argc, char **argv)
{
    if (argc == 0) {
        print_overview(stderr);
        return EXIT_OURS;
    }
    if (text_equal(argv[0], "--version"))
        argv[0] = "version";

    bool wants_help = is_help(argv[0]);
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
    if (!verb) {
        bool asks = wants_help ? argc == 1 : argc == 2 && is_help(argv[1]);
        return asks && print_group(argv[0]) ? 0 : refuse_verb(argv[0]);
    }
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
