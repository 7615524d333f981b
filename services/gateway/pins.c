#include "pins.h"

#include "requests.h"

#include "privsep/privsep.h"
#include "settings/settings.h"

#include <errno.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

/* One makes slots and one destroys them, so that the third is free to open sockets. */
#define HELPER_LANES 3

static struct privsep *helper;
static int dir_fd = -1;

/* The lock lies beside the directory, which holds nothing but pins. */
static char *lock_path(const char *dir)
{
    size_t length = strlen(dir);
    while (length > 1 && dir[length - 1] == '/')
        length--;
    return xasprintf("%.*s.lock", (int)length, dir);
}

int pins_start(struct error *err)
{
    if (fs_make_dirs(AT_FDCWD, settings.slot_dir, 0755, err) < 0)
        return error_wrap(err, "SPACE_SLOT_DIR");
    dir_fd = open(settings.slot_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return error_errno(err, errno, "open SPACE_SLOT_DIR %s", settings.slot_dir);

    AUTO_FREE char *lock = lock_path(settings.slot_dir);
    return privsep_start(GATEWAY_HELPER, HELPER_LANES, lock, &helper, err);
}

void pins_stop(void)
{
    privsep_stop(take(&helper));
    close_fd(&dir_fd);
}

int pins_list(struct fs_names *ret, struct error *err)
{
    if (fs_list(dir_fd, ".", ret, err) < 0)
        return error_wrap(err, "SPACE_SLOT_DIR %s", settings.slot_dir);
    return 0;
}

int pins_is_whole(uint32_t number, struct error *err)
{
    AUTO_FREE char *name = xasprintf("%u", number);
    AUTO_CLOSE int fd = openat(dir_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return 0;
    struct statfs filesystem;
    if (fd < 0 || fstatfs(fd, &filesystem) < 0)
        return error_errno(err, errno, "examine slot %u", number);
    return filesystem.f_type == NSFS_MAGIC;
}

static int ask(enum gateway_request type, uint32_t number, struct error *err)
{
    struct slot_request request = {.number = number};
    struct privsep_message message = {
        .request = &request, .request_size = sizeof(request), .fd = -1};
    return privsep_call(helper, type, &message, err);
}

int pins_make(uint32_t number, struct error *err)
{
    return ask(REQUEST_MAKE_SLOT, number, err);
}

int pins_destroy(uint32_t number, struct error *err)
{
    return ask(REQUEST_DESTROY_SLOT, number, err);
}

int pins_open_socket(uint32_t number, enum slot_socket kind, struct error *err)
{
    struct socket_request request = {.number = number, .kind = kind};
    struct privsep_message message = {
        .request = &request, .request_size = sizeof(request), .fd = -1};
    int result = privsep_call(helper, REQUEST_OPEN_SOCKET, &message, err);
    if (result == 0 && message.fd < 0)
        return error_set(err, ERR_LIMIT, "the gateway has no file descriptor left");
    return result < 0 ? result : message.fd;
}
