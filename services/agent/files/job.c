#include "files/job.h"

#include "defaults.h"

#include "base/message.h"
#include "base/text.h"
#include "files/path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static int make_directory(const char *path, bool parents, struct error *err)
{
    if (parents)
        return path_make_dirs(path, err);
    struct stat info;
    int errnum = mkdir(path, 0777) < 0 ? errno : 0;
    if (errnum != 0 && (stat(path, &info) < 0 || !S_ISDIR(info.st_mode)))
        return path_error(err, errnum, "make the directory", path);
    return 0;
}

#define NOT_RECURSIVE (-1)
#define TOO_DEEP (-1)

/* Returns an errno, or TOO_DEEP. Unlike fs_remove_tree() it holds no list of names, which the agent
 * might have no room for. It enters no mount, since removing one fails with EBUSY first. */
// NOLINTNEXTLINE(misc-no-recursion): levels_left bounds it
static int remove_entry(int dir_fd, const char *name, int levels_left)
{
    if (unlinkat(dir_fd, name, 0) == 0 ||
        (errno == EISDIR && unlinkat(dir_fd, name, AT_REMOVEDIR) == 0) || errno == ENOENT)
        return 0;
    if (errno != ENOTEMPTY || levels_left == NOT_RECURSIVE)
        return errno;
    if (levels_left == 0)
        return TOO_DEEP;

    AUTO_DIRECTORY DIR *dir = directory_open(dir_fd, name, O_NOFOLLOW);
    if (!dir)
        return errno;
    for (const char *child; (child = directory_next(dir));) {
        int errnum = remove_entry(dirfd(dir), child, levels_left - 1);
        if (errnum != 0)
            return errnum;
    }
    return remove_entry(dir_fd, name, NOT_RECURSIVE);
}

static int remove_path(const char *path, bool recursive, struct error *err)
{
    AUTO_FREE char *parent = path_parent(path), *name = path_name(path);
    if (text_equal(name, ".") || text_equal(name, ".."))
        return error_set(err, ERR_INVALID, "cannot remove \"/\", or a path that ends in . or ..");

    /* By its name alone, so that a slash at the end does not follow a symlink. */
    AUTO_CLOSE int parent_fd = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (parent_fd < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : path_error(err, errno, "remove", path);
    int errnum = remove_entry(parent_fd, name, recursive ? TREE_DEPTH_LIMIT : NOT_RECURSIVE);
    if (errnum == TOO_DEEP)
        return error_set(err, ERR_CONFLICT, "cannot remove \"%.200s\": the tree has over %d levels",
                         path, TREE_DEPTH_LIMIT);
    return errnum ? path_error(err, errnum, "remove", path) : 0;
}

static int rename_path(const char *old_path, const char *new_path, struct error *err)
{
    struct stat info;
    if (lstat(old_path, &info) < 0)
        return path_error(err, errno, "rename", old_path);
    if (rename(old_path, new_path) == 0)
        return 0;
    int errnum = errno;
    path_fill_error(err, errnum, "rename it to", new_path);
    if (errnum == EISDIR || (errnum == ENOTDIR && lstat(new_path, &info) == 0))
        return error_set(err, ERR_CONFLICT, "%s", err->message);
    return error_failure(err->code);
}

static int create_directory(struct job *job, const char *path, struct error *err)
{
    struct stat info;
    if (stat(path, &info) == 0 && S_ISDIR(info.st_mode))
        return error_reason(err, ERR_CONFLICT, "directory_exists",
                            "the directory \"%.300s\" exists", path);
    int result = path_make_dirs(path, err);
    if (result == ERR_CONFLICT)
        return error_set(err, ERR_INVALID, "%s, and is not a directory", err->message);
    return result ?: job_describe(job, path, false, err);
}

static int move_path(struct job *job, const char *path, struct error *err)
{
    struct stat info;
    if (lstat(path, &info) < 0)
        return path_error(err, errno, "rename", path);
    AUTO_FREE char *new_path = path_absolute(job->account.home, job->call->move->new_path);
    AUTO_FREE char *parent = path_parent(new_path);
    return path_make_dirs(parent, err)
               ?: rename_path(path, new_path, err) ?: job_describe(job, new_path, false, err);
}

static int change_path(struct job *job, const char *path, struct error *err)
{
    const Guest__FileChange *change = job->call->change;
    if ((change->sets_uid || change->sets_gid) &&
        chown(path, change->sets_uid ? change->uid : (uid_t)-1,
              change->sets_gid ? change->gid : (gid_t)-1) < 0)
        return path_error(err, errno, "set the owner of", path);
    if (change->sets_mode && chmod(path, change->mode & ALLPERMS) < 0)
        return path_error(err, errno, "set the mode of", path);
    return job_describe(job, path, true, err);
}

static int run_verb(struct job *job, const char *path, struct error *err)
{
    const Guest__FileCall *call = job->call;
    switch (call->verb_case) {
    case GUEST__FILE_CALL__VERB_STAT:
        return job_describe(job, path, call->stat->follow, err);
    case GUEST__FILE_CALL__VERB_LIST:
        return job_list(job, path, err);
    case GUEST__FILE_CALL__VERB_READ:
        return job_read(job, path, err);
    case GUEST__FILE_CALL__VERB_PACK:
        return job_pack(job, path, err);
    case GUEST__FILE_CALL__VERB_WRITE:
        return job_write(job, err);
    case GUEST__FILE_CALL__VERB_UNPACK:
        return job_unpack(job, path, err);
    case GUEST__FILE_CALL__VERB_MKDIR:
        return make_directory(path, call->mkdir->parents, err);
    case GUEST__FILE_CALL__VERB_REMOVE:
        return remove_path(path, call->remove->recursive, err);
    case GUEST__FILE_CALL__VERB_RENAME: {
        AUTO_FREE char *new_path = path_absolute(job->account.home, call->rename->new_path);
        return rename_path(path, new_path, err);
    }
    case GUEST__FILE_CALL__VERB_CHANGE:
        return change_path(job, path, err);
    case GUEST__FILE_CALL__VERB_CREATE:
        return create_directory(job, path, err);
    case GUEST__FILE_CALL__VERB_MOVE:
        return move_path(job, path, err);
    default:
        return error_set(err, ERR_UNSUPPORTED, "the sandbox's agent does not know this call");
    }
}

int job_run(struct job *job, struct error *err)
{
    const char *asked = job->call->path;
    if (!*asked && !job->is_confined)
        asked = defaults_get()->workdir;
    AUTO_FREE char *path = path_absolute(job->account.home, asked);
    int result = run_verb(job, path, err);
    struct error ignored;
    int flushed = wire_flush(&job->wire, result < 0 ? &ignored : err);
    return result < 0 ? result : flushed;
}

void job_free(struct job *job)
{
    message_free(take(&job->call));
    account_free(&job->account);
    if (job->roster)
        roster_free(job->roster);
    free(take(&job->roster));
    wire_free(&job->wire);
}
