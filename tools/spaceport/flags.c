#include "flags.h"

#include "base/buf.h"
#include "base/text.h"

#include <getopt.h>
#include <string.h>

/* getopt_long() reports an operand as the one, and a long option as the other plus its index. */
#define OPERAND 1
#define LONG_OPTION 256

static const struct flag *find(const struct flags_reader *reader, int reported)
{
    for (size_t i = 0; i < reader->count; i++)
        if (reported == LONG_OPTION + (int)i || (reported && reported == reader->flags[i].letter))
            return &reader->flags[i];
    return NULL;
}

static int refuse(const struct flags_reader *reader, struct error *err)
{
    const struct flag *known = find(reader, optopt);
    if (known)
        return error_set(err, ERR_INVALID, "--%s %s", known->name,
                         known->value ? "needs a value" : "takes no value");
    if (optopt)
        return error_set(err, ERR_INVALID, "unknown option -%c", optopt);

    const char *word = reader->argv[reader->next - 1] + 2;
    AUTO_FREE char *name = xstrndup(word, strcspn(word, "="));
    for (size_t i = 0; i < reader->count; i++)
        if (flags_is_typo(name, reader->flags[i].name))
            return error_set(err, ERR_INVALID, "unknown option --%s; did you mean --%s?", name,
                             reader->flags[i].name);
    return error_set(err, ERR_INVALID, "unknown option --%s", name);
}

int flags_next(struct flags_reader *reader, const struct flag **ret, const char **ret_value,
               struct error *err)
{
    AUTO_FREE struct option *longs = xcalloc(reader->count + 1, sizeof(*longs));
    AUTO_BUF struct buf letters = {0};
    buf_puts(&letters, "-"); /* operands are reported in their place */
    for (size_t i = 0; i < reader->count; i++) {
        const struct flag *flag = &reader->flags[i];
        longs[i] = (struct option){flag->name, flag->value ? required_argument : no_argument, NULL,
                                   LONG_OPTION + (int)i};
        if (flag->letter)
            buf_printf(&letters, "%c%s", flag->letter, flag->value ? ":" : "");
    }

    opterr = 0;
    optind = reader->next;
    int reported = getopt_long(reader->argc, reader->argv, letters.data, longs, NULL);
    reader->next = optind;
    if (reported == -1)
        return 0;
    const struct flag *flag = find(reader, reported);
    if (!flag && reported != OPERAND)
        return refuse(reader, err);
    *ret = flag;
    *ret_value = !flag || flag->value ? optarg : "";
    return 1;
}

bool flags_is_typo(const char *typed, const char *wanted)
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
