#include "verbs/copy_pack.h"

#include "base/buf.h"
#include "base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <string.h>
#include <unistd.h>

#define PIECE_BYTES KIB(256)

struct packer {
    const struct pack_source *source;
    struct pack_sink sink;
    struct meter *meter;
    struct archive *archive;
    struct archive_entry_linkresolver *links;
    char *piece;
    struct error *err;
    bool has_failed; /* and *err says why */
};

static void close_walk(FTS **walk)
{
    if (*walk)
        fts_close(*walk);
}

static void free_entry(struct archive_entry **entry)
{
    archive_entry_free(*entry);
}

static FTS *open_walk(const struct pack_source *source)
{
    return fts_open((char *[]){(char *)source->path, NULL},
                    FTS_PHYSICAL | FTS_NOCHDIR | (source->follow ? FTS_COMFOLLOW : 0), NULL);
}

static uint64_t measure(const struct pack_source *source)
{
    AUTO(close_walk) FTS *walk = open_walk(source);
    uint64_t bytes = 0;
    for (const FTSENT *file; walk && (file = fts_read(walk));)
        if (file->fts_info == FTS_F)
            bytes += (uint64_t)file->fts_statp->st_size;
    return bytes;
}

/* libarchive would fill up an unfinished file with zeros, so nothing passes after a failure. */
static la_ssize_t write_sink(UNUSED struct archive *archive, void *arg, const void *data,
                             size_t length)
{
    struct packer *packer = arg;
    packer->has_failed =
        packer->has_failed || packer->sink.write(packer->sink.arg, data, length, packer->err) < 0;
    return packer->has_failed ? -1 : (la_ssize_t)length;
}

static int fail_to_write(const struct packer *packer)
{
    if (packer->has_failed)
        return error_failure(packer->err->code);
    return error_set(packer->err, ERR_INTERNAL, "write the archive: %s",
                     archive_error_string(packer->archive) ?: "it failed");
}

static int pack_contents(struct packer *packer, int fd, const char *path, la_int64_t size_bytes)
{
    while (size_bytes > 0) {
        ssize_t length = read(fd, packer->piece, MIN((size_t)size_bytes, PIECE_BYTES));
        if (length < 0)
            return error_errno(packer->err, errno, "read %s", path);
        if (length == 0)
            return error_set(packer->err, ERR_CONFLICT, "%s shrank while it was read", path);
        if (archive_write_data(packer->archive, packer->piece, (size_t)length) != length)
            return fail_to_write(packer);
        size_bytes -= length;
        meter_add(packer->meter, (uint64_t)length);
    }
    return 0;
}

static int pack_entry(struct packer *packer, const FTSENT *file)
{
    const char *path = file->fts_path, *below = path + strlen(packer->source->path);
    AUTO_FREE char *name =
        xasprintf("%s%s%s", packer->source->name, *below && *below != '/' ? "/" : "", below);
    const struct stat *status = file->fts_statp;
    AUTO(free_entry) struct archive_entry *entry = archive_entry_new();
    if (!entry)
        abort();
    archive_entry_copy_stat(entry, status);
    archive_entry_unset_atime(entry);
    archive_entry_unset_ctime(entry);
    archive_entry_copy_pathname(entry, name);
    if (S_ISLNK(status->st_mode)) {
        ssize_t length = readlink(path, packer->piece, PIECE_BYTES - 1);
        if (length < 0)
            return error_errno(packer->err, errno, "read %s", path);
        packer->piece[length] = '\0';
        archive_entry_copy_symlink(entry, packer->piece);
    }
    struct archive_entry *deferred; /* never, for tar */
    archive_entry_linkify(packer->links, &entry, &deferred);

    AUTO_CLOSE int fd = -1;
    if (S_ISREG(status->st_mode) && !archive_entry_hardlink(entry)) {
        fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | (file->fts_level > 0 ? O_NOFOLLOW : 0));
        if (fd < 0)
            return error_errno(packer->err, errno, "open %s", path);
    }
    if (archive_write_header(packer->archive, entry) < ARCHIVE_WARN)
        return fail_to_write(packer);
    packer->meter->files += !S_ISDIR(status->st_mode);
    meter_add(packer->meter, 0);
    return fd < 0 ? 0 : pack_contents(packer, fd, path, status->st_size);
}

static int visit(struct packer *packer, const FTSENT *file)
{
    switch (file->fts_info) {
    case FTS_D:
        if (file->fts_level == 0 && text_equal(packer->source->name, "."))
            return 0;
        return pack_entry(packer, file);
    case FTS_F:
    case FTS_SL:
        return pack_entry(packer, file);
    case FTS_DP:
        return 0;
    case FTS_DEFAULT:
        meter_skip(packer->meter, file->fts_path);
        return 0;
    default:
        return error_errno(packer->err, file->fts_errno ?: ELOOP, "read %s", file->fts_path);
    }
}

static int pack_all(struct packer *packer)
{
    struct archive *archive = packer->archive;
    if (archive_write_set_format_pax(archive) != ARCHIVE_OK ||
        archive_write_set_options(archive, "hdrcharset=BINARY") != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(archive, PIECE_BYTES) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(archive, 1) != ARCHIVE_OK ||
        archive_write_open(archive, packer, NULL, write_sink, NULL) != ARCHIVE_OK)
        return fail_to_write(packer);
    archive_entry_linkresolver_set_strategy(packer->links, archive_format(archive));

    AUTO(close_walk) FTS *walk = open_walk(packer->source);
    for (const FTSENT *file; walk && (errno = 0, file = fts_read(walk));)
        if (visit(packer, file) < 0)
            return error_failure(packer->err->code);
    if (errno)
        return error_errno(packer->err, errno, "read %s", packer->source->path);
    return archive_write_close(archive) == ARCHIVE_OK && !packer->has_failed
               ? 0
               : fail_to_write(packer);
}

int pack_tar(const struct pack_source *source, struct pack_sink sink, struct meter *meter,
             struct error *err)
{
    if (meter->is_shown)
        meter->total_bytes = measure(source);
    AUTO_FREE char *piece = xmalloc(PIECE_BYTES);
    struct packer packer = {
        source, sink,      meter, archive_write_new(), archive_entry_linkresolver_new(),
        piece,  .err = err};
    if (!packer.archive || !packer.links)
        abort();
    int result = pack_all(&packer);
    packer.has_failed = true;
    archive_write_free(packer.archive);
    archive_entry_linkresolver_free(packer.links);
    return result;
}
