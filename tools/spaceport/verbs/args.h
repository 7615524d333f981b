/* Command lines. One table declares every option; a verb names those that it takes. */
#pragma once

#include "base/buf.h"

/* X(id, long name, short name or 0, the value's name or NULL, help) */
#define OPTIONS(X)                                                                             \
    X(NAME, "name", 0, "NAME", "a name to refer to the sandbox by")                            \
    X(TEMPLATE, "template", 0, "NAME", "the root filesystem (default: seed)")                  \
    X(CPUS, "cpus", 0, "N", "the number of vCPUs")                                             \
    X(MEMORY, "memory", 'm', "SIZE", "the memory, such as 512M or 2G")                         \
    X(DISK, "disk", 0, "SIZE", "the disk size, such as 20G")                                   \
    X(LABEL, "label", 'l', "KEY=VALUE", "add metadata; repeatable")                            \
    X(ENV, "env", 'e', "KEY[=VALUE]", "set a variable, or pass on one of yours; repeatable")   \
    X(CWD, "cwd", 'w', "DIR", "the working directory (default: the user's home)")              \
    X(USER, "user", 'u', "NAME", "the guest account (default: user)")                          \
    X(TIMEOUT, "timeout", 0, "TIME", "kill the command after 30s, 5m, ...; exits with 124")    \
    X(KEEP, "keep", 0, NULL, "keep the sandbox afterwards")                                    \
    X(RM, "rm", 0, NULL, "delete the sandbox afterwards, which is the default")                \
    X(ALL, "all", 'a', NULL, "list sandboxes in any state, which is the default")              \
    X(DETACH, "detach", 'd', NULL, "print the process's id and leave it running")              \
    X(FILTER, "filter", 'f', "KEY=VALUE",                                                      \
      "state=, template=, name= or label=KEY[=VALUE]; repeatable")                             \
    X(SIGNAL, "signal", 's', "SIGNAL", "send this to the process group instead, such as TERM") \
    X(FORCE, "force", 'f', NULL, "do not fail for a sandbox that does not exist")              \
    X(EMAIL, "email", 0, "ADDRESS", "the account (default: root@local)")                       \
    X(DATA_PLANE_URL, "data-plane-url", 0, "URL",                                              \
      "the data plane, unless it is port 8090 beside 8080")                                    \
    X(QUIET, "quiet", 'q', NULL, "print only the ids")                                         \
    X(JSON, "json", 0, NULL, "print JSON")                                                     \
    X(DIR, "dir", 0, "DIR", "use the local stack in DIR, whatever SPACE_API_URL says")         \
    X(HELP, "help", 'h', NULL, "print this help")

enum option_id {
#define X(id, ...) OPTION_##id,
    OPTIONS(X)
#undef X
    OPTION_COUNT
};

#define TAKES(id) (1U << OPTION_##id)

struct syntax {
    unsigned options; /* TAKES(...) bits; --help is implied */
    size_t operands_min;
    size_t operands_max;
    bool has_command; /* after the operands, and not searched for options */
};

struct words {
    const char **items;
    size_t count;
};

/* The strings point into argv. */
struct args {
    struct words options[OPTION_COUNT];
    struct words operands;
    struct words command;
};

/* argv[0] is the verb. *args must be zeroed, and needs args_free() even if this fails. With --help,
 * missing operands are no error. */
int args_parse(const struct syntax *syntax, int argc, char **argv, struct args *args,
               struct error *err);
void args_free(struct args *args);

/* The option's last value, "" for a flag, or NULL if it was not given. */
const char *args_get(const struct args *args, enum option_id id);

void args_help(const struct syntax *syntax, struct buf *out);

/* Whether `typed` is one slip of the finger away from `wanted`. */
bool args_is_typo(const char *typed, const char *wanted);
