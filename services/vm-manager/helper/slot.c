#include "helper/slot.h"

#include "base/mem.h"
#include "settings/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>

int slot_enter(uint32_t slot, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/%u", settings.slot_dir, slot);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0 || setns(fd, CLONE_NEWNET) < 0)
        return error_errno(err, errno, "enter slot %u", slot);
    return 0;
}

int slot_socket(uint32_t slot, struct error *err)
{
    static int home_fd = -1;
    if (home_fd < 0)
        home_fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    if (home_fd < 0)
        return error_errno(err, errno, "open the host's network namespace");

    int result = slot_enter(slot, err);
    if (result < 0)
        return result;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    result = fd < 0 ? error_errno(err, errno, "make a socket in slot %u", slot) : fd;
    /* To stay would keep the slot alive after its release. */
    if (setns(home_fd, CLONE_NEWNET) < 0)
        abort();
    return result;
}
