/* The tree is known in full, so each inode and each directory is written once, in the order of a
 * walk, with its blocks right after those before. */
#include "unpack/ext4.h"

#include "mkfs.h"

#include "base/text.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define BLOCK_BYTES MKFS_BLOCK_BYTES
#define GROUP_BLOCKS 32768
#define GROUP_INODES 8192 /* unless more are needed; also for the groups that a resize adds */
#define GROUP_OTHER_BLOCKS 8
#define JOURNAL_BLOCKS 8192
#define SPARE_BLOCKS 2048
#define SPARE_INODES 1024
#define MADE_UNIX_S 946684800
#define TIME_MAX_S ((INT64_C(3) << 32) + INT32_MAX)
#define DIRECTORY_BYTES (BLOCK_BYTES - sizeof(struct ext2_dir_entry_tail))

struct writer {
    struct work *work;
    int fd;
    ext2_filsys fs;
    blk64_t next_block;
    char *piece;

    /* By inode, from EXT2_GOOD_OLD_FIRST_INO. */
    struct child *files;
    size_t file_count;
    uint64_t data_blocks;
};

union inode {
    struct ext2_inode small;
    struct ext2_inode_large large;
    char bytes[MKFS_INODE_BYTES];
};

static uint64_t blocks_for(uint64_t size_bytes)
{
    return (size_bytes + BLOCK_BYTES - 1) / BLOCK_BYTES;
}

static uint8_t type_of(mode_t mode)
{
    return S_ISDIR(mode)   ? EXT2_FT_DIR
           : S_ISLNK(mode) ? EXT2_FT_SYMLINK
           : S_ISCHR(mode) ? EXT2_FT_CHRDEV
           : S_ISBLK(mode) ? EXT2_FT_BLKDEV
           : S_ISREG(mode) ? EXT2_FT_REG_FILE
                           : EXT2_FT_FIFO;
}

/* Each entry reaches to the end of its block, until the next cuts it short. */
static void add_dirent(struct buf *blocks, size_t *last, const char *name, const struct node *node)
{
    size_t length = strlen(name), at = blocks->length;
    if (blocks->length > 0) {
        struct ext2_dir_entry_2 *before = (void *)(blocks->data + *last);
        size_t used = EXT2_DIR_REC_LEN(before->name_len);
        if (before->rec_len >= used + EXT2_DIR_REC_LEN(length)) {
            before->rec_len = (uint16_t)used;
            at = *last + used;
        }
    }
    if (at == blocks->length) {
        memset(buf_reserve(blocks, BLOCK_BYTES + sizeof(struct ext2_dir_entry_2)), 0, BLOCK_BYTES);
        buf_commit(blocks, BLOCK_BYTES);
    }
    struct ext2_dir_entry_2 *entry = (void *)(blocks->data + at);
    entry->inode = node->number;
    entry->rec_len = (uint16_t)(DIRECTORY_BYTES - at % BLOCK_BYTES);
    entry->name_len = (uint8_t)length;
    entry->file_type = type_of(node->is.mode);
    memcpy(entry->name, name, entry->name_len);
    *last = at;
}

/* Returns its count of links. */
static uint16_t format_directory(const struct node *directory, struct buf *out)
{
    AUTO_CHILDREN struct children children = tree_children(directory);
    size_t last = 0, link_count = 2;
    add_dirent(out, &last, ".", directory);
    add_dirent(out, &last, "..", directory->parent);
    for (size_t i = 0; i < children.count; i++) {
        add_dirent(out, &last, children.items[i].name, children.items[i].node);
        link_count += S_ISDIR(children.items[i].node->is.mode);
    }
    return link_count > EXT2_LINK_MAX ? 1 : (uint16_t)link_count;
}

static void survey(struct writer *writer, const struct node *directory)
{
    AUTO_CHILDREN struct children children = tree_children(directory);
    size_t entry_bytes = 0;
    for (size_t i = 0; i < children.count; i++) {
        struct node *node = children.items[i].node;
        entry_bytes += EXT2_DIR_REC_LEN(strlen(children.items[i].name));
        if (node->number)
            continue;
        size_t count = writer->file_count++;
        if ((count & (count - 1)) == 0)
            writer->files = xreallocarray(writer->files, count * 2 + 1, sizeof(*writer->files));
        writer->files[count] = children.items[i];
        node->number = (uint32_t)(EXT2_GOOD_OLD_FIRST_INO + count);
        writer->data_blocks += blocks_for(node->is.data.size_bytes) + !!node->is.xattrs +
                               (strlen(node->is.target ?: "") >= EXT2_N_BLOCKS * sizeof(uint32_t));
        if (S_ISDIR(node->is.mode))
            survey(writer, node);
    }
    writer->data_blocks += entry_bytes / (DIRECTORY_BYTES - sizeof(struct ext2_dir_entry_2)) + 1;
}

static void choose_size(const struct writer *writer, struct mkfs *wish)
{
    uint64_t blocks = writer->data_blocks * 65 / 64 + JOURNAL_BLOCKS + SPARE_BLOCKS;
    const uint64_t block_inodes = BLOCK_BYTES / MKFS_INODE_BYTES;
    for (uint64_t groups = 1;; groups++) {
        uint64_t table_blocks =
            MAX(GROUP_INODES / block_inodes,
                (writer->file_count + SPARE_INODES) / groups / block_inodes + 1);
        if (table_blocks * block_inodes <= GROUP_BLOCKS &&
            groups * (GROUP_BLOCKS - GROUP_OTHER_BLOCKS - table_blocks) >= blocks) {
            wish->block_count = (uint32_t)(groups * GROUP_BLOCKS);
            wish->inode_count = (uint32_t)(groups * table_blocks * block_inodes);
            return;
        }
    }
}

static int start_filesystem(struct writer *writer, const char *digest, struct error *err)
{
    struct mkfs wish = {.journal_blocks = JOURNAL_BLOCKS,
                        .is_to_grow = true,
                        .identity = digest,
                        .made_unix_s = MADE_UNIX_S};
    choose_size(writer, &wish);
    if (ftruncate(writer->fd, (off_t)(wish.block_count * BLOCK_BYTES)) < 0)
        return error_errno(err, errno, "size the disk");
    if (mkfs_start(writer->fd, &wish, &writer->fs, err) < 0)
        return error_failure(err->code);
    writer->fs->super->s_max_mnt_count = -1;
    writer->fs->super->s_default_mount_opts = EXT2_DEFM_XATTR_USER | EXT2_DEFM_ACL;
    return 0;
}

/* A file's bytes: in memory, or else in the work file. */
struct contents {
    const char *memory;
    struct span span;
};

static int copy_extent(struct writer *writer, const struct contents *contents,
                       const struct ext2fs_extent *extent, struct error *err)
{
    struct work *work = writer->work;
    uint64_t start = extent->e_lblk * BLOCK_BYTES;
    uint64_t end = MIN(start + extent->e_len * BLOCK_BYTES, contents->span.size_bytes);
    for (uint64_t at = start; at < end; at += WORK_PIECE_BYTES) {
        struct span piece = {contents->span.offset + at, MIN(end - at, WORK_PIECE_BYTES)};
        if ((!contents->memory && work_read(work, piece, writer->piece, err) < 0) ||
            work_write(work, writer->fd, extent->e_pblk * BLOCK_BYTES + at - start,
                       contents->memory ? contents->memory + at : writer->piece, piece.size_bytes,
                       err) < 0)
            return err->code;
        work_advance(work, work->progress.done_bytes + blocks_for(piece.size_bytes) * BLOCK_BYTES);
    }
    writer->next_block = extent->e_pblk + extent->e_len;
    return 0;
}

static int write_contents(struct writer *writer, ext2_ino_t number, union inode *inode,
                          const struct contents *contents, struct error *err)
{
    ext2_filsys fs = writer->fs;
    uint64_t block_count = blocks_for(contents->span.size_bytes);
    /* Opening an inode with no blocks gives it an empty tree of extents. */
    ext2_extent_handle_t handle = NULL;
    if (mkfs_check(ext2fs_extent_open2(fs, number, &inode->small, &handle), "start its extents",
                   err) < 0)
        return error_failure(err->code);
    ext2fs_extent_free(take(&handle));
    if (block_count == 0)
        return 0;

    int result = mkfs_check(ext2fs_fallocate(fs, EXT2_FALLOCATE_FORCE_INIT, number, &inode->small,
                                             writer->next_block, 0, block_count)
                                ?: ext2fs_extent_open2(fs, number, &inode->small, &handle),
                            "allocate its blocks", err);
    struct ext2fs_extent extent = {0};
    for (blk64_t next = 0; result == 0 && next < block_count; next = extent.e_lblk + extent.e_len)
        result = mkfs_check(ext2fs_extent_goto(handle, next)
                                ?: ext2fs_extent_get(handle, EXT2_EXTENT_CURRENT, &extent),
                            "find its blocks", err)
                     ?: copy_extent(writer, contents, &extent, err);
    ext2fs_extent_free(handle);
    return result;
}

static int write_xattrs(ext2_filsys fs, const struct node *node, struct error *err)
{
    struct ext2_xattr_handle *handle = NULL;
    errcode_t code = ext2fs_xattrs_open(fs, node->number, &handle) ?: ext2fs_xattrs_read(handle);
    for (const struct xattr *xattr = node->is.xattrs; xattr && code == 0; xattr = xattr->next)
        code = xattr->size_bytes > BLOCK_BYTES
                   ? EXT2_ET_EA_NO_SPACE
                   : ext2fs_xattr_set(handle, xattr->name, xattr->value, xattr->size_bytes);
    if (handle)
        ext2fs_xattrs_close(&handle);
    if (code == EXT2_ET_EA_NO_SPACE)
        return error_set(err, ERR_INVALID, "its extended attributes take over 4 KiB");
    if (code == EINVAL)
        return error_set(err, ERR_INVALID, "its access control list is malformed");
    return mkfs_check(code, "write its extended attributes", err);
}

static void describe(const struct node *node, struct ext2_inode_large *inode)
{
    const struct attributes *is = &node->is;
    int64_t seconds = MIN(MAX(is->modified.tv_sec, INT32_MIN), TIME_MAX_S);
    uint32_t nanoseconds = (uint32_t)MIN(MAX(is->modified.tv_nsec, 0), 999999999);
    uint32_t extra =
        nanoseconds << EXT4_EPOCH_BITS | (uint32_t)((seconds - (int32_t)seconds) >> 32);
    inode->i_mode = (uint16_t)is->mode;
    inode->i_uid = (uint16_t)is->uid;
    inode->i_gid = (uint16_t)is->gid;
    ext2fs_set_i_uid_high(*inode, is->uid >> 16);
    ext2fs_set_i_gid_high(*inode, is->gid >> 16);
    inode->i_atime = inode->i_ctime = inode->i_mtime = inode->i_crtime = (uint32_t)seconds;
    inode->i_atime_extra = inode->i_ctime_extra = inode->i_mtime_extra = inode->i_crtime_extra =
        extra;
    inode->i_links_count = (uint16_t)node->name_count;
    inode->i_extra_isize = sizeof(*inode) - EXT2_GOOD_OLD_INODE_SIZE;
    if (is->major < 256 && is->minor < 256)
        inode->i_block[0] = is->major << 8 | is->minor;
    else
        inode->i_block[1] = (is->minor & 0xff) | is->major << 8 | (is->minor & ~0xffU) << 12;
}

static int write_node(struct writer *writer, const struct node *node, struct error *err)
{
    ext2_filsys fs = writer->fs;
    union inode inode = {.bytes = {0}};
    describe(node, &inode.large);
    ext2fs_inode_alloc_stats2(fs, node->number, 1, S_ISDIR(node->is.mode));

    AUTO_BUF struct buf blocks = {0};
    struct contents contents = {.span = node->is.data};
    bool has_blocks = S_ISREG(node->is.mode) || S_ISDIR(node->is.mode);
    errcode_t code = 0;
    if (S_ISDIR(node->is.mode)) {
        inode.large.i_links_count = format_directory(node, &blocks);
        contents = (struct contents){blocks.data, {0, blocks.length}};
        for (size_t at = 0; at < blocks.length && code == 0; at += BLOCK_BYTES) {
            ext2fs_initialize_dirent_tail(fs, EXT2_DIRENT_TAIL(blocks.data + at, BLOCK_BYTES));
            code = ext2fs_dir_block_csum_set(fs, node->number, (void *)(blocks.data + at));
        }
    } else if (node->is.target) {
        contents = (struct contents){node->is.target, {0, strlen(node->is.target)}};
        has_blocks = contents.span.size_bytes >= sizeof(inode.large.i_block);
        if (!has_blocks)
            memcpy(inode.large.i_block, node->is.target, contents.span.size_bytes);
    }
    inode.large.i_size = (uint32_t)contents.span.size_bytes;
    inode.large.i_size_high = (uint32_t)(contents.span.size_bytes >> 32);

    if (mkfs_check(code, "write a directory", err) < 0 ||
        (has_blocks && write_contents(writer, node->number, &inode, &contents, err) < 0) ||
        mkfs_check(ext2fs_write_inode_full(fs, node->number, &inode.small, sizeof(inode)),
                   "write its inode", err) < 0)
        return error_failure(err->code);
    return node->is.xattrs ? write_xattrs(fs, node, err) : 0;
}

static int write_all(struct writer *writer, const struct node *root, struct error *err)
{
    if (write_node(writer, root, err) < 0)
        return error_wrap(err, "the root");
    for (size_t i = 0; i < writer->file_count; i++)
        if (write_node(writer, writer->files[i].node, err) < 0)
            return error_wrap(err, "the file \"%s\"", writer->files[i].name);
    return mkfs_check(ext2fs_close_free(&writer->fs), "finish the filesystem", err);
}

int ext4_write(struct work *work, struct tree *tree, const char *digest, int disk_fd,
               uint64_t *ret_file_count, struct error *err)
{
    AUTO_FREE char *piece = xmalloc(WORK_PIECE_BYTES);
    struct writer writer = {.work = work, .fd = disk_fd, .piece = piece};
    tree->root->number = EXT2_ROOT_INO;
    survey(&writer, tree->root);
    work->progress =
        (struct progress){STAGE_WRITING, .total_bytes = writer.data_blocks * BLOCK_BYTES};

    int result = start_filesystem(&writer, digest, err) ?: write_all(&writer, tree->root, err);
    if (writer.fs)
        ext2fs_free(writer.fs);
    free(writer.files);
    *ret_file_count = writer.file_count;
    return result;
}
