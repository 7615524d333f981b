#include "provision.h"

#include "base/text.h"
#include "objects.h"
#include "owners.h"
#include "pool.h"
#include "postgres.h"
#include "rundir.h"
#include "say.h"
#include "state.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_trusted(uid_t owner)
{
    return owner == 0 || owner == owners_sudo_user();
}

int provision_check_dir(const struct stack *stack, struct error *err)
{
    struct stat status;
    if (stack->has_config || (stat(stack->dir, &status) < 0 && errno == ENOENT))
        return 0;
    AUTO(fs_names_free) struct fs_names entries = {0};
    if (fs_list(AT_FDCWD, stack->dir, &entries, err) < 0)
        return error_failure(err->code);
    if (entries.count && (!is_trusted(status.st_uid) || (status.st_mode & S_IWOTH)))
        return error_set(err, ERR_FORBIDDEN,
                         "%s is not empty, and other users can write to it; name a new directory",
                         stack->dir);

    static const char *const ours[] = {"access.json", "broker.key", "logs",     "objects",
                                       "pool",        "pool.img",   "postgres", "secrets.json",
                                       "tls",         "vm-manager"};
    for (size_t i = 0; i < ARRAY_LEN(ours); i++)
        if (path_exists(DIR_PATH(stack, "%s", ours[i])))
            return error_set(err, ERR_CONFLICT,
                             "%s has '%s' but no stack.json; name a new directory", stack->dir,
                             ours[i]);
    return 0;
}

int provision_make_dir(const struct stack *stack, struct error *err)
{
    if (stack->has_config)
        return 0;
    if (fs_make_dirs(AT_FDCWD, stack->dir, 0755, err) < 0)
        return error_failure(err->code);
    struct stat status;
    if (stat(stack->dir, &status) < 0 ||
        (!is_trusted(status.st_uid) && chown(stack->dir, 0, 0) < 0) ||
        chmod(stack->dir, (status.st_mode & 0755) | 0711) < 0)
        return error_errno(err, errno, "set the mode of %s", stack->dir);
    return 0;
}

static int shift_owners(const struct stack *stack, struct error *err)
{
    static const char *const trees[] = {"data", "pool"};
    for (size_t i = 0; i < ARRAY_LEN(trees); i++)
        if (owners_shift_tree(RUN_PATH(stack, "%s", trees[i]), stack->config.uid_base, err) < 0)
            return error_failure(err->code);
    return 0;
}

int provision_stack(struct stack *stack, uint64_t pool_bytes, struct error *err)
{
    /* A copy, or a directory that was moved, gets user ids of its own. The config changes last, so
     * that a change that was cut short is made again. */
    struct config *config = &stack->config;
    bool is_new = !stack->has_config;
    bool is_copy = !is_new && !text_equal(config->id, stack->id);
    bool shifts = is_copy || (!is_new && owners_block_is_taken(stack, config->uid_base));
    if (is_copy && config->objects[0] && !text_equal(config->objects, OBJECTS_EMBEDDED))
        say("warning: this directory was copied or moved. If its original is still in use, each "
            "will delete snapshots that the other needs from %s.",
            config->objects);
    objects_location(config->objects);
    if (is_new || shifts)
        config->uid_base = owners_pick_block(stack);
    text_copy(config->id, sizeof(config->id), stack->id);
    if (is_new && config_save(stack, err) < 0)
        return error_failure(err->code);

    bool has_cluster = postgres_has_cluster(stack);
    if (!has_cluster)
        say("Creating a stack in %s...", stack->dir);
    if ((has_cluster ? secrets_load : secrets_create)(stack, err) < 0 ||
        path_make_dir(DIR_PATH(stack, "logs"), 0, 0700, err) < 0 || rundir_create(stack, err) < 0 ||
        pool_mount(stack, pool_bytes, is_copy, err) < 0 ||
        (shifts && shift_owners(stack, err) < 0) || config_save(stack, err) < 0 ||
        (!has_cluster && postgres_create_cluster(stack, err) < 0))
        return error_failure(err->code);
    return rundir_mark_complete(stack, err);
}
