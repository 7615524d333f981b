#include "owners.h"

#include "base/fs.h"
#include "base/text.h"

#include <errno.h>
#include <fts.h>
#include <sys/stat.h>
#include <unistd.h>

/* Above the ranges of accounts and of systemd's containers, and below 2^31. */
#define FIRST_ID 0x70000000u
#define BLOCK_IDS 0x10000u
#define BLOCK_COUNT 4000u

static bool is_in_a_block(int64_t id)
{
    return id >= FIRST_ID && id < FIRST_ID + BLOCK_COUNT * BLOCK_IDS;
}

bool owners_is_block(int64_t base)
{
    return is_in_a_block(base) && base % BLOCK_IDS == 0;
}

bool owners_block_is_taken(const struct stack *stack, uint32_t base)
{
    struct error ignored;
    AUTO(fs_names_free) struct fs_names stacks = {0};
    if (fs_list(AT_FDCWD, RUN_ROOT, &stacks, &ignored) < 0)
        return false;
    for (size_t i = 0; i < stacks.count; i++) {
        AUTO_FREE char *sockets = xasprintf(RUN_ROOT "/%s/api", stacks.names[i]);
        struct stat status;
        if (!text_equal(stacks.names[i], stack->id) && stat(sockets, &status) == 0 &&
            status.st_uid / BLOCK_IDS == base / BLOCK_IDS)
            return true;
    }
    return false;
}

uint32_t owners_pick_block(const struct stack *stack)
{
    uint64_t first = strtoull(stack->id, NULL, 16);
    uint32_t base = FIRST_ID;
    for (uint32_t i = 0; i < BLOCK_COUNT; i++) {
        base = FIRST_ID + (uint32_t)((first + i) % BLOCK_COUNT) * BLOCK_IDS;
        if (!owners_block_is_taken(stack, base))
            break;
    }
    return base;
}

static int change_tree(const char *path, uint32_t (*map)(uint32_t id, uint32_t arg), uint32_t arg,
                       struct error *err)
{
    AUTO_FREE char *root = xstrdup(path);
    FTS *walk = fts_open((char *[]){root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return error_errno(err, errno, "list %s", path);
    int rc = 0;
    for (const FTSENT *entry; rc == 0 && (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_DP)
            continue;
        if (entry->fts_errno) {
            rc = error_errno(err, entry->fts_errno, "list %s", entry->fts_path);
            break;
        }
        const struct stat *status = entry->fts_statp;
        uid_t user = map(status->st_uid, arg);
        gid_t group = map(status->st_gid, arg);
        /* What is sealed in a read-only subvolume keeps its owner. */
        if ((user != status->st_uid || group != status->st_gid) &&
            lchown(entry->fts_path, user, group) < 0 && errno != EROFS)
            rc = error_errno(err, errno, "change the owner of %s", entry->fts_path);
    }
    fts_close(walk);
    return rc;
}

static uint32_t shifted(uint32_t id, uint32_t base)
{
    return is_in_a_block(id) ? base + id % BLOCK_IDS : id;
}

int owners_shift_tree(const char *path, uint32_t base, struct error *err)
{
    return change_tree(path, shifted, base, err);
}

static uint32_t replaced(UNUSED uint32_t id, uint32_t owner)
{
    return owner;
}

int owners_give_tree(const char *path, uint32_t owner, struct error *err)
{
    return change_tree(path, replaced, owner, err);
}

uid_t owners_sudo_user(void)
{
    uint64_t user;
    return text_to_u64(getenv("SUDO_UID") ?: "", UINT32_MAX - 1, &user) ? (uid_t)user : 0;
}
