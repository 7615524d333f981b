#include "stack.h"

#include "base/fs.h"
#include "options.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

int stack_run_ops(int argc, char **argv)
{
    AUTO_FREE char *program = fs_beside_program("spaceport-ops");
    AUTO_FREE char **words = xcalloc((size_t)argc + 2, sizeof(char *));
    words[0] = program;
    memcpy(words + 1, argv, (size_t)argc * sizeof(char *));
    execv(program, words);
    say("spaceport %s: run %s: %s", argv[0], program, strerror(errno));
    return 1;
}
