#include "verbs/build_context.h"

#include "base/fs.h"
#include "base/text.h"
#include "crypto/sha256.h"
#include "plan/word.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

static void add_file(struct context *context, const char *path, const struct stat *status)
{
    if (context->count % 1024 == 0)
        context->files =
            xreallocarray(context->files, context->count + 1024, sizeof(*context->files));
    context->files[context->count++] = (struct context_file){xstrdup(path), *status};
}

/* An ignored directory is entered only if an exception may be in it, and kept only if one is. */
static int list_below(struct context *context, const struct ignore *ignore, const char *parent,
                      bool is_ignored, struct error *err)
{
    AUTO_FREE char *directory = xasprintf("%s/%s", context->directory, parent);
    AUTO(fs_names_free) struct fs_names list = {0};
    if (fs_list(AT_FDCWD, directory, &list, err) < 0)
        return is_ignored ? 0 : error_failure(err->code);
    for (size_t i = 0; i < list.count; i++) {
        AUTO_FREE char *path = xasprintf("%s%s%s", parent, *parent ? "/" : "", list.names[i]);
        AUTO_FREE char *full = xasprintf("%s/%s", context->directory, path);
        bool ignores = ignore_covers(ignore, path);
        struct stat status;
        if (ignores && !ignore->has_exceptions)
            continue;
        if (lstat(full, &status) < 0)
            return error_errno(err, errno, "read %s", full);
        if (!ignores && (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)))
            add_file(context, path, &status);
        if (!S_ISDIR(status.st_mode))
            continue;
        add_file(context, path, &status);
        size_t count = context->count;
        if (list_below(context, ignore, path, ignores, err) < 0)
            return error_failure(err->code);
        if (ignores && context->count == count)
            free(context->files[--context->count].path);
    }
    return 0;
}

int context_list(const char *directory, const struct ignore *ignore, struct context *ret,
                 struct error *err)
{
    ret->directory = directory;
    return list_below(ret, ignore, "", false, err);
}

void context_free(struct context *context)
{
    for (size_t i = 0; i < context->count; i++)
        free(context->files[i].path);
    free(take(&context->files));
}

/* The source as far as it is known here; "" stands for everything. */
static void known_part(const char *word, char escape, struct buf *out)
{
    AUTO_FREE char *known = xstrndup(word, strcspn(word, "$"));
    if (word[strlen(known)])
        *(strrchr(known, '/') ?: known) = '\0';
    struct error ignored;
    if (word_expand(&(struct word_context){.escape = escape}, known, out, &ignored) < 0 ||
        strstr(buf_text(out), ".."))
        buf_clear(out);
}

static char *next_part(char **rest)
{
    char *part;
    do
        part = strsep(rest, "/");
    while (part && (!*part || text_equal(part, ".")));
    return part;
}

enum relation {
    UNRELATED,
    ON_THE_WAY, /* the pattern passes through the path, or ends at it */
    INSIDE,
};

static enum relation relate(const char *pattern, const char *path)
{
    AUTO_FREE char *pattern_copy = xstrdup(pattern), *path_copy = xstrdup(path);
    char *wanted = pattern_copy, *rest = path_copy;
    for (const char *name; (name = next_part(&rest));) {
        const char *part = next_part(&wanted);
        if (!part)
            return INSIDE;
        if (!text_equal(part, name) && fnmatch(part, name, 0) != 0)
            return UNRELATED;
    }
    return ON_THE_WAY;
}

bool *context_choose(const struct context *context, const json_t *sources, char escape)
{
    bool *chosen = xcalloc(context->count + 1, sizeof(*chosen));
    for (size_t s = 0; s < json_array_size(sources); s++) {
        const char *word = json_string_value(json_array_get(sources, s));
        AUTO_BUF struct buf pattern = {0};
        known_part(word, escape, &pattern);
        for (size_t i = 0; i < context->count; i++) {
            const struct context_file *file = &context->files[i];
            enum relation relation = relate(buf_text(&pattern), file->path);
            chosen[i] |= relation != UNRELATED;
            bool may_be_followed =
                relation == ON_THE_WAY || (relation == INSIDE && strchr(word, '$'));
            if (may_be_followed && S_ISLNK(file->status.st_mode))
                return memset(chosen, true, context->count);
        }
    }
    return chosen;
}

static int fail_to_write(struct archive *archive, struct error *err)
{
    return error_errno(err, archive_errno(archive), "write the context to a temporary file");
}

static int pack_contents(struct archive *archive, const char *path, off_t left_bytes,
                         struct sha256 *hash, struct error *err)
{
    static char piece[KIB(256)];
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    while (left_bytes > 0) {
        ssize_t length = fd < 0 ? -1 : read(fd, piece, MIN((size_t)left_bytes, sizeof(piece)));
        if (length < 0)
            return error_errno(err, errno, "read %s", path);
        if (length == 0)
            return error_set(err, ERR_CONFLICT, "%s shrank while it was read", path);
        if (archive_write_data(archive, piece, (size_t)length) != length)
            return fail_to_write(archive, err);
        sha256_update(hash, piece, (size_t)length);
        left_bytes -= length;
    }
    return 0;
}

static int pack_file(struct archive *archive, const char *directory,
                     const struct context_file *file, struct sha256 *hash, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/%s", directory, file->path);
    mode_t mode = file->status.st_mode;
    off_t size_bytes = S_ISREG(mode) ? file->status.st_size : 0;
    char target[PATH_MAX] = "";
    if (S_ISLNK(mode) && readlink(path, target, sizeof(target) - 1) < 0)
        return error_errno(err, errno, "read %s", path);
    AUTO_BUF struct buf facts = {0};
    buf_printf(&facts, "%s%c%s%c%o %jd%c", file->path, 0, target, 0, mode, (intmax_t)size_bytes, 0);
    sha256_update(hash, facts.data, facts.length);

    struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, file->path);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_size(entry, size_bytes);
    archive_entry_set_mtime(entry, file->status.st_mtime, 0);
    if (S_ISLNK(mode))
        archive_entry_copy_symlink(entry, target);
    int status = archive_write_header(archive, entry);
    archive_entry_free(entry);
    return status < ARCHIVE_WARN ? fail_to_write(archive, err)
                                 : pack_contents(archive, path, size_bytes, hash, err);
}

int context_pack(const struct context *context, const bool *chosen, int fd, char key[DIGEST_SIZE],
                 struct error *err)
{
    struct archive *archive = archive_write_new();
    struct sha256 *hash = sha256_new();
    int result = 0;
    if (archive_write_set_format_pax_restricted(archive) != ARCHIVE_OK ||
        archive_write_set_options(archive, "hdrcharset=BINARY") != ARCHIVE_OK ||
        archive_write_open_fd(archive, fd) != ARCHIVE_OK)
        result = fail_to_write(archive, err);
    for (size_t i = 0; i < context->count && result == 0; i++)
        if (chosen[i])
            result = pack_file(archive, context->directory, &context->files[i], hash, err);
    if (result == 0 && archive_write_close(archive) != ARCHIVE_OK)
        result = fail_to_write(archive, err);
    sha256_finish(hash, key);
    sha256_free(hash);
    archive_write_free(archive);
    return result;
}
