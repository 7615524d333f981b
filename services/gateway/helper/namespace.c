/* A slot is built in a new namespace that only this process holds, and pinned as the last step.
 * If anything fails, or the process dies, the kernel takes the unfinished namespace away. */
#include "helper/namespace.h"

#include "helper/firewall.h"
#include "helper/links.h"
#include "helper/sockets.h"

#include "base/fs.h"
#include "base/text.h"
#include "guest/link.h"

#include <errno.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define OWN_NAMESPACE "/proc/thread-self/ns/net"
#define PIN_NAME_SIZE 12

/* A new namespace copies many of its settings from the host, so none is left to chance. */
static const struct {
    const char *path, *value;
    bool optional; /* a kernel may lack IPv6 */
} sysctls[] = {
    {"/proc/sys/net/ipv6/conf/all/disable_ipv6", "1", true},
    {"/proc/sys/net/ipv6/conf/default/disable_ipv6", "1", true},
    {"/proc/sys/net/ipv4/ip_forward", "0", false},
    /* Answer ARP only for a link's own address, and only to its subnet. Each answer adds to the
     * neighbour table, whose limit all namespaces share. */
    {"/proc/sys/net/ipv4/conf/all/arp_ignore", "2", false},
    {"/proc/sys/net/ipv4/conf/default/arp_ignore", "2", false},
    {"/proc/sys/net/ipv4/conf/all/arp_accept", "0", false},
    {"/proc/sys/net/ipv4/conf/default/arp_accept", "0", false},
    /* Every rejected packet gets its ICMP error, so that no program waits for a timeout. */
    {"/proc/sys/net/ipv4/icmp_ratemask", "0", false},
    /* What a guest can make the kernel hold: in fragments, and in each connection. */
    {"/proc/sys/net/ipv4/ipfrag_low_thresh", "262144", false},
    {"/proc/sys/net/ipv4/ipfrag_high_thresh", "524288", false},
    {"/proc/sys/net/ipv4/tcp_rmem", "4096 131072 1048576", false},
    {"/proc/sys/net/ipv4/tcp_wmem", "4096 16384 1048576", false},
};

int namespace_enter_dir(const char *path, struct error *err)
{
    struct stat status;
    if (chdir(path) < 0 || stat(".", &status) < 0)
        return error_errno(err, errno, "enter SPACE_SLOT_DIR %s", path);
    if (status.st_uid != 0 || (status.st_mode & (S_IWGRP | S_IWOTH)))
        return error_set(err, ERR_INVALID,
                         "SPACE_SLOT_DIR %s must belong to root, and be writable by nobody else",
                         path);
    return 0;
}

static int name_pin(uint32_t number, char name[PIN_NAME_SIZE], struct error *err)
{
    if (number >= SLOT_COUNT_MAX)
        return error_set(err, ERR_INVALID, "slot number %u is out of range", number);
    text_format(name, PIN_NAME_SIZE, "%u", number);
    return 0;
}

static int unpin(const char *name, struct error *err)
{
    /* EINVAL: the file was made, but nothing was mounted on it. */
    if (umount2(name, MNT_DETACH | UMOUNT_NOFOLLOW) < 0 && errno != EINVAL && errno != ENOENT)
        return error_errno(err, errno, "unmount slot %s", name);
    if (unlink(name) < 0 && errno != ENOENT)
        return error_errno(err, errno, "remove slot %s", name);
    return 0;
}

static int pin(const char *name, struct error *err)
{
    if (mknod(name, S_IFREG | 0400, 0) < 0)
        return error_errno(err, errno, "create the pin");
    if (mount(OWN_NAMESPACE, name, NULL, MS_BIND, NULL) < 0) {
        int failure = errno;
        unlink(name);
        return error_errno(err, failure, "pin the namespace");
    }
    return 0;
}

static int set_sysctls(struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(sysctls); i++) {
        if (sysctls[i].optional && access(sysctls[i].path, F_OK) < 0)
            continue;
        if (fs_put(AT_FDCWD, sysctls[i].path, sysctls[i].value, err) < 0)
            return err->code;
    }
    return 0;
}

/* Runs inside the new namespace. */
static int furnish(const char *name, uid_t owner, struct error *err)
{
    if (set_sysctls(err) < 0 || firewall_install(false, err) < 0 || links_create(owner, err) < 0 ||
        links_divert(err) < 0)
        return err->code;
    return pin(name, err);
}

/* Brings the current slot up to date. The firewall comes last, since it shows that all is done. */
static int refit(struct error *err)
{
    if (firewall_is_current())
        return 0;
    if (set_sysctls(err) < 0 || links_divert(err) < 0)
        return err->code;
    return firewall_install(true, err);
}

/* To stay would keep the slot alive after its pin has gone. */
static void go_home(int home)
{
    if (setns(home, CLONE_NEWNET) < 0)
        abort();
}

int namespace_make(uint32_t number, uid_t uid_base, struct error *err)
{
    char name[PIN_NAME_SIZE];
    if (name_pin(number, name, err) < 0 || unpin(name, err) < 0)
        return err->code;

    AUTO_CLOSE int home = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);
    if (home < 0)
        return error_errno(err, errno, "open %s", OWN_NAMESPACE);
    if (unshare(CLONE_NEWNET) < 0)
        return error_errno(err, errno, "make a network namespace for slot %u", number);

    int result = furnish(name, uid_base + number, err);
    go_home(home);
    return result < 0 ? error_wrap(err, "make slot %u", number) : 0;
}

int namespace_open_socket(uint32_t number, enum slot_socket kind, struct error *err)
{
    char name[PIN_NAME_SIZE];
    if (name_pin(number, name, err) < 0)
        return err->code;
    AUTO_CLOSE int home = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int slot = open(name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (home < 0 || slot < 0 || setns(slot, CLONE_NEWNET) < 0)
        return error_errno(err, errno, "enter slot %u", number);

    int result = refit(err) ?: sockets_open(kind, err);
    go_home(home);
    return result < 0 ? error_wrap(err, "slot %u", number) : result;
}

int namespace_destroy(uint32_t number, struct error *err)
{
    char name[PIN_NAME_SIZE];
    if (name_pin(number, name, err) < 0)
        return err->code;
    return unpin(name, err);
}
