#include "files.h"

#include "base/fs.h"
#include "base/secret.h"
#include "base/text.h"

#include <errno.h>
#include <libgen.h>
#include <pwd.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

int files_open_dir(const char *parent, const char *name, const char *service, struct error *err)
{
    AUTO_FREE char *path = name ? xasprintf("%s/%s", parent, name) : xstrdup(parent);
    AUTO_FREE char *above = xstrdup(path);
    if (fs_make_dirs(AT_FDCWD, dirname(above), 0755, err) < 0)
        return error_failure(err->code);
    bool made = mkdir(path, 0700) == 0;
    if (!made && errno != EEXIST)
        return error_errno(err, errno, "make directory %s", path);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, errno, "open directory %s", path);

    AUTO_FREE char *account = xasprintf("spaceport-%s", service);
    const struct passwd *user = made && geteuid() == 0 ? getpwnam(account) : NULL;
    if (user && fchown(fd, user->pw_uid, user->pw_gid) < 0)
        return error_errno(err, errno, "give %s to %s", path, account);
    return take_fd(&fd);
}

int files_write(int dir_fd, const char *name, const char *text, struct error *err)
{
    struct stat dir;
    if (fstat(dir_fd, &dir) < 0)
        return error_errno(err, errno, "look at the directory of %s", name);
    if (geteuid() == 0) {
        setfsgid(dir.st_gid);
        setfsuid(dir.st_uid);
    }
    mode_t mode = text_equal(strrchr(name, '.'), ".key") ? 0600 : 0644;
    int result = fs_replace(dir_fd, name, text, strlen(text), mode, FS_SYNCED, err);
    setfsuid(geteuid());
    setfsgid(getegid());
    return result;
}

int files_write_keyset(const char *parent, enum peer_role role, const char *chain_pem,
                       const EVP_PKEY *key, const char *roots_pem, struct error *err)
{
    const char *name = peer_role_name(role);
    AUTO_CLOSE int dir_fd = files_open_dir(parent, name, name, err);
    if (dir_fd < 0)
        return dir_fd;
    AUTO_SECRET struct buf key_pem = {0};
    pem_write_key(&key_pem, key);
    if (files_write(dir_fd, KEYSET_ROOTS, roots_pem, err) < 0 ||
        files_write(dir_fd, KEYSET_KEY, key_pem.data, err) < 0 ||
        files_write(dir_fd, KEYSET_CHAIN, chain_pem, err) < 0)
        return error_wrap(err, "%s/%s", parent, name);
    return 0;
}

bool files_have_keyset(const char *parent, const struct peer *peer, struct keyset *found)
{
    AUTO_FREE char *dir = xasprintf("%s/%s", parent, peer_role_name(peer->role));
    struct error ignored;
    struct peer named;
    return keyset_read(dir, found, &ignored) == 0 && keyset_parse(found, &ignored) == 0 &&
           keyset_identify(found->chain, found->roots, &named, &ignored) == 0 &&
           peer_is_same(&named, peer);
}
