#include "files/labels.h"

#include "base/text.h"
#include "files/path.h"

#include <errno.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#define PREFIX "user.e2b."
#define LABELS_MAX_BYTES KIB(8)
/* What a label costs in a frame beyond its text. */
#define LABEL_OVERHEAD_BYTES 12

void labels_read(const char *path, Guest__FileDetails *details)
{
    char names[LABELS_MAX_BYTES], value[LABELS_MAX_BYTES];
    ssize_t length = llistxattr(path, names, sizeof(names) - 1);
    names[MAX(length, 0)] = '\0';
    size_t total_bytes = 0;
    for (const char *name = names; name < names + MAX(length, 0); name += strlen(name) + 1) {
        ssize_t size = text_after(name, PREFIX) ? lgetxattr(path, name, value, sizeof(value)) : -1;
        if (size < 0)
            continue;
        total_bytes += strlen(name + strlen(PREFIX)) + (size_t)size + LABEL_OVERHEAD_BYTES;
        if (total_bytes > LABELS_MAX_BYTES)
            return;
        Guest__FileLabel *label = xmalloc(sizeof(*label));
        guest__file_label__init(label);
        label->name = xstrdup(name + strlen(PREFIX));
        label->value = xstrndup(value, (size_t)size);
        details->labels =
            xreallocarray(details->labels, details->n_labels + 1, sizeof(Guest__FileLabel *));
        details->labels[details->n_labels++] = label;
    }
}

void labels_free(Guest__FileDetails *details)
{
    for (size_t i = 0; i < details->n_labels; i++) {
        free(details->labels[i]->name);
        free(details->labels[i]->value);
        free(details->labels[i]);
    }
    free(take(&details->labels));
    details->n_labels = 0;
}

/* ext4 has one block for a file's attributes, and tells of that as of a full disk. */
static int explain(int fd, int errnum, const char *path, struct error *err)
{
    struct statvfs disk;
    if (errnum == E2BIG || errnum == ERANGE ||
        (errnum == ENOSPC && fstatvfs(fd, &disk) == 0 && disk.f_bavail > 0))
        return error_set(err, ERR_INVALID,
                         "the metadata of \"%.300s\" is more than its filesystem holds", path);
    return path_error(err, errnum, "set the metadata of", path);
}

int labels_write(int fd, Guest__FileLabel *const *labels, size_t count, const char *path,
                 struct error *err)
{
    char names[LABELS_MAX_BYTES];
    ssize_t length = flistxattr(fd, names, sizeof(names) - 1);
    names[MAX(length, 0)] = '\0';
    for (const char *name = names; name < names + MAX(length, 0); name += strlen(name) + 1)
        if (text_after(name, PREFIX) && fremovexattr(fd, name) < 0)
            return explain(fd, errno, path, err);

    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *name = xasprintf(PREFIX "%s", labels[i]->name);
        if (fsetxattr(fd, name, labels[i]->value, strlen(labels[i]->value), 0) < 0)
            return explain(fd, errno, path, err);
    }
    return 0;
}
