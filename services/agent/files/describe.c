#include "files/describe.h"

#include "base/mem.h"
#include "files/labels.h"

#include <limits.h>
#include <unistd.h>

static Guest__FileTime *convert(Guest__FileTime *out, struct timespec time)
{
    guest__file_time__init(out);
    out->seconds = time.tv_sec;
    out->nanoseconds = (uint32_t)time.tv_nsec;
    return out;
}

static Guest__FileDetails *detail(Guest__FileDetails *details, const struct stat *info,
                                  const char *path, const struct roster *roster)
{
    guest__file_details__init(details);
    details->owner = roster_name(roster->passwd, info->st_uid);
    details->group = roster_name(roster->group, info->st_gid);
    struct stat target;
    char *resolved = NULL;
    if (S_ISLNK(info->st_mode) && stat(path, &target) == 0) {
        details->target_mode = target.st_mode;
        resolved = realpath(path, NULL);
    }
    labels_read(resolved ?: path, details);
    details->target_path = resolved ?: xstrdup("");
    return details;
}

Guest__FileEntry *describe(struct described *out, int dir_fd, const char *name,
                           const struct stat *info, const char *path, const struct roster *roster)
{
    described_free(out);
    char target[PATH_MAX];
    ssize_t length = S_ISLNK(info->st_mode) ? readlinkat(dir_fd, name, target, PATH_MAX - 1) : 0;
    target[MAX(length, 0)] = '\0';

    Guest__FileEntry *entry = &out->entry;
    guest__file_entry__init(entry);
    entry->path = (char *)path;
    entry->mode = info->st_mode;
    entry->size_bytes = (uint64_t)info->st_size;
    entry->modified = convert(&out->modified, info->st_mtim);
    entry->accessed = convert(&out->accessed, info->st_atim);
    entry->changed = convert(&out->changed, info->st_ctim);
    entry->uid = info->st_uid;
    entry->gid = info->st_gid;
    entry->link_count = info->st_nlink;
    entry->inode = info->st_ino;
    entry->symlink_target = out->target = xstrdup(target);
    entry->details = roster ? detail(&out->details, info, path, roster) : NULL;
    return entry;
}

void described_free(struct described *described)
{
    free(take(&described->target));
    free(take(&described->details.owner));
    free(take(&described->details.group));
    free(take(&described->details.target_path));
    labels_free(&described->details);
}
