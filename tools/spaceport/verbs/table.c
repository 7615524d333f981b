#include "verbs/table.h"

#include "settings/settings.h"
#include "stack/stack.h"
#include "verbs/cluster.h"

#include <stdio.h>

static verb_fn verb_settings, verb_version;

/* What `update` can change. */
#define CHANGEABLE_OPTIONS                                                                   \
    (TAKES(CPUS) | TAKES(MEMORY) | TAKES(LABEL) | TAKES(IDLE_TIMEOUT) | TAKES(IDLE_ACTION) | \
     TAKES(LIFECYCLE) | TAKES(ALLOW) | TAKES(DENY) | TAKES(NO_INTERCEPT) | TAKES(NETWORK) |  \
     TAKES(POLICY) | TAKES(SECRET) | TAKES(NAME))
#define SANDBOX_OPTIONS                                                                           \
    (CHANGEABLE_OPTIONS | TAKES(TEMPLATE) | TAKES(FROM_SNAPSHOT) | TAKES(DISK) | TAKES(PROFILE) | \
     TAKES(NO_PROFILE) | TAKES(VOLUME))
#define COMMAND_OPTIONS (TAKES(ENV) | TAKES(CWD) | TAKES(USER) | TAKES(TIMEOUT))
#define INPUT_OPTIONS (TAKES(INTERACTIVE) | TAKES(TTY))
#define LIST_OPTIONS (TAKES(QUIET) | TAKES(JSON))

static const char command_notes[] =
    "COMMAND runs without a shell. Without -i it reads end of file; -i -t is like ssh -t.\n"
    "Signals are forwarded, and a second Ctrl-C kills it. The exit code is the command's, or 124\n"
    "after --timeout, 125 if spaceport failed, 126 if it cannot be run, 127 if it is not found.\n";

const struct verb verbs[] = {
    {"run",
     "Run a command in a new sandbox, then delete the sandbox",
     .run = verb_run,
     " [--] COMMAND [ARG...]",
     {SANDBOX_OPTIONS | COMMAND_OPTIONS | INPUT_OPTIONS | TAKES(KEEP) | TAKES(RM) | TAKES(DIR), 0,
      0, true},
     command_notes,
     .heading = "Sandboxes"},
    {"create",
     "Create a sandbox and print its id",
     .run = verb_create,
     "",
     {SANDBOX_OPTIONS | TAKES(ENV) | TAKES(JSON) | TAKES(DIR), 0, 0, false},
     NULL},
    {"ls",
     "List sandboxes",
     .run = verb_ls,
     "",
     {TAKES(ALL) | TAKES(FILTER) | LIST_OPTIONS | TAKES(DIR), 0, 0, false},
     NULL},
    {"inspect",
     "Print a sandbox as JSON",
     .run = verb_inspect,
     " SANDBOX",
     {TAKES(JSON) | TAKES(DIR), 1, 1, false},
     NULL},
    {"update",
     "Change a sandbox's name, labels, size, idle rules or network",
     .run = verb_update,
     " SANDBOX",
     {CHANGEABLE_OPTIONS | TAKES(UNLABEL) | TAKES(DIR), 1, 1, false},
     "A new size applies at the next start. --allow, --deny, --no-intercept and --secret add to "
     "the\n"
     "present policy, unless --network or --policy replaces it.\n"},
    {"timeout",
     "Set a sandbox's idle timeout, and restart its clock",
     .run = verb_timeout,
     " SANDBOX TIME",
     {TAKES(JSON) | TAKES(DIR), 2, 2, false},
     NULL},
    {"stats",
     "Show what sandboxes use",
     .run = verb_stats,
     " [SANDBOX...]",
     {TAKES(JSON) | TAKES(DIR), 0, SIZE_MAX, false},
     "Without SANDBOX it shows all that run.\n"},
#include "verbs/table/survival.def"
    {"events",
     "List what has happened to a sandbox",
     .run = verb_events,
     " SANDBOX",
     {TAKES(FOLLOW) | TAKES(JSON) | TAKES(DIR), 1, 1, false},
     NULL},
    {"rm",
     "Delete sandboxes",
     .run = verb_rm,
     " SANDBOX...",
     {TAKES(FORCE) | TAKES(DIR), 1, SIZE_MAX, false},
     NULL},

    {"exec",
     "Run a command in a sandbox",
     .run = verb_exec,
     " SANDBOX [--] COMMAND [ARG...]",
     {COMMAND_OPTIONS | INPUT_OPTIONS | TAKES(DETACH) | TAKES(DIR), 1, 1, true},
     command_notes,
     .heading = "Commands"},
    {"ps",
     "List the commands that run in a sandbox",
     .run = verb_ps,
     " SANDBOX",
     {LIST_OPTIONS | TAKES(DIR), 1, 1, false},
     .hint = "`spaceport ls` lists the sandboxes. "},
    {"output",
     "Replay and follow a command's output, and exit with its code",
     .run = verb_output,
     " SANDBOX PROCESS",
     {TAKES(DIR), 2, 2, false},
     "Ctrl-C leaves the command running.\n",
     .hint = "`spaceport ps SANDBOX` lists the processes. "},
    {"kill",
     "Kill a command and all that it started, or power the sandbox off",
     .run = verb_kill,
     " SANDBOX [PROCESS]",
     {TAKES(SIGNAL) | TAKES(DIR), 1, 2, false},
     "Without PROCESS the sandbox stops at once, and loses what it has not written to its disk.\n"},

#include "verbs/table/terminals.def"

#include "verbs/table/files.def"
#include "verbs/table/watches.def"

#include "verbs/table/ports.def"

    {"pause",
     "Freeze sandboxes, which keep their memory",
     .run = verb_pause,
     " SANDBOX...",
     {TAKES(DIR), 1, SIZE_MAX, false},
     NULL,
     .heading = "States"},
    {"resume",
     "Let paused sandboxes run again",
     .run = verb_resume,
     " SANDBOX...",
     {TAKES(DIR), 1, SIZE_MAX, false},
     NULL},
    {"suspend",
     "Save memory and disk, and free the VMs",
     .run = verb_suspend,
     " SANDBOX...",
     {TAKES(DURABLE) | TAKES(DIR), 1, SIZE_MAX, false},
     NULL},
    {"wake",
     "Let paused or suspended sandboxes run again",
     .run = verb_wake,
     " SANDBOX...",
     {TAKES(DIR), 1, SIZE_MAX, false},
     NULL},
    {"stop",
     "End all processes, and keep only the disks",
     .run = verb_stop,
     " SANDBOX...",
     {TAKES(DIR), 1, SIZE_MAX, false},
     "`spaceport down` stops the whole platform.\n"},
    {"start",
     "Boot stopped sandboxes from their disks",
     .run = verb_start,
     " SANDBOX...",
     {TAKES(DIR), 1, SIZE_MAX, false},
     "`spaceport up` starts the whole platform.\n"},

    {"fork",
     "Copy a sandbox with its processes, and print the new ids",
     .run = verb_fork,
     " SANDBOX",
     {TAKES(COPIES) | TAKES(CHILD_NAME) | TAKES(JSON) | TAKES(DIR), 1, 1, false},
     NULL,
     .heading = "Copies"},
    {"checkpoint",
     "Save a state on the node, to roll back to",
     .run = verb_checkpoint,
     " SANDBOX [NAME]",
     {TAKES(DIR), 1, 2, false},
     "The newest 10 are kept. They are not uploaded, and go with their sandbox.\n"},
    {"rollback",
     "Take a sandbox back to a checkpoint or snapshot",
     .run = verb_rollback,
     " SANDBOX SNAPSHOT",
     {TAKES(NO_START) | TAKES(DIR), 2, 2, false},
     "SNAPSHOT is a name, an id, @last or @last-durable. All that happened since is lost.\n"},
    {"snapshot create",
     "Take a snapshot, and print its id",
     .run = verb_snapshot_create,
     " SANDBOX [LABEL]",
     {TAKES(DURABLE) | TAKES(JSON) | TAKES(DIR), 1, 2, false},
     "It outlives its sandbox. See `create --from-snapshot` and `rollback`.\n"},
    {"snapshot ls",
     "List snapshots",
     .run = verb_snapshot_ls,
     " [SANDBOX]",
     {TAKES(CHECKPOINTS) | LIST_OPTIONS | TAKES(DIR), 0, 1, false},
     NULL},
    {"snapshot rm",
     "Delete snapshots",
     .run = verb_snapshot_rm,
     " SNAPSHOT...",
     {TAKES(FORCE) | TAKES(DIR), 1, SIZE_MAX, false},
     NULL},
    {"snapshot schedule",
     "Take snapshots periodically",
     .run = verb_snapshot_schedule,
     " SANDBOX",
     {TAKES(EVERY) | TAKES(KEEP_LAST) | TAKES(KEEP_DAILY) | TAKES(OFF) | TAKES(DIR), 1, 1, false},
     NULL},

    {"egress log",
     "List what a sandbox tried to reach, and the verdicts",
     .run = verb_egress_log,
     " SANDBOX",
     {TAKES(FOLLOW) | TAKES(DENIED) | TAKES(JSON) | TAKES(DIR), 1, 1, false},
     NULL,
     .heading = "Network"},
    {"egress check",
     "Name the rule that decides a URL, sending nothing",
     .run = verb_egress_check,
     " SANDBOX URL",
     {TAKES(JSON) | TAKES(DIR), 2, 2, false},
     "The exit code is 0 if it is allowed, and 1 if it is denied.\n"},
    {"egress suggest",
     "Print the smallest policy for what a sandbox tried",
     .run = verb_egress_suggest,
     " SANDBOX",
     {TAKES(JSON) | TAKES(DIR), 1, 1, false},
     "Read it before you pass it to --policy: the sandbox chose what to try.\n"},
    {"egress policy",
     "Print a sandbox's network policy",
     .run = verb_egress_policy,
     " SANDBOX",
     {TAKES(JSON) | TAKES(DIR), 1, 1, false},
     NULL},

#include "verbs/table/builds.def"
#include "verbs/table/images.def"
#include "verbs/table/templates.def"

#include "verbs/table/credentials.def"
#include "verbs/table/tenancy.def"
#include "verbs/table/volumes.def"

#include "verbs/table/nodes.def"

    {"up", "Start the platform on this machine", .main = stack_up, .heading = "The platform"},
    {"down", "Stop it", .main = stack_down},
    {"status", "Show its services", .main = stack_status},
    {"env", "Print the export lines that point clients at it", .main = stack_env},
    {"doctor", "Check that this machine can run it", .main = stack_doctor},
    {"backup", "Back up its database, keys and saved states", .main = stack_run_ops},
    {"restore", "Make a stack from a backup", .main = stack_run_ops},

#include "verbs/table/cluster.def"

    {"settings", "Print the reference of all settings", .run = verb_settings, .operands = "",
     .heading = "Other"},
    {"version", "Print the version", .run = verb_version, .operands = ""},
    {0},
};

static int verb_settings(UNUSED struct client *client, UNUSED const struct args *args,
                         UNUSED struct error *err)
{
    AUTO_BUF struct buf page = {0};
    buf_puts(&page, "# Settings\n\n"
                    "Settings are environment variables. An empty one counts as unset. A bad value "
                    "stops the program\nat start-up, with a message that names the setting. This "
                    "page is the output of `spaceport settings`.\n\n");
    settings_markdown(&page);
    fputs(buf_text(&page), stdout);
    return 0;
}

static int verb_version(UNUSED struct client *client, UNUSED const struct args *args,
                        UNUSED struct error *err)
{
    puts("spaceport " SPACE_VERSION);
    return 0;
}
