#include "verbs/args.h"

#include "base/text.h"

#include <getopt.h>
#include <string.h>

/* getopt_long() reports a long option as this plus its id. */
#define LONG_OPTION 256

static const struct {
    const char *name;
    char letter;
    const char *value;
    const char *help;
} options[] = {
#define X(id, ...) {__VA_ARGS__},
    OPTIONS(X)
#undef X
};

static bool takes(const struct syntax *syntax, int id)
{
    return (syntax->options | TAKES(HELP)) & ((__uint128_t)1 << id);
}

static void add_word(struct words *words, const char *word)
{
    words->items = xreallocarray(words->items, words->count + 1, sizeof(*words->items));
    words->items[words->count++] = word;
}

/* The id of the option that getopt_long() reported, or -1. */
static int find_option(const struct syntax *syntax, int reported)
{
    for (int id = 0; id < OPTION_COUNT; id++)
        if (takes(syntax, id) &&
            (reported == LONG_OPTION + id || (reported && reported == options[id].letter)))
            return id;
    return -1;
}

static int refuse_option(const struct syntax *syntax, const char *word, struct error *err)
{
    int known = find_option(syntax, optopt);
    if (known >= 0)
        return error_set(err, ERR_INVALID, "--%s %s", options[known].name,
                         options[known].value ? "needs a value" : "takes no value");
    if (optopt)
        return error_set(err, ERR_INVALID, "unknown option -%c", optopt);

    AUTO_FREE char *name = xstrndup(word + 2, strcspn(word + 2, "="));
    for (int id = 0; id < OPTION_COUNT; id++)
        if (takes(syntax, id) && args_is_typo(name, options[id].name))
            return error_set(err, ERR_INVALID, "unknown option --%s; did you mean --%s?", name,
                             options[id].name);
    return error_set(err, ERR_INVALID, "unknown option --%s", name);
}

static int check_counts(const struct syntax *syntax, const struct args *args, struct error *err)
{
    if (args_get(args, OPTION_HELP))
        return 0;
    if (args->operands.count > syntax->operands_max)
        return error_set(err, ERR_INVALID, "unexpected argument '%s'",
                         args->operands.items[syntax->operands_max]);
    if (args->operands.count < syntax->operands_min)
        return error_set(err, ERR_INVALID, "an argument is missing");
    if (syntax->has_command && args->command.count == 0)
        return error_set(err, ERR_INVALID, "the command to run is missing");
    return 0;
}

int args_parse(const struct syntax *syntax, int argc, char **argv, struct args *args,
               struct error *err)
{
    struct option longs[OPTION_COUNT + 2] = {0};
    size_t long_count = 0;
    AUTO_BUF struct buf letters = {0};
    buf_puts(&letters, "-"); /* report operands in order, as option 1 */
    for (int id = 0; id < OPTION_COUNT; id++) {
        if (!takes(syntax, id))
            continue;
        int has_arg = options[id].value ? required_argument : no_argument;
        longs[long_count++] = (struct option){options[id].name, has_arg, NULL, LONG_OPTION + id};
        if (id == OPTION_CWD) /* docker's name for it */
            longs[long_count++] = (struct option){"workdir", has_arg, NULL, LONG_OPTION + id};
        if (options[id].letter)
            buf_printf(&letters, "%c%s", options[id].letter, has_arg ? ":" : "");
    }

    opterr = 0;
    optind = 0;
    for (int reported; (reported = getopt_long(argc, argv, letters.data, longs, NULL)) != -1;) {
        int id = find_option(syntax, reported);
        if (id >= 0) {
            add_word(&args->options[id], options[id].value ? optarg : "");
        } else if (reported != 1) {
            return refuse_option(syntax, argv[optind - 1], err);
        } else if (syntax->has_command && args->operands.count == syntax->operands_max) {
            optind--;
            break;
        } else {
            add_word(&args->operands, optarg);
        }
    }
    for (int i = optind; i < argc; i++) {
        bool is_command = syntax->has_command && args->operands.count == syntax->operands_max;
        add_word(is_command ? &args->command : &args->operands, argv[i]);
    }
    return check_counts(syntax, args, err);
}

void args_free(struct args *args)
{
    for (int id = 0; id < OPTION_COUNT; id++)
        free(args->options[id].items);
    free(args->operands.items);
    free(args->command.items);
}

const char *args_get(const struct args *args, enum option_id id)
{
    const struct words *values = &args->options[id];
    return values->count ? values->items[values->count - 1] : NULL;
}

const char *args_name(enum option_id id)
{
    return options[id].name;
}

int args_exclude(const struct args *args, enum option_id one, enum option_id other,
                 struct error *err)
{
    if (args_get(args, one) && args_get(args, other))
        return error_set(err, ERR_INVALID, "give --%s or --%s, not both", options[one].name,
                         options[other].name);
    return 0;
}

void args_help(const struct syntax *syntax, struct buf *out)
{
    for (int id = 0; id < OPTION_COUNT; id++) {
        if (!takes(syntax, id))
            continue;
        char letter[4] = "";
        if (options[id].letter)
            text_format(letter, sizeof(letter), "-%c,", options[id].letter);
        AUTO_FREE char *form = xasprintf("--%s %s", options[id].name, options[id].value ?: "");
        buf_printf(out, "  %3s %-24s %s\n", letter, form, options[id].help);
    }
}

bool args_is_typo(const char *typed, const char *wanted)
{
    while (*typed && *typed == *wanted) {
        typed++;
        wanted++;
    }
    if (!*typed || !*wanted)
        return strlen(typed) + strlen(wanted) <= 1;
    bool swapped =
        typed[0] == wanted[1] && typed[1] == wanted[0] && text_equal(typed + 2, wanted + 2);
    return swapped || text_equal(typed + 1, wanted + 1) || text_equal(typed + 1, wanted) ||
           text_equal(typed, wanted + 1);
}
