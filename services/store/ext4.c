#include "ext4.h"

#include "mkfs.h"

#include "base/id.h"
#include "base/mem.h"

#include <time.h>

#define BYTES_PER_INODE 16384
#define JOURNAL_MIN_BLOCKS 1024
#define JOURNAL_MAX_BLOCKS 16384
#define ROOT_OWNER 1000

static errcode_t make_root(ext2_filsys fs)
{
    struct ext2_inode root;
    errcode_t code = ext2fs_mkdir(fs, EXT2_ROOT_INO, EXT2_ROOT_INO, NULL)
                         ?: ext2fs_read_inode(fs, EXT2_ROOT_INO, &root);
    if (code != 0)
        return code;
    root.i_mode = LINUX_S_IFDIR | 0777;
    root.i_uid = root.i_gid = ROOT_OWNER;
    return ext2fs_write_inode(fs, EXT2_ROOT_INO, &root);
}

static errcode_t finish(ext2_filsys fs)
{
    fs->super->s_errors = EXT2_ERRORS_RO;
    return make_root(fs) ?: ext2fs_set_gdt_csum(fs) ?: ext2fs_close2(fs, EXT2_FLAG_FLUSH_NO_SYNC);
}

int ext4_format(int fd, uint64_t size_bytes, struct error *err)
{
    char identity[MKFS_IDENTITY_BYTES];
    random_bytes(identity, sizeof(identity));
    uint32_t block_count = (uint32_t)(size_bytes / MKFS_BLOCK_BYTES);
    const struct mkfs wish = {
        .block_count = block_count,
        .inode_count = (uint32_t)(size_bytes / BYTES_PER_INODE),
        .journal_blocks = MIN(MAX(block_count / 64, JOURNAL_MIN_BLOCKS), JOURNAL_MAX_BLOCKS),
        .identity = identity,
        .made_unix_s = time(NULL),
    };
    ext2_filsys fs = NULL;
    int result =
        mkfs_start(fd, &wish, &fs, err) ?: mkfs_check(finish(fs), "make a filesystem", err);
    if (result < 0)
        ext2fs_free(fs);
    return result;
}
