#include "stack.h"

#include "base/fs.h"
#include "say.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

void stack_hand_over(const char *name, const char *verb, int argc, char **argv)
{
    AUTO_FREE char *program = fs_beside_program(name);
    AUTO_FREE char **words = xcalloc((size_t)argc + 2, sizeof(char *));
    memcpy(words + 1, argv, (size_t)argc * sizeof(char *));
    words[0] = program;
    words[1] = (char *)verb;
    execv(program, words);
    say("spaceport %s: run %s: %s", verb, program, strerror(errno));
}

int stack_run_ops(int argc, char **argv)
{
    stack_hand_over("spaceport-ops", argv[0], argc, argv);
    return 1;
}
