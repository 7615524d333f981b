#include "watches/directory.h"

#include "account.h"
#include "defaults.h"

#include "base/fs.h"
#include "base/text.h"
#include "files/path.h"
#include "loop/loop.h"
#include "watches/common.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#define MOUNTS_MAX_BYTES MIB(1)

struct check {
    const char *path;
    bool allows_remote;
    struct error *err;
};

bool directory_is_remote(const char *mounts, uint32_t major, uint32_t minor)
{
    static const char *const types[] = {"nfs", "cifs", "smb", "fuse"};
    char device[32];
    text_format(device, sizeof(device), " %u:%u ", major, minor);
    /* Spaces in paths are escaped, so these match only whole fields. */
    const char *line = strstr(mounts, device), *dash = line ? strstr(line, " - ") : NULL;
    for (size_t i = 0; dash && i < ARRAY_LEN(types); i++)
        if (text_after(dash + strlen(" - "), types[i]))
            return true;
    return false;
}

/* Unlike statfs(), it asks no server. */
static int check_directory(void *arg)
{
    const struct check *check = arg;
    struct statx status;
    if (statx(AT_FDCWD, check->path, AT_STATX_DONT_SYNC, STATX_TYPE, &status) < 0)
        return path_error(check->err, errno, "watch", check->path);
    if (!S_ISDIR(status.stx_mode))
        return error_set(check->err, ERR_INVALID, "\"%.300s\" is not a directory", check->path);
    /* Those filesystems have no device of their own. */
    if (check->allows_remote || status.stx_dev_major != 0)
        return 0;

    AUTO_BUF struct buf mounts = {0};
    struct error ignored;
    fs_read(AT_FDCWD, "/proc/self/mountinfo", MOUNTS_MAX_BYTES, &mounts, &ignored);
    if (directory_is_remote(buf_text(&mounts), status.stx_dev_major, status.stx_dev_minor))
        return error_reason(check->err, ERR_INVALID, "network_mount",
                            "\"%.300s\" is on a network or FUSE mount, where changes may go unseen",
                            check->path);
    return 0;
}

int directory_resolve(const char *user, const Guest__WatchDirectory *call, char **ret,
                      struct error *err)
{
    AUTO(account_free) struct account account = {0};
    if (account_find(defaults_user(user), &account, err) < 0)
        return err->code;
    AUTO_FREE char *whole =
        path_absolute(account.home, *call->path ? call->path : defaults_get()->workdir);
    AUTO_FREE char *root = NULL;
    if (watches_resolve(user, (ProtobufCBinaryData){strlen(whole), (uint8_t *)whole}, &root, err) <
            0 ||
        loop_offload(check_directory, &(struct check){root, call->allows_remote, err}) < 0)
        return err->code;
    *ret = take(&root);
    return 0;
}
