/* Since the file reads as zeros, its inode tables and its journal are valid unwritten. So the time
 * and the space that this takes hardly depend on the size. */
#include "ext4.h"

#include "base/id.h"
#include "base/mem.h"
#include "base/text.h"

#include <errno.h>
#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#define BLOCK_BYTES 4096
#define BYTES_PER_INODE 16384
#define JOURNAL_MIN_BLOCKS 1024
#define JOURNAL_MAX_BLOCKS 16384
#define ROOT_OWNER 1000

static struct ext2_super_block parameters_for(uint64_t size_bytes)
{
    struct ext2_super_block super = {
        .s_rev_level = EXT2_DYNAMIC_REV,
        .s_log_block_size = 2,
        .s_log_groups_per_flex = 4,
        .s_inode_size = 256,
        .s_desc_size = EXT2_MIN_DESC_SIZE_64BIT,
        .s_inodes_count = size_bytes / BYTES_PER_INODE,
        .s_backup_bgs = {1, UINT32_MAX},
        .s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX |
                            EXT4_FEATURE_COMPAT_SPARSE_SUPER2,
        .s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_EXTENTS |
                              EXT4_FEATURE_INCOMPAT_64BIT | EXT4_FEATURE_INCOMPAT_FLEX_BG,
        .s_feature_ro_compat =
            EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
            EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_DIR_NLINK |
            EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE | EXT4_FEATURE_RO_COMPAT_METADATA_CSUM,
    };
    ext2fs_blocks_count_set(&super, size_bytes / BLOCK_BYTES);
    return super;
}

static void name_filesystem(ext2_filsys fs)
{
    random_bytes(fs->super->s_uuid, sizeof(fs->super->s_uuid));
    random_bytes(fs->super->s_hash_seed, sizeof(fs->super->s_hash_seed));
    fs->super->s_def_hash_version = EXT2_HASH_HALF_MD4;
    fs->super->s_flags |= EXT2_FLAGS_SIGNED_HASH;
    fs->super->s_checksum_type = EXT2_CRC32C_CHKSUM;
    fs->super->s_errors = EXT2_ERRORS_RO;
    ext2fs_init_csum_seed(fs);
}

static errcode_t reserve_inodes(ext2_filsys fs)
{
    for (dgrp_t group = 0; group < fs->group_desc_count; group++)
        ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_ZEROED);
    errcode_t code = 0;
    for (ext2_ino_t number = 1; number < EXT2_FIRST_INODE(fs->super) && code == 0; number++) {
        if (number == EXT2_ROOT_INO)
            continue;
        ext2fs_inode_alloc_stats2(fs, number, 1, 0);
        code = ext2fs_write_inode(fs, number, &(struct ext2_inode){0});
    }
    return code;
}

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

static errcode_t lay_out(ext2_filsys fs)
{
    blk64_t journal_blocks = ext2fs_blocks_count(fs->super) / 64;
    journal_blocks = MIN(MAX(journal_blocks, JOURNAL_MIN_BLOCKS), JOURNAL_MAX_BLOCKS);
    name_filesystem(fs);
    return ext2fs_allocate_tables(fs)
               ?: reserve_inodes(fs)
               ?: make_root(fs)
               ?: ext2fs_add_journal_inode2(fs, journal_blocks, 0,
                                            EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK)
               ?: ext2fs_set_gdt_csum(fs);
}

int ext4_format(int fd, uint64_t size_bytes, struct error *err)
{
    char path[32];
    text_format(path, sizeof(path), "/proc/self/fd/%d", fd);
    struct ext2_super_block super = parameters_for(size_bytes);
    ext2_filsys fs = NULL;
    errcode_t code = ext2fs_initialize(path, EXT2_FLAG_64BITS, &super, unix_io_manager, &fs);
    code = code ?: lay_out(fs) ?: ext2fs_close2(fs, EXT2_FLAG_FLUSH_NO_SYNC);
    if (code == 0)
        return 0;
    ext2fs_free(fs);
    if (code == EXT2_ET_SHORT_WRITE)
        code = ENOSPC;
    return code < EXT2_ET_BASE
               ? error_errno(err, (int)code, "make a filesystem")
               : error_set(err, ERR_INTERNAL, "make a filesystem: libext2fs error %ld", code);
}
