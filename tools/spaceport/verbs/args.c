#include "verbs/args.h"

#include "base/text.h"
#include "flags.h"

static const struct flag options[] = {
#define X(id, ...) {OPTION_##id, __VA_ARGS__},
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
    struct flag taken[OPTION_COUNT + 1];
    struct flags_reader reader = {taken, .argc = argc, .argv = argv};
    for (int id = 0; id < OPTION_COUNT; id++)
        if (takes(syntax, id))
            taken[reader.count++] = options[id];
    if (takes(syntax, OPTION_CWD)) /* docker's name for it */
        taken[reader.count++] = (struct flag){OPTION_CWD, "workdir", .value = "DIR"};

    const struct flag *flag;
    const char *value;
    for (int more; (more = flags_next(&reader, &flag, &value, err)) != 0;) {
        if (more < 0)
            return more;
        if (!flag && syntax->has_command && args->operands.count == syntax->operands_max) {
            reader.next--;
            break;
        }
        add_word(flag ? &args->options[flag->id] : &args->operands, value);
    }

    for (int i = reader.next; i < argc; i++) {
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
