#include "owners.h"

#include "base/fs.h"
#include "base/text.h"

#include <errno.h>
#include <fts.h>
#include <linux/btrfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Above the ranges of accounts and of systemd's containers, and below 2^31. */
#define FIRST_ID 0x70000000u
#define BLOCK_IDS 0x10000u
#define BLOCK_COUNT 4000u

#define SUBVOLUME_INODE 256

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

static int set_read_only(const char *subvolume, bool read_only)
{
    uint64_t flags = read_only ? BTRFS_SUBVOL_RDONLY : 0;
    AUTO_CLOSE int fd = open(subvolume, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? -1 : ioctl(fd, BTRFS_IOC_SUBVOL_SETFLAGS, &flags);
}

static bool is_read_only_subvolume(const FTSENT *entry)
{
    if (entry->fts_info != FTS_D || entry->fts_statp->st_ino != SUBVOLUME_INODE)
        return false;
    uint64_t flags = 0;
    AUTO_CLOSE int fd = open(entry->fts_path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd >= 0 && ioctl(fd, BTRFS_IOC_SUBVOL_GETFLAGS, &flags) == 0 &&
           (flags & BTRFS_SUBVOL_RDONLY);
}

typedef uint32_t id_map(uint32_t id, uint32_t arg);

/* A sealed subvolume is writable while the walk is inside it; fts_number marks those. Returns 0,
 * or -1 with errno set. */
static int change_entry(FTSENT *entry, id_map *map, uint32_t arg)
{
    if (entry->fts_info == FTS_DP)
        return entry->fts_number ? set_read_only(entry->fts_path, true) : 0;
    if (entry->fts_errno) {
        errno = entry->fts_errno;
        return -1;
    }
    entry->fts_number = is_read_only_subvolume(entry);
    if (entry->fts_number && set_read_only(entry->fts_path, false) < 0)
        return -1;
    const struct stat *status = entry->fts_statp;
    return lchown(entry->fts_path, map(status->st_uid, arg), map(status->st_gid, arg));
}

static int change_tree(const char *path, id_map *map, uint32_t arg, struct error *err)
{
    AUTO_FREE char *root = xstrdup(path);
    FTS *walk = fts_open((char *[]){root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return error_errno(err, errno, "list %s", path);
    /* It goes on after a failure, so that what it has unsealed is sealed again. */
    int rc = 0;
    for (FTSENT *entry; (entry = fts_read(walk));)
        if (change_entry(entry, map, arg) < 0 && rc == 0)
            rc = error_errno(err, errno, "change the owner of %s", entry->fts_path);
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
