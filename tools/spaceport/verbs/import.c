/* `spaceport template import`: a build that has only an origin. */
#include "verbs/import.h"

#include "base/fs.h"
#include "base/text.h"
#include "verbs/blob.h"
#include "verbs/build_job.h"
#include "verbs/copy_pack.h"
#include "verbs/request.h"
#include "json/json.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PIECE_BYTES MIB(1)

static int submit(struct client *client, const struct args *args, const char *name, json_t *body,
                  const char *kind, json_t *origin, struct error *err)
{
    json_object_set_new(json_object_get(body, "recipe"), "origin",
                        json_pack("{s:O}", kind, origin));
    return build_job_submit(client, args, name, body, err);
}

int import_archive(struct client *client, const struct args *args, int fd, const char *name,
                   json_t *body, struct error *err)
{
    const char *image = args_get(args, OPTION_IMPORT_IMAGE);
    AUTO_JSON json_t *origin = json_object();
    char sha256[DIGEST_SIZE];
    if ((image && request_set_text(origin, "reference", image, "--image", err) < 0) ||
        blob_upload(client, fd, !args_get(args, OPTION_BUILD_QUIET), sha256, err) < 0)
        return error_failure(err->code);
    json_object_set_new(origin, "blob_sha256", json_string(sha256));
    return submit(client, args, name, body, "from_archive", origin, err);
}

static int write_scratch(void *fd, const void *data, size_t length, struct error *err)
{
    if (fs_write_all(*(int *)fd, data, length, err) < 0)
        return error_wrap(err, "keep the archive under TMPDIR");
    return 0;
}

static int pack_layout(const char *path, struct error *err)
{
    AUTO_FREE char *mark = xasprintf("%s/oci-layout", path);
    if (access(mark, F_OK) < 0)
        return error_set(
            err, ERR_INVALID,
            "the directory %s is no OCI layout; a root filesystem is imported as a tar, "
            "and a Dockerfile is built by `spaceport template build`",
            path);
    AUTO_CLOSE int fd = blob_scratch(err);
    struct pack_source source = {.path = path, .follow = true, .name = "."};
    if (fd < 0 ||
        pack_tar(&source, (struct pack_sink){write_scratch, &fd}, &(struct meter){0}, err) < 0)
        return error_failure(err->code);
    return take_fd(&fd);
}

static int spool(int from_fd, struct error *err)
{
    if (isatty(from_fd))
        return error_set(err, ERR_INVALID, "the archive must come from a file or a pipe");
    AUTO_CLOSE int fd = blob_scratch(err);
    AUTO_FREE char *piece = xmalloc(PIECE_BYTES);
    while (fd >= 0) {
        ssize_t got = TEMP_FAILURE_RETRY(read(from_fd, piece, PIECE_BYTES));
        if (got <= 0)
            return got < 0 ? error_errno(err, errno, "read the archive") : take_fd(&fd);
        if (write_scratch(&fd, piece, (size_t)got, err) < 0)
            break;
    }
    return error_failure(err->code);
}

/* Returns a regular file that has the archive. */
static int open_archive(const char *path, struct error *err)
{
    if (text_equal(path, "-"))
        return spool(STDIN_FILENO, err);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0)
        return error_errno(err, errno, "open %s", path);
    if (S_ISDIR(file.st_mode))
        return pack_layout(path, err);
    return S_ISREG(file.st_mode) ? take_fd(&fd) : spool(fd, err);
}

/* A mistyped file's name must not be sent to a registry. */
static bool is_local(const char *source)
{
    static const char *const endings[] = {".tar", ".tgz", ".gz", ".zst", ".xz", ".bz2"};
    for (size_t i = 0; i < ARRAY_LEN(endings); i++)
        if (text_equal(strrchr(source, '.') ?: "", endings[i]) && !strchr(source, ':'))
            return true;
    return strchr("./-", *source) || access(source, F_OK) == 0;
}

int verb_template_import(struct client *client, const struct args *args, struct error *err)
{
    const struct words *names = &args->options[OPTION_BUILD_TAG];
    const char *source = args->operands.items[0];
    bool is_archive = is_local(source);
    if (names->count == 0)
        return error_set(err, ERR_INVALID, "name the template with -t NAME");
    if (args_get(args, is_archive ? OPTION_BUILD_LOGIN : OPTION_IMPORT_IMAGE))
        return error_set(err, ERR_INVALID, "%s",
                         is_archive ? "--login is for a registry, and SOURCE is an archive"
                                    : "--image is for an archive, and SOURCE is no file");
    AUTO_JSON json_t *body = json_pack("{s:{}}", "recipe");
    AUTO_FREE char *name = NULL;
    if (build_job_prepare(args, names->items, names->count, body, &name, err) < 0)
        return error_failure(err->code);

    if (is_archive) {
        AUTO_CLOSE int fd = open_archive(source, err);
        return fd < 0 ? fd : import_archive(client, args, fd, name, body, err);
    }
    AUTO_JSON json_t *origin = json_object();
    return request_set_text(origin, "reference", source, "SOURCE", err)
               ?: submit(client, args, name, body, "from_image", origin, err);
}
