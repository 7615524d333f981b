/* The first byte chooses a verb's syntax, and the rest is its words, with a NUL between. */
#include "verbs/args.h"

#include <assert.h>
#include <string.h>

#define WORDS_MAX 64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    const struct syntax syntax = {.options =
                                      data[0] & 1 ? ~(__uint128_t)0 : TAKES(ENV) | TAKES(DETACH),
                                  .operands_min = data[0] >> 1 & 1,
                                  .operands_max = 1 + (data[0] >> 2 & 1),
                                  .has_command = data[0] & 8};
    AUTO_BUF struct buf text = {0};
    buf_append(&text, data + 1, size - 1);
    char *argv[WORDS_MAX + 1] = {"verb"};
    int argc = 1;
    for (size_t at = 0; at < text.length && argc < WORDS_MAX; at += strlen(text.data + at) + 1)
        argv[argc++] = text.data + at;

    AUTO(args_free) struct args args = {0};
    struct error err;
    if (args_parse(&syntax, argc, argv, &args, &err) == 0 && !args_get(&args, OPTION_HELP)) {
        assert(args.operands.count >= syntax.operands_min);
        assert(args.operands.count <= syntax.operands_max);
        assert(syntax.has_command || args.command.count == 0);
    }
    return 0;
}
