/* `cp`. Everything travels as a tar stream. Where it lands is settled here, from the operands
 * alone: the sandbox has no say in it. */
#include "verbs/verbs.h"

#include "base/fs.h"
#include "base/text.h"
#include "client/bulk.h"
#include "client/reply.h"
#include "verbs/copy_pack.h"
#include "verbs/copy_path.h"
#include "verbs/copy_remote.h"
#include "verbs/copy_unpack.h"
#include "verbs/signals.h"
#include "verbs/volumes.h"
#include "json/json.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PIECE_BYTES KIB(256)
/* The api's last words, when it cuts a stream short. */
#define FAREWELL "\nspaceport-error: "
#define FAREWELL_MAX_BYTES KIB(1)

struct copy {
    struct client *client;
    const struct args *args;
    struct copy_path from, to;
    char *sandbox;  /* its path in the API */
    bool is_volume; /* which then takes the sandbox's place */
    struct meter meter;
};

struct download {
    struct client_stream *stream;
    struct buf piece, tail;
};

static bool is_stdio(const struct copy_path *path)
{
    return !path->sandbox && text_equal(path->whole, "-");
}

static char *tar_url(const struct copy *copy, const char *path, bool follow)
{
    AUTO_FREE char *query = remote_query(path, copy->args);
    return xasprintf("%s/files/tar%s%s", copy->sandbox, query, follow ? "&follow=true" : "");
}

static ssize_t read_download(void *arg, const void **data, struct error *err)
{
    struct download *download = arg;
    ssize_t length = client_download_read(download->stream, &download->piece, err);
    if (length > 0) {
        size_t kept = MIN((size_t)length, FAREWELL_MAX_BYTES);
        buf_append(&download->tail, download->piece.data + length - kept, kept);
        if (download->tail.length > FAREWELL_MAX_BYTES)
            buf_consume(&download->tail, download->tail.length - FAREWELL_MAX_BYTES);
    }
    *data = download->piece.data;
    return length;
}

static void take_farewell(const struct buf *tail, struct error *err)
{
    const char *found = memmem(buf_text(tail), tail->length, FAREWELL, strlen(FAREWELL));
    if (!found)
        return;
    found += strlen(FAREWELL);
    error_fill(err, ERR_UNAVAILABLE, "", "%.*s", (int)strcspn(found, "\n"), found);
}

static int pass_to_stdout(struct copy *copy, struct download *download, struct error *err)
{
    const void *data;
    for (ssize_t length; (length = read_download(download, &data, err)) != 0;) {
        if (length < 0 || fs_write_all(STDOUT_FILENO, data, (size_t)length, err) < 0)
            return error_failure(err->code);
        meter_add(&copy->meter, (uint64_t)length);
    }
    return 0;
}

/* A symlink is followed only if the user says so, as an earlier copy may have planted it. */
static int find_local_target(const struct copy *copy, struct unpack_target *target,
                             struct error *err)
{
    const struct copy_path *to = &copy->to;
    struct stat status;
    bool exists = lstat(to->whole, &status) == 0;
    if (!exists && errno != ENOENT)
        return error_errno(err, errno, "%s", to->whole);
    if (exists && S_ISLNK(status.st_mode))
        return error_set(err, ERR_CONFLICT,
                         "%s is a symlink: name its target, or add a slash to copy into it",
                         to->whole);
    if (exists && !S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return error_set(err, ERR_CONFLICT, "%s is neither a file nor a directory", to->whole);

    bool is_inside = exists && S_ISDIR(status.st_mode);
    const char *parent = is_inside ? to->whole : to->parent;
    target->name = is_inside ? copy->from.name : to->name;
    target->must_be_directory = !is_inside && to->ends_in_slash;
    target->parent_fd = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return target->parent_fd < 0 ? error_errno(err, errno, "open the directory %s", parent) : 0;
}

static int copy_out(struct copy *copy, struct error *err)
{
    struct unpack_target target = {.parent_fd = -1};
    if (!is_stdio(&copy->to) && find_local_target(copy, &target, err) < 0)
        return error_failure(err->code);
    AUTO_CLOSE int parent_fd = target.parent_fd;

    AUTO_FREE char *url = tar_url(copy, copy->from.whole, args_get(copy->args, OPTION_COPY_FOLLOW));
    struct download download = {0};
    if (client_download_open(copy->client, url, &download.stream, err) < 0)
        return error_failure(err->code);
    int result = parent_fd < 0 ? pass_to_stdout(copy, &download, err)
                               : unpack_tar((struct unpack_source){read_download, &download},
                                            &target, &copy->meter, err);
    if (result == ERR_UNAVAILABLE || result == ERR_PROTOCOL)
        take_farewell(&download.tail, err);
    client_stream_close(download.stream);
    buf_free(&download.piece);
    buf_free(&download.tail);
    return result;
}

static int write_upload(void *upload, const void *data, size_t length, struct error *err)
{
    return client_upload_write(upload, data, length, err);
}

static int pass_stdin(struct copy *copy, struct client_upload *upload, struct error *err)
{
    AUTO_FREE char *piece = xmalloc(PIECE_BYTES);
    for (ssize_t length; (length = read(STDIN_FILENO, piece, PIECE_BYTES)) != 0;) {
        if (length < 0)
            return error_errno(err, errno, "read standard input");
        if (client_upload_write(upload, piece, (size_t)length, err) < 0)
            return error_failure(err->code);
        meter_add(&copy->meter, (uint64_t)length);
    }
    return 0;
}

/* Sets the source's name, and the directory that it goes into. */
static int find_remote_target(struct copy *copy, struct pack_source *source, const char **directory,
                              struct error *err)
{
    const struct copy_path *to = &copy->to;
    struct stat status;
    if ((source->follow ? stat : lstat)(source->path, &status) < 0)
        return error_errno(err, errno, "%s", source->path);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
        return error_set(err, ERR_INVALID, "%s is no file, directory or link", source->path);

    AUTO_FREE char *url = xasprintf("%s/files:stat", copy->sandbox);
    AUTO_JSON json_t *body = remote_body(to->whole, copy->args);
    AUTO_JSON json_t *reply = NULL;
    json_object_set_new(body, "follow", json_true());
    int result = client_call(copy->client, "POST", url, body, &reply, err);
    if (result < 0 && result != ERR_NOT_FOUND)
        return result;

    bool is_inside =
        text_equal(reply_text(json_object_get(reply, "entry"), "file_type"), "directory");
    if (!is_inside && reply && S_ISDIR(status.st_mode))
        return error_set(err, ERR_CONFLICT, "cannot replace %s by a directory", to->whole);
    if (!is_inside &&
        (text_equal(to->name, ".") || (to->ends_in_slash && !S_ISDIR(status.st_mode))))
        return error_set(err, ERR_NOT_FOUND, "there is no directory %s", to->whole);
    source->name = is_inside ? copy->from.name : to->name;
    *directory = is_inside ? to->whole : to->parent;
    return 0;
}

static int copy_in(struct copy *copy, struct error *err)
{
    struct pack_source source = {.path = copy->from.whole,
                                 .follow = args_get(copy->args, OPTION_COPY_FOLLOW)};
    const char *directory = copy->to.whole;
    if (!is_stdio(&copy->from) && find_remote_target(copy, &source, &directory, err) < 0)
        return error_failure(err->code);

    AUTO_FREE char *url = tar_url(copy, directory, false);
    struct client_upload *upload = NULL;
    if (client_upload_open(copy->client, "PUT", url, "application/x-tar", &upload, err) < 0)
        return error_failure(err->code);
    int result = is_stdio(&copy->from) ? pass_stdin(copy, upload, err)
                                       : pack_tar(&source, (struct pack_sink){write_upload, upload},
                                                  &copy->meter, err);
    if (result == 0)
        result = client_upload_finish(upload, NULL, err);
    client_upload_close(upload);
    return result;
}

static int check_operands(const struct copy *copy, struct error *err)
{
    if (copy->is_volume && !copy->from.sandbox == !copy->to.sandbox)
        return error_set(err, ERR_INVALID, "just one of the two paths must be VOLUME:PATH");
    if (copy->from.sandbox && copy->to.sandbox)
        return error_set(err, ERR_INVALID,
                         "to copy between sandboxes, pipe `spaceport cp A:PATH -` into "
                         "`spaceport cp - B:DIRECTORY`");
    if (!copy->from.sandbox && !copy->to.sandbox)
        return error_set(err, ERR_INVALID, "one of the two paths must be SANDBOX:PATH");
    if (!*copy->from.whole || !*copy->to.whole)
        return error_set(err, ERR_INVALID, "a path is empty");
    if ((is_stdio(&copy->from) && isatty(STDIN_FILENO)) ||
        (is_stdio(&copy->to) && isatty(STDOUT_FILENO)))
        return error_set(err, ERR_INVALID, "`-` stands for a tar archive: redirect it, or pipe it");
    return 0;
}

static int run_copy(struct copy *copy, struct error *err)
{
    if (check_operands(copy, err) < 0)
        return error_failure(err->code);
    const char *word = copy->from.sandbox ?: copy->to.sandbox;
    copy->sandbox = copy->is_volume ? volume_path(copy->client, word, err)
                                    : sandbox_path(copy->client, word, "", err);
    /* Only an unpacking has anything to clear away. Any other copy may die on the spot. */
    if (!copy->sandbox ||
        (copy->from.sandbox && !is_stdio(&copy->to) && signals_catch(copy->client, err) < 0))
        return error_failure(err->code);

    copy->meter = meter_start(!args_get(copy->args, OPTION_COPY_QUIET));
    int result = copy->from.sandbox ? copy_out(copy, err) : copy_in(copy, err);
    meter_finish(&copy->meter, result == 0);
    if (result < 0)
        return error_wrap(err, "cannot copy %.200s", copy->args->operands.items[0]);
    return 0;
}

static int copy_files(struct client *client, const struct args *args, bool is_volume,
                      struct error *err)
{
    struct copy copy = {client, args, copy_path_parse(args->operands.items[0]),
                        .to = copy_path_parse(args->operands.items[1]), .is_volume = is_volume};
    int result = run_copy(&copy, err);
    copy_path_free(&copy.from);
    copy_path_free(&copy.to);
    free(copy.sandbox);
    return result;
}

int verb_cp(struct client *client, const struct args *args, struct error *err)
{
    return copy_files(client, args, false, err);
}

int verb_volume_cp(struct client *client, const struct args *args, struct error *err)
{
    return copy_files(client, args, true, err);
}
