#include "verbs/verbs.h"

#include "client/reply.h"
#include "verbs/print.h"

int verb_each(struct client *client, const struct args *args, operand_fn *handle, const void *arg)
{
    int exit_code = 0;
    for (size_t i = 0; i < args->operands.count; i++) {
        struct error err;
        int result = handle(client, args->operands.items[i], arg, &err);
        if (result == 0) {
            print_line(args->operands.items[i]);
        } else if (result != ERR_NOT_FOUND || !args_get(args, OPTION_FORCE)) {
            print_notice("%s", err.message);
            exit_code = EXIT_OURS;
        }
    }
    return exit_code;
}

bool verb_print_plainly(const struct args *args, const json_t *items, const char *id_key)
{
    if (args_get(args, OPTION_JSON)) {
        print_json(items);
        return true;
    }
    if (!args_get(args, OPTION_QUIET))
        return false;
    for (size_t i = 0; i < json_array_size(items); i++)
        print_line(reply_text(json_array_get(items, i), id_key));
    return true;
}
