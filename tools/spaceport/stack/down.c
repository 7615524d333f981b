#include "down.h"

#include "base/text.h"
#include "cgroup.h"
#include "park.h"
#include "pool.h"
#include "postgres.h"
#include "roster.h"
#include "rundir.h"
#include "say.h"
#include "stack.h"
#include "state.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT_S 300
#define LOCK_TIMEOUT_MS 900000
#define SUPERVISOR_GRACE_MS 60000

int stack_lock(const struct stack *stack, struct error *err)
{
    const char *path = DIR_PATH(stack, "command.lock");
    int fd = fs_lock(AT_FDCWD, path, 0, err);
    if (fd != ERR_BUSY)
        return fd;
    say("Waiting for another `spaceport up` or `down` to finish...");
    return fs_lock(AT_FDCWD, path, LOCK_TIMEOUT_MS, err);
}

bool stack_has_remains(const struct stack *stack)
{
    return path_exists(stack->run_dir) || cgroup_exists(stack->unit_cgroup) ||
           cgroup_exists(stack->vm_cgroup);
}

static void stop_supervisor(const struct stack *stack, const struct roster *roster)
{
    AUTO_CLOSE int pidfd = cgroup_open_process(UNIT_CGROUP(stack, SUPERVISOR), roster->supervisor);
    if (pidfd < 0)
        return;
    process_stop(pidfd, SIGTERM, SUPERVISOR_GRACE_MS);
    /* It is our child if this command started it. */
    waitpid(roster->supervisor, NULL, WNOHANG);
}

int stack_stop_units(const struct stack *stack, struct error *err)
{
    struct roster roster = roster_read(stack);
    stop_supervisor(stack, &roster);
    roster_stop_units(stack, &roster);
    return cgroup_kill(stack->unit_cgroup, err);
}

int stack_remove_remains(const struct stack *stack, struct error *err)
{
    /* The supervisor goes last, so that it reaps the others. Without this file it would start them
     * again, which the final sweep covers. */
    struct error ignored;
    fs_replace(AT_FDCWD, RUN_PATH(stack, "stopping"), "", 0, 0644, FS_CACHED, &ignored);
    struct roster roster = roster_read(stack);
    roster_stop_units(stack, &roster);
    for (enum unit_id unit = 0; unit < UNIT_COUNT; unit++)
        cgroup_kill(UNIT_CGROUP(stack, units[unit].name), &ignored);
    cgroup_destroy(stack->vm_cgroup, &ignored);
    stop_supervisor(stack, &roster);

    if (cgroup_destroy(stack->unit_cgroup, err) < 0 || cgroup_destroy(stack->vm_cgroup, err) < 0 ||
        rundir_destroy(stack, err) < 0)
        return error_failure(err->code);
    if (!pool_await_release(stack))
        say("warning: the pool is still in use elsewhere; its loop device goes when that ends");
    return 0;
}

static void announce_losses(struct stack *stack)
{
    struct error ignored;
    AUTO_BUF struct buf result = {0};
    uint64_t count;
    if (!stack->has_config || secrets_load(stack, &ignored) < 0 ||
        postgres_query(stack,
                       "SELECT count(*) FROM sandboxes WHERE state NOT IN "
                       "('suspended', 'stopped', 'failed', 'deleting', 'deleted')",
                       &result, &ignored) < 0 ||
        !result.length || !text_to_u64(text_trim(result.data), INT32_MAX, &count))
        say("Ending any running sandboxes unsaved; the database cannot say how many there are.");
    else if (count)
        say("Ending %d running sandbox%s unsaved, which will show as failed after the next `up`.",
            (int)count, count == 1 ? "" : "es");
}

/* Whether the sandboxes could come back: not if the stack's directory has been deleted, nor if it
 * never came up or is past saving them. */
static bool has_future(const struct stack *stack)
{
    return stack->has_config && rundir_is_usable(stack);
}

static int save_sandboxes(struct stack *stack, const struct options *options, struct error *err)
{
    if (!options->discard && !options->force && rundir_has_moved(stack) &&
        !cgroup_is_empty(stack->vm_cgroup))
        return error_set(err, ERR_CONFLICT,
                         "the stack that was started in %s has been renamed; give its new path "
                         "with --dir to suspend its sandboxes, or --force to end them",
                         stack->dir);
    if (options->discard || !has_future(stack)) {
        announce_losses(stack);
        return 0;
    }
    bool stores_objects = true;
    int rc = secrets_load(stack, err);
    if (rc == 0)
        rc = park_sandboxes(stack, options->timeout_s ?: DEFAULT_TIMEOUT_S, &stores_objects, err);
    if (rc == 0 && !stores_objects) {
        struct error ignored;
        stack->config.objects[0] = '\0';
        config_save(stack, &ignored);
    }
    if (rc == 0 || (rc != ERR_CANCELED && cgroup_is_empty(stack->vm_cgroup)))
        return 0;
    if (rc != ERR_CANCELED && options->force) {
        say("warning: %s", err->message);
        announce_losses(stack);
        return 0;
    }
    if (path_exists(RUN_PATH(stack, PARKING_FILE)))
        park_undo(stack);
    AUTO_FREE char *option = dir_option(stack->dir);
    say("The stack stays up. To end what cannot be suspended: sudo spaceport down%s --force",
        option);
    return rc;
}

int stack_take_down(struct stack *stack, const struct options *options, struct error *err)
{
    /* A directory that is gone or read-only must not keep its stack up. */
    AUTO_CLOSE int lock = stack->has_config ? stack_lock(stack, err) : -1;
    if (lock == ERR_BUSY)
        return lock;
    if (!stack_has_remains(stack)) {
        say(stack->has_config ? "The stack in %s is down already." : "There is no stack in %s.",
            stack->dir);
        return 0;
    }
    if (save_sandboxes(stack, options, err) < 0 || stack_remove_remains(stack, err) < 0)
        return error_failure(err->code);
    say("The stack in %s is down.", stack->dir);
    return 0;
}

static int run(const struct options *options, struct error *err)
{
    if (need_root(err) < 0)
        return ERR_FORBIDDEN;
    umask(022);
    (void)signal(SIGPIPE, SIG_IGN);
    struct stack stack;
    if (stack_locate(options->dir, &stack, err) < 0) {
        if (!stack.id[0])
            return error_failure(err->code);
        /* A damaged stack.json can be mended, so the sandboxes are worth keeping. */
        if (!options->force && !options->discard && !cgroup_is_empty(stack.vm_cgroup))
            return error_wrap(err, "cannot suspend the sandboxes (--force ends them)");
        say("warning: %s", err->message);
    }
    return stack_take_down(&stack, options, err);
}

int stack_down(int argc, char **argv)
{
    static const struct verb verb = {
        "Suspends the running sandboxes, waits for their uploads and stops the local stack. `up`\n"
        "wakes them again. If one cannot be suspended, the stack stays up. Its directory is kept,\n"
        "and nothing else is left on the host. Needs root.",
        OPTION_DIR | OPTION_FORCE | OPTION_DISCARD | OPTION_TIMEOUT, run};
    return verb_main(&verb, argc, argv);
}
