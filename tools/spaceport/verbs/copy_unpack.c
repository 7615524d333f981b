/* libarchive only parses here. Its own writer trusts the names that it is given to stay below the
 * working directory, which is wider than our target. The program never leaves the "C" locale, in
 * which names pass as bytes, with a warning. */
#include "verbs/copy_unpack.h"

#include "base/fs.h"
#include "base/id.h"
#include "base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEPT_MODE_BITS (S_ISVTX | ACCESSPERMS)
/* For what is remembered of each entry: some millions of them. */
#define MEMORY_MAX_BYTES MIB(512)
#define ENTRY_OVERHEAD_BYTES 80
#define TEMPORARY_SIZE 32

/* A directory is private and writable until all of its contents are there. */
struct directory {
    struct directory *earlier;
    mode_t mode;
    struct timespec times[2];
    char path[];
};

struct identity {
    dev_t device;
    ino_t inode;
};

struct unpacker {
    struct unpack_source source;
    const struct unpack_target *target;
    struct meter *meter;
    struct archive *archive;
    struct error source_error;
    char *top; /* the first entry's name */
    struct directory *directories;
    void *made; /* identities */
    size_t memory_bytes;
};

/* Where an entry goes. */
struct place {
    char *path; /* from the target's parent */
    const char *name;
    int parent_fd;
};

static void place_free(struct place *place)
{
    free(place->path);
    close_fd(&place->parent_fd);
}

static la_ssize_t read_source(UNUSED struct archive *archive, void *arg, const void **data)
{
    struct unpacker *unpacker = arg;
    ssize_t length = unpacker->source.read(unpacker->source.arg, data, &unpacker->source_error);
    return length < 0 ? ARCHIVE_FATAL : length;
}

static int fail_to_read(const struct unpacker *unpacker, struct error *err)
{
    if (unpacker->source_error.code < 0) {
        *err = unpacker->source_error;
        return error_failure(err->code);
    }
    return error_set(err, ERR_PROTOCOL, "the sandbox sent a malformed archive: %s",
                     archive_error_string(unpacker->archive) ?: "it is empty");
}

static int refuse(const char *name, const char *why, struct error *err)
{
    return error_set(err, ERR_PROTOCOL, "refused '%.200s' from the sandbox: %s", name, why);
}

/* Appends "/NAME" for each name that is not ".". */
static int normalize(const char *name, struct buf *out, struct error *err)
{
    if (!name || !*name || *name == '/')
        return refuse(name ?: "", "it is not a relative name", err);
    AUTO_FREE char *copy = xstrdup(name);
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        if (text_equal(part, ".."))
            return refuse(name, "it has \"..\" in it", err);
        if (*part && !text_equal(part, "."))
            buf_printf(out, "/%s", part);
    }
    return 0;
}

static int locate(struct unpacker *unpacker, const char *name, struct place *place,
                  struct error *err)
{
    AUTO_BUF struct buf normal = {0};
    if (normalize(name, &normal, err) < 0)
        return error_failure(err->code);
    bool is_first = !unpacker->top;
    if (is_first)
        unpacker->top = xstrdup(buf_text(&normal));
    const char *rest = text_after(buf_text(&normal), unpacker->top);
    if (!rest || (*rest && *rest != '/'))
        return refuse(name, "it is outside what was asked for", err);

    place->path = xasprintf("%s%s", unpacker->target->name, rest);
    if (strlen(place->path) >= PATH_MAX)
        return error_set(err, ERR_TOO_LARGE, "a path is over %d bytes long: %.200s...",
                         PATH_MAX - 1, place->path);
    const char *slash = strrchr(place->path, '/');
    place->name = slash ? slash + 1 : place->path;
    AUTO_FREE char *parent =
        slash ? xstrndup(place->path, (size_t)(slash - place->path)) : xstrdup(".");
    place->parent_fd =
        fs_open_beneath(unpacker->target->parent_fd, parent, O_PATH | O_DIRECTORY, 0, err);
    if (place->parent_fd < 0)
        return error_wrap(err, "cannot reach %.200s without following a symlink", place->path);
    return 0;
}

static void times_of(struct archive_entry *entry, struct timespec times[2])
{
    times[0] = times[1] = (struct timespec){.tv_nsec = UTIME_OMIT};
    if (archive_entry_mtime_is_set(entry))
        times[1] = (struct timespec){archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
}

static int make_directory(struct unpacker *unpacker, struct archive_entry *entry,
                          const struct place *place, struct error *err)
{
    if (text_equal(place->path, "."))
        return 0;
    if (mkdirat(place->parent_fd, place->name, S_IRWXU) < 0 && errno != EEXIST)
        return error_errno(err, errno, "make %s", place->path);
    AUTO_CLOSE int fd = openat(place->parent_fd, place->name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && (errno == ENOTDIR || errno == ELOOP))
        return error_set(err, ERR_CONFLICT, "cannot replace %s by a directory", place->path);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 ||
        ((status.st_mode & S_IRWXU) != S_IRWXU && fchmod(fd, status.st_mode | S_IRWXU) < 0))
        return error_errno(err, errno, "open %s", place->path);

    size_t size = strlen(place->path) + 1;
    struct directory *directory = xmalloc(sizeof(*directory) + size);
    directory->earlier = unpacker->directories;
    directory->mode = archive_entry_perm(entry) & KEPT_MODE_BITS;
    times_of(entry, directory->times);
    memcpy(directory->path, place->path, size);
    unpacker->directories = directory;
    unpacker->memory_bytes += size;
    return 0;
}

/* Children first, since a parent's mode may lock us out. Keeps an earlier failure. */
static int finish_directories(struct unpacker *unpacker, int result, struct error *err)
{
    while (unpacker->directories) {
        AUTO_FREE struct directory *directory = unpacker->directories;
        unpacker->directories = directory->earlier;
        struct error later, *failure = result < 0 ? &later : err;
        AUTO_CLOSE int fd =
            fs_open_beneath(unpacker->target->parent_fd, directory->path, O_DIRECTORY, 0, failure);
        if (fd >= 0 && futimens(fd, directory->times) == 0 && fchmod(fd, directory->mode) == 0)
            continue;
        if (fd >= 0)
            error_fill_errno(failure, errno, "set the mode and time of %s", directory->path);
        result = error_failure(err->code);
    }
    return result;
}

static int make_file(struct unpacker *unpacker, struct archive_entry *entry,
                     const struct place *place, const char *temporary, struct error *err)
{
    AUTO_CLOSE int fd =
        openat(place->parent_fd, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, errno, "create %s", place->path);

    la_int64_t end = 0;
    for (;;) {
        const void *data;
        size_t length;
        la_int64_t offset;
        int status = archive_read_data_block(unpacker->archive, &data, &length, &offset);
        if (status == ARCHIVE_EOF)
            break;
        if (status != ARCHIVE_OK)
            return fail_to_read(unpacker, err);
        if (offset != end && lseek(fd, offset, SEEK_SET) < 0)
            return error_errno(err, errno, "write %s", place->path);
        if (fs_write_all(fd, data, length, err) < 0)
            return error_wrap(err, "%s", place->path);
        end = offset + (la_int64_t)length;
        meter_add(unpacker->meter, length);
    }
    if ((end != archive_entry_size(entry) && ftruncate(fd, archive_entry_size(entry)) < 0) ||
        fchmod(fd, archive_entry_perm(entry) & KEPT_MODE_BITS) < 0 || close(take_fd(&fd)) < 0)
        return error_errno(err, errno, "write %s", place->path);
    return 0;
}

static int compare_identities(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct identity));
}

static bool identify(int parent_fd, const char *name, struct identity *ret)
{
    struct stat status;
    if (fstatat(parent_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    *ret = (struct identity){status.st_dev, status.st_ino};
    return true;
}

static int make_hard_link(struct unpacker *unpacker, const char *to, const struct place *place,
                          const char *temporary, struct error *err)
{
    AUTO(place_free) struct place original = {.parent_fd = -1};
    if (locate(unpacker, to, &original, err) < 0)
        return error_failure(err->code);
    struct identity identity;
    if (!identify(original.parent_fd, original.name, &identity) ||
        !tfind(&identity, &unpacker->made, compare_identities))
        return refuse(place->path, "it is a hard link to a file that is not part of the copy", err);
    if (linkat(original.parent_fd, original.name, place->parent_fd, temporary, 0) < 0)
        return error_errno(err, errno, "link %s", place->path);
    return 0;
}

static int make_temporary(struct unpacker *unpacker, struct archive_entry *entry,
                          const struct place *place, const char *temporary, struct error *err)
{
    if (archive_entry_hardlink(entry))
        return make_hard_link(unpacker, archive_entry_hardlink(entry), place, temporary, err);
    if (archive_entry_filetype(entry) == AE_IFLNK) {
        if (symlinkat(archive_entry_symlink(entry) ?: "", place->parent_fd, temporary) < 0)
            return error_errno(err, errno, "make the symlink %s", place->path);
    } else if (make_file(unpacker, entry, place, temporary, err) < 0) {
        return error_failure(err->code);
    }

    struct timespec times[2];
    times_of(entry, times);
    AUTO_FREE struct identity *identity = xmalloc(sizeof(*identity));
    if (utimensat(place->parent_fd, temporary, times, AT_SYMLINK_NOFOLLOW) < 0 ||
        !identify(place->parent_fd, temporary, identity))
        return error_errno(err, errno, "set the time of %s", place->path);
    if (!tfind(identity, &unpacker->made, compare_identities) &&
        !tsearch(take(&identity), &unpacker->made, compare_identities))
        abort();
    return 0;
}

static int replace(struct unpacker *unpacker, struct archive_entry *entry,
                   const struct place *place, struct error *err)
{
    struct stat status;
    if (fstatat(place->parent_fd, place->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISDIR(status.st_mode))
        return error_set(err, ERR_CONFLICT, "cannot replace the directory %s by a file",
                         place->path);

    unsigned long long random;
    char temporary[TEMPORARY_SIZE];
    random_bytes(&random, sizeof(random));
    text_format(temporary, sizeof(temporary), ".spaceport-%016llx", random);
    int result = make_temporary(unpacker, entry, place, temporary, err);
    if (result == 0 && renameat(place->parent_fd, temporary, place->parent_fd, place->name) < 0)
        result = error_errno(err, errno, "replace %s", place->path);
    /* Renaming onto another link of the same file leaves both names. */
    if (result < 0 || archive_entry_hardlink(entry))
        unlinkat(place->parent_fd, temporary, 0);
    unpacker->meter->files++;
    return result;
}

static int unpack_entry(struct unpacker *unpacker, struct archive_entry *entry, struct error *err)
{
    bool is_first = !unpacker->top, is_link = archive_entry_hardlink(entry);
    mode_t type = is_link ? AE_IFREG : archive_entry_filetype(entry);
    AUTO(place_free) struct place place = {.parent_fd = -1};
    if (locate(unpacker, archive_entry_pathname(entry), &place, err) < 0)
        return error_failure(err->code);
    unpacker->memory_bytes += ENTRY_OVERHEAD_BYTES;
    if (unpacker->memory_bytes > MEMORY_MAX_BYTES)
        return error_set(err, ERR_TOO_LARGE, "there are too many files for one copy");
    meter_add(unpacker->meter, 0);

    if (type == AE_IFDIR)
        return make_directory(unpacker, entry, &place, err);
    if (is_first && unpacker->target->must_be_directory)
        return error_set(err, ERR_NOT_FOUND, "there is no directory %s", place.path);
    if (is_first)
        unpacker->meter->total_bytes = (uint64_t)archive_entry_size(entry);
    if (type == AE_IFREG || type == AE_IFLNK)
        return replace(unpacker, entry, &place, err);
    if (is_first)
        return error_set(err, ERR_INVALID, "the source is no file, directory or link");
    meter_skip(unpacker->meter, place.path);
    return 0;
}

static int unpack_entries(struct unpacker *unpacker, struct error *err)
{
    if (archive_read_support_format_tar(unpacker->archive) != ARCHIVE_OK ||
        archive_read_open(unpacker->archive, unpacker, NULL, read_source, NULL) != ARCHIVE_OK)
        return fail_to_read(unpacker, err);
    for (;;) {
        struct archive_entry *entry;
        int status = archive_read_next_header(unpacker->archive, &entry);
        if (status == ARCHIVE_EOF && unpacker->top && unpacker->source_error.code == 0)
            break;
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return fail_to_read(unpacker, err);
        if (unpack_entry(unpacker, entry, err) < 0)
            return error_failure(err->code);
    }

    /* Only a clean end says that the sandbox has sent all. */
    const void *padding;
    size_t padding_bytes = 0;
    for (ssize_t length; (length = unpacker->source.read(unpacker->source.arg, &padding, err));) {
        if (length < 0)
            return (int)length;
        if ((padding_bytes += (size_t)length) > MIB(1))
            return error_set(err, ERR_PROTOCOL, "the sandbox went on after the archive's end");
    }
    return 0;
}

int unpack_tar(struct unpack_source source, const struct unpack_target *target, struct meter *meter,
               struct error *err)
{
    struct unpacker unpacker = {source, target, meter, .archive = archive_read_new()};
    if (!unpacker.archive)
        abort();
    int result = finish_directories(&unpacker, unpack_entries(&unpacker, err), err);
    archive_read_free(unpacker.archive);
    tdestroy(unpacker.made, free);
    free(unpacker.top);
    return result;
}
