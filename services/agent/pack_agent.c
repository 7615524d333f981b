/* A build tool: writes the agent's part of the initramfs, a "newc" cpio archive (the kernel's
 * Documentation/driver-api/early-userspace/buffer-format.rst). cpio(1) would need root to make the
 * device node. The bytes depend on nothing but the agent's, because base snapshots are keyed by
 * them.
 *
 *     pack-agent AGENT OUT_FILE */
#include "base/fs.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

struct entry {
    const char *name;
    unsigned mode, major, minor;
    struct buf contents;
};

static void pad(struct buf *archive)
{
    buf_append(archive, "\0\0\0", -archive->length % 4);
}

static void add(struct buf *archive, const struct entry *entry)
{
    size_t name_size = strlen(entry->name) + 1;
    /* Inode, mode, uid, gid, links, time, size, two device numbers, the name's size, checksum. */
    const size_t fields[] = {
        0,
        entry->mode,
        0,
        0,
        1,
        0,
        entry->contents.length,
        0,
        0,
        entry->major,
        entry->minor,
        name_size,
        0,
    };
    buf_puts(archive, "070701");
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        buf_printf(archive, "%08zX", fields[i]);
    buf_append(archive, entry->name, name_size);
    pad(archive);
    buf_append(archive, buf_text(&entry->contents), entry->contents.length);
    pad(archive);
}

static int pack(const char *agent_path, const char *out_path, struct error *err)
{
    AUTO_BUF struct buf agent = {0};
    if (fs_read(AT_FDCWD, agent_path, MIB(64), &agent, err) < 0)
        return err->code;

    AUTO_BUF struct buf archive = {0};
    add(&archive, &(struct entry){.name = "dev", .mode = S_IFDIR | 0755});
    add(&archive,
        &(struct entry){.name = "dev/console", .mode = S_IFCHR | 0600, .major = 5, .minor = 1});
    add(&archive, &(struct entry){.name = "init", .mode = S_IFREG | 0755, .contents = agent});
    add(&archive, &(struct entry){.name = "TRAILER!!!"});
    return fs_replace(AT_FDCWD, out_path, archive.data, archive.length, 0644, FS_CACHED, err);
}

int main(int argc, char **argv)
{
    struct error err = {.message = "usage: pack-agent AGENT OUT_FILE"};
    if (argc == 3 && pack(argv[1], argv[2], &err) == 0)
        return 0;
    fprintf(stderr, "pack-agent: %s\n", err.message);
    return 1;
}
