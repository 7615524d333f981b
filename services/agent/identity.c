/* The files in /etc live on a tmpfs of their own, and are written through descriptors opened
 * at boot. So a create touches no disk and looks up no path, and nothing that a workload does to
 * /etc or to the disk can redirect or block the agent. */
#include "identity.h"

#include "boot.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "guest/link.h"

#include <errno.h>
#include <limits.h>
#include <linux/random.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define FILES_DIR AGENT_DIR "/etc"
#define FIRST_HOSTNAME "sandbox"
#define NS_PER_SECOND 1000000000

enum {
    FILE_HOSTNAME,
    FILE_HOSTS,
    FILE_MACHINE_ID,
    FILE_RESOLV_CONF,
    FILE_COUNT
};

static const char *const file_names[FILE_COUNT] = {"hostname", "hosts", "machine-id",
                                                   "resolv.conf"};
static int file_fds[FILE_COUNT];
static int random_fd;
static char current_hostname[HOST_NAME_MAX + 1];

static int cover(const char *source, const char *target, struct error *err)
{
    /* An image may have a symlink there, or nothing. */
    struct stat info;
    if (lstat(target, &info) < 0 || !S_ISREG(info.st_mode)) {
        unlink(target);
        if (mknod(target, S_IFREG | 0644, 0) < 0)
            return error_errno(err, errno, "make %s", target);
    }
    if (mount(source, target, NULL, MS_BIND, NULL) < 0)
        return error_errno(err, errno, "mount %s", target);
    return 0;
}

int identity_init(struct error *err)
{
    random_fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (random_fd < 0)
        return error_errno(err, errno, "open /dev/urandom");
    if (mkdir(FILES_DIR, 0755) < 0 ||
        mount("tmpfs", FILES_DIR, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,size=16m") < 0)
        return error_errno(err, errno, "mount " FILES_DIR);

    mkdir("/etc", 0755);
    for (int i = 0; i < FILE_COUNT; i++) {
        AUTO_FREE char *source = xasprintf(FILES_DIR "/%s", file_names[i]);
        AUTO_FREE char *target = xasprintf("/etc/%s", file_names[i]);
        file_fds[i] = open(source, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
        if (file_fds[i] < 0)
            return error_errno(err, errno, "make %s", source);
        /* A disk too full for a mount point must still boot. */
        if (cover(source, target, err) < 0)
            log_warn("a file in /etc stays as the image has it", LOG_ERROR(err));
    }
    static const char resolver[] = "nameserver " LINK_DATA_HOST_IP "\n";
    if (fs_write_all(file_fds[FILE_RESOLV_CONF], resolver, strlen(resolver), err) < 0)
        return error_wrap(err, "name the resolver");
    return identity_set_name(FIRST_HOSTNAME, err);
}

int identity_set_clock(int64_t unix_ns, struct error *err)
{
    struct timespec now = {unix_ns / NS_PER_SECOND, unix_ns % NS_PER_SECOND};
    if (clock_settime(CLOCK_REALTIME, &now) < 0)
        return error_errno(err, errno, "set the clock");
    return 0;
}

int identity_reseed(const void *entropy, size_t length, struct error *err)
{
    AUTO_FREE struct rand_pool_info *pool = xmalloc(sizeof(*pool) + length);
    pool->entropy_count = (int)length * CHAR_BIT;
    pool->buf_size = (int)length;
    memcpy(pool->buf, entropy, length);
    int result = ioctl(random_fd, RNDADDENTROPY, pool);
    explicit_bzero(pool->buf, length);
    /* The kernel refuses to reseed a generator that is still short of its first 256 bits. */
    if (result < 0 || (ioctl(random_fd, RNDRESEEDCRNG) < 0 && errno != ENODATA))
        return error_errno(err, errno, "reseed the random generator");
    return 0;
}

/* Only the workload's root can make this fail, which must not keep its sandbox from waking. */
static void rewrite(int file, const char *text)
{
    ssize_t length = (ssize_t)strlen(text);
    /* To truncate is dear just after a restore, even if it changes nothing. */
    if (pwrite(file_fds[file], text, (size_t)length, 0) != length ||
        (lseek(file_fds[file], 0, SEEK_END) > length && ftruncate(file_fds[file], length) < 0))
        log_warn("cannot update a file in /etc", LOG_TEXT("file", file_names[file]));
}

int identity_set_name(const char *hostname, struct error *err)
{
    if (text_equal(hostname, current_hostname))
        return 0;
    if (sethostname(hostname, strlen(hostname)) < 0)
        return error_errno(err, errno, "set the hostname");
    text_copy(current_hostname, sizeof(current_hostname), hostname);

    char text[256];
    text_format(text, sizeof(text), "%s\n", hostname);
    rewrite(FILE_HOSTNAME, text);
    text_format(text, sizeof(text),
                "127.0.0.1\tlocalhost\n127.0.1.1\t%s\n::1\tlocalhost ip6-localhost ip6-loopback\n",
                hostname);
    rewrite(FILE_HOSTS, text);

    /* At boot the generator may not be ready, and this must not wait for it. */
    uint8_t id[16];
    if (getrandom(id, sizeof(id), GRND_INSECURE) != sizeof(id))
        return error_errno(err, errno, "choose a machine id");
    text_hex(text, id, sizeof(id));
    text_copy(text + 2 * sizeof(id), 2, "\n");
    rewrite(FILE_MACHINE_ID, text);
    return 0;
}
