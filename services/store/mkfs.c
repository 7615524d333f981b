#include "mkfs.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

/* Before there are threads, and before the unpacker can no longer open files. */
__attribute__((constructor)) static void load_messages(void)
{
    initialize_ext2_error_table();
}

int mkfs_check(errcode_t code, const char *what, struct error *err)
{
    if (code == 0)
        return 0;
    if (code == EXT2_ET_SHORT_WRITE)
        return error_errno(err, ENOSPC, "%s", what);
    if (code < EXT2_ET_BASE)
        return error_errno(err, (int)code, "%s", what);
    return error_set(err, ERR_INTERNAL, "%s: %s", what, error_message(code));
}

static struct ext2_super_block parameters_for(const struct mkfs *wish)
{
    struct ext2_super_block super = {
        .s_rev_level = EXT2_DYNAMIC_REV,
        .s_log_block_size = 2,
        .s_log_groups_per_flex = 4,
        .s_inode_size = MKFS_INODE_BYTES,
        .s_desc_size = EXT2_MIN_DESC_SIZE_64BIT,
        .s_blocks_count = wish->block_count,
        .s_inodes_count = wish->inode_count,
        .s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX,
        .s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_EXTENTS |
                              EXT4_FEATURE_INCOMPAT_64BIT | EXT4_FEATURE_INCOMPAT_FLEX_BG,
        .s_feature_ro_compat =
            EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
            EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_DIR_NLINK |
            EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE | EXT4_FEATURE_RO_COMPAT_METADATA_CSUM,
    };
    if (wish->is_to_grow) {
        super.s_feature_incompat |= EXT2_FEATURE_INCOMPAT_META_BG;
    } else {
        super.s_feature_compat |= EXT4_FEATURE_COMPAT_SPARSE_SUPER2;
        super.s_backup_bgs[0] = 1;
        super.s_backup_bgs[1] = UINT32_MAX;
    }
    return super;
}

static void identify(ext2_filsys fs, const struct mkfs *wish)
{
    struct ext2_super_block *super = fs->super;
    const char *identity = wish->identity;
    fs->now = super->s_mkfs_time = super->s_lastcheck = (uint32_t)wish->made_unix_s;
    memcpy(super->s_uuid, identity, sizeof(super->s_uuid));
    memcpy(super->s_hash_seed, identity + sizeof(super->s_uuid), sizeof(super->s_hash_seed));
    super->s_def_hash_version = EXT2_HASH_HALF_MD4;
    super->s_flags |= EXT2_FLAGS_SIGNED_HASH;
    super->s_checksum_type = EXT2_CRC32C_CHKSUM;
    ext2fs_init_csum_seed(fs);
}

int mkfs_start(int fd, const struct mkfs *wish, ext2_filsys *out, struct error *err)
{
    /* The library takes a descriptor by its number, and closes it. */
    int own_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (own_fd < 0)
        return error_errno(err, errno, "start a filesystem");
    char name[16];
    text_format(name, sizeof(name), "%d", own_fd);
    struct ext2_super_block super = parameters_for(wish);
    if (mkfs_check(ext2fs_initialize(name, EXT2_FLAG_64BITS, &super, unixfd_io_manager, out),
                   "start a filesystem", err) < 0)
        return error_failure(err->code);

    ext2_filsys fs = *out;
    identify(fs, wish);
    if (mkfs_check(ext2fs_allocate_tables(fs), "lay out the filesystem", err) < 0)
        return error_failure(err->code);
    for (dgrp_t group = 0; group < fs->group_desc_count; group++) {
        ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_ZEROED);
        ext2fs_group_desc_csum_set(fs, group);
    }
    for (ext2_ino_t number = 1; number < EXT2_GOOD_OLD_FIRST_INO; number++)
        if (number != EXT2_ROOT_INO)
            ext2fs_inode_alloc_stats2(fs, number, 1, 0);
    int flags = EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK;
    return mkfs_check(ext2fs_add_journal_inode2(fs, wish->journal_blocks, 0, flags),
                      "add the journal", err);
}
