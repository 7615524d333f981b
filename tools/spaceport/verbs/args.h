/* Command lines. One table declares every option; a verb names those that it takes. */
#pragma once

#include "base/buf.h"
#include "verbs/table/builds.h"
#include "verbs/table/credentials.h"
#include "verbs/table/files.h"
#include "verbs/table/images.h"
#include "verbs/table/nodes.h"
#include "verbs/table/ports.h"
#include "verbs/table/survival.h"
#include "verbs/table/templates.h"
#include "verbs/table/tenancy.h"
#include "verbs/table/terminals.h"
#include "verbs/table/volumes.h"
#include "verbs/table/watches.h"

/* X(id, long name, short name or 0, the value's name or NULL, help) */
#define OPTIONS(X)                                                                                \
    X(NAME, "name", 0, "NAME", "a name to refer to the sandbox by")                               \
    X(TEMPLATE, "template", 0, "NAME[:TAG]", "the root filesystem (default: seed)")               \
    X(FROM_SNAPSHOT, "from-snapshot", 0, "SNAPSHOT", "begin with a snapshot's memory and disk")   \
    X(CPUS, "cpus", 0, "N", "the number of vCPUs")                                                \
    X(MEMORY, "memory", 'm', "SIZE", "the memory, such as 512M or 2G")                            \
    X(DISK, "disk", 0, "SIZE", "the disk size, such as 20G")                                      \
    X(LABEL, "label", 'l', "KEY=VALUE", "add metadata; repeatable")                               \
    X(UNLABEL, "unlabel", 0, "KEY", "remove metadata; repeatable")                                \
    X(IDLE_TIMEOUT, "idle-timeout", 0, "TIME",                                                    \
      "act after 10m, 2h, ... without access, or `never`")                                        \
    X(IDLE_ACTION, "idle-action", 0, "ACTION", "pause, suspend (the default), stop or delete")    \
    X(LIFECYCLE, "lifecycle", 0, "FILE", "staged idle rules, as JSON")                            \
    X(ALLOW, "allow", 0, "RULE", "let it reach NAME, *.NAME, IP or CIDR[:PORT,...]; repeatable")  \
    X(DENY, "deny", 0, "RULE", "never let it reach that; repeatable")                             \
    X(NO_INTERCEPT, "no-intercept", 0, "NAME", "pass this name's TLS through unread; repeatable") \
    X(NETWORK, "network", 0, "MODE",                                                              \
      "open (the public internet), none, or the template's default")                              \
    X(POLICY, "policy", 0, "FILE", "a network policy, as JSON")                                   \
    X(SECRET, "secret", 0, "NAME[=VARIABLE]",                                                     \
      "add a secret to its requests; see `help secret create`")                                   \
    X(PROFILE, "profile", 0, "NAME", "add one of the operator's egress profiles; repeatable")     \
    X(NO_PROFILE, "no-profile", 0, "NAME", "leave out a default profile; repeatable")             \
    X(ENV, "env", 'e', "KEY[=VALUE]", "set a variable, or pass on one of yours; repeatable")      \
    X(CWD, "cwd", 'w', "DIR", "the working directory (default: the template's)")                  \
    X(USER, "user", 'u', "NAME", "the guest account (default: the template's)")                   \
    X(TIMEOUT, "timeout", 0, "TIME", "kill the command after 30s, 5m, ...; exits with 124")       \
    X(KEEP, "keep", 0, NULL, "keep the sandbox afterwards")                                       \
    X(RM, "rm", 0, NULL, "delete the sandbox afterwards, which is the default")                   \
    X(ALL, "all", 'a', NULL, "list sandboxes in any state, which is the default")                 \
    X(DETACH, "detach", 'd', NULL, "print the process's id and leave it running")                 \
    X(FILTER, "filter", 'f', "KEY=VALUE",                                                         \
      "state=, template=, name= or label=KEY[=VALUE]; repeatable")                                \
    X(SIGNAL, "signal", 's', "SIGNAL", "send this to the process group instead, such as TERM")    \
    X(FORCE, "force", 'f', NULL, "do not fail for one that does not exist")                       \
    X(DURABLE, "durable", 0, NULL, "also wait until it is in the object store")                   \
    X(NO_START, "no-start", 0, NULL, "leave the sandbox suspended, or stopped")                   \
    X(COPIES, "count", 'n', "N", "how many children, from 1 to 100 (default: 1)")                 \
    X(CHILD_NAME, "name", 0, "NAME", "make a child with this name; repeatable")                   \
    X(EVERY, "every", 0, "TIME", "the time between snapshots (default: 1h)")                      \
    X(KEEP_LAST, "keep-last", 0, "N", "keep the newest N (default: 24)")                          \
    X(KEEP_DAILY, "keep-daily", 0, "N", "and one a day for N days (default: 7)")                  \
    X(CHECKPOINTS, "checkpoints", 0, NULL, "list the checkpoints instead")                        \
    X(OFF, "off", 0, NULL, "take no more of them")                                                \
    X(FOLLOW, "follow", 'f', NULL, "go on printing events as they happen")                        \
    X(DENIED, "denied", 0, NULL, "print only what was denied")                                    \
    X(EMAIL, "email", 0, "ADDRESS", "the account (default: root@local)")                          \
    X(DATA_PLANE_URL, "data-plane-url", 0, "URL",                                                 \
      "the data plane, unless it is port 8090 beside 8080")                                       \
    BUILDS_OPTIONS(X)                                                                             \
    CREDENTIALS_OPTIONS(X)                                                                        \
    FILES_OPTIONS(X)                                                                              \
    IMAGES_OPTIONS(X)                                                                             \
    NODES_OPTIONS(X)                                                                              \
    PORTS_OPTIONS(X)                                                                              \
    SURVIVAL_OPTIONS(X)                                                                           \
    TEMPLATES_OPTIONS(X)                                                                          \
    TENANCY_OPTIONS(X)                                                                            \
    TERMINALS_OPTIONS(X)                                                                          \
    VOLUMES_OPTIONS(X)                                                                            \
    WATCHES_OPTIONS(X)                                                                            \
    X(QUIET, "quiet", 'q', NULL, "print only the ids")                                            \
    X(JSON, "json", 0, NULL, "print JSON")                                                        \
    X(DIR, "dir", 0, "DIR", "use the local stack in DIR, whatever SPACE_API_URL says")            \
    X(HELP, "help", 'h', NULL, "print this help")

enum option_id {
#define X(id, ...) OPTION_##id,
    OPTIONS(X)
#undef X
    OPTION_COUNT
};

#define TAKES(id) ((__uint128_t)1 << OPTION_##id)
_Static_assert(OPTION_COUNT <= 128, "each option needs a bit");

struct syntax {
    __uint128_t options; /* TAKES(...) bits; --help is implied */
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

/* The option as it is typed, without the dashes. */
const char *args_name(enum option_id id);
/* Fails if both options were given. */
int args_exclude(const struct args *args, enum option_id one, enum option_id other,
                 struct error *err);

void args_help(const struct syntax *syntax, struct buf *out);
