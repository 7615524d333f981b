#include "files/receive.h"

#include "base/message.h"
#include "files/labels.h"
#include "files/path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#define SYMLINKS_MAX 40

/* Without a draft the bytes are dropped. */
static int receive_bytes(struct job *job, struct draft *draft, struct error *err)
{
    for (;;) {
        AUTO_MESSAGE Guest__FileStep *step = NULL;
        if (wire_receive(&job->wire, &step, err) < 0)
            return error_failure(err->code);
        if (step->step_case == GUEST__FILE_STEP__STEP_COMMIT)
            return 0;
        if (step->step_case != GUEST__FILE_STEP__STEP_DATA_BYTES)
            return error_set(err, ERR_PROTOCOL, "a file was not ended");
        for (size_t left = step->data_bytes; left > 0;) {
            const char *data;
            ssize_t got = wire_take(&job->wire, left, &data, err);
            if (got < 0 || (draft && draft_write(draft, data, (size_t)got, err) < 0))
                return error_failure(err->code);
            left -= (size_t)got;
        }
    }
}

int receive_file(struct job *job, struct draft *draft, struct error *err)
{
    if (receive_bytes(job, draft, err) < 0 || draft_commit(draft, err) < 0)
        return err->code;
    job->tally.bytes += draft->written;
    return 0;
}

int receive_entries(struct job *job,
                    int (*place)(struct job *job, Guest__FileEntry *entry, void *arg,
                                 struct error *err),
                    void *arg, struct error *err)
{
    for (uint64_t index = 0;; index++) {
        AUTO_MESSAGE Guest__FileStep *step = NULL;
        if (wire_receive(&job->wire, &step, err) < 0)
            return error_failure(err->code);
        if (step->step_case == GUEST__FILE_STEP__STEP_END)
            return 0;
        if (step->step_case != GUEST__FILE_STEP__STEP_ENTRY)
            return error_set(err, ERR_PROTOCOL, "an entry was expected");
        bool was_placed = index < job->tally.entries;
        if ((was_placed ? receive_bytes(job, NULL, err) : place(job, step->entry, arg, err)) < 0)
            return err->code;
        job->tally.entries += !was_placed;
    }
}

/* Replaces *path by what its last part leads to, which need not exist. */
static int follow_symlinks(char **path, struct error *err)
{
    for (int i = 0; i < SYMLINKS_MAX; i++) {
        if (path_is_directory_form(*path))
            return path_error(err, EISDIR, "write", *path);
        char target[PATH_MAX];
        ssize_t length = readlink(*path, target, sizeof(target) - 1);
        if (length < 0)
            return errno == ENAMETOOLONG ? path_error(err, errno, "write", *path) : 0;
        target[length] = '\0';
        AUTO_FREE char *parent = path_parent(*path);
        free(*path);
        *path = path_absolute(parent, target);
    }
    return path_error(err, ELOOP, "write", *path);
}

/* A new file that is linked into place shows to a watcher only as created. Setting its time alone
 * counts as a write. */
static int receive_privileged(struct job *job, struct draft *draft, const char *path,
                              struct error *err)
{
    const Guest__FileWrite *call = job->call->write;
    const struct account *account = &job->account;
    bool is_in_place = draft->copy_to_fd >= 0;
    /* As chown() would. Where the filesystem has no owners, the file is written all the same. */
    draft->mode &= ~(mode_t)(S_ISUID | S_ISGID);
    if (!is_in_place && fchown(draft->fd, account->uid, account->groups[0]) < 0 && errno == EDQUOT)
        return path_error(err, errno, "write", path);
    if (labels_write(is_in_place ? draft->copy_to_fd : draft->fd, call->labels, call->n_labels,
                     path, err) < 0 ||
        receive_file(job, draft, err) < 0)
        return err->code;
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_nsec = UTIME_NOW}};
    if (!draft->entry->modified)
        utimensat(draft->dir_fd, draft->name, times, AT_SYMLINK_NOFOLLOW);
    return 0;
}

static int write_file(struct job *job, Guest__FileEntry *entry, UNUSED void *arg, struct error *err)
{
    AUTO_FREE char *path = path_absolute(job->account.home, entry->path);
    if (follow_symlinks(&path, err) < 0)
        return err->code;
    AUTO_FREE char *parent = path_parent(path), *name = path_name(path);
    if (job->call->write->parents && path_make_dirs(parent, err) < 0)
        return err->code;
    AUTO_CLOSE int dir_fd = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return path_error(err, errno, "write in", parent);

    AUTO(draft_close) struct draft draft = DRAFT_INIT;
    if (draft_open(&draft, dir_fd, name, entry, true, err) < 0)
        return err->code;
    return job->call->is_privileged ? receive_privileged(job, &draft, path, err)
                                    : receive_file(job, &draft, err);
}

int job_write(struct job *job, struct error *err)
{
    return receive_entries(job, write_file, NULL, err);
}
