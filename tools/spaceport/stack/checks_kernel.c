/* What the stack needs of the host's kernel. */
#include "checks.h"

#include "base/fs.h"
#include "cgroup.h"

#include <errno.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netlink.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <unistd.h>

/* For openat2, LOOP_CONFIGURE, close_range and pidfds. */
#define KERNEL_MIN "5.10"

static bool file_has(const char *path, const char *text)
{
    struct error ignored;
    AUTO_BUF struct buf content = {0};
    return fs_read(AT_FDCWD, path, MIB(16), &content, &ignored) >= 0 &&
           strstr(buf_text(&content), text);
}

static void check_btrfs(const char *release, struct findings *out)
{
    AUTO_FREE char *modules = xasprintf("/lib/modules/%s/modules.dep", release);
    bool found = file_has("/proc/filesystems", "\tbtrfs\n") || file_has(modules, "/btrfs.ko");
    findings_add(out, "btrfs", found ? VERDICT_OK : VERDICT_FAIL,
                 "Run `modprobe btrfs`; Ubuntu's cloud kernels may need linux-modules-extra.", "%s",
                 found ? "the kernel has it" : "the kernel lacks it");
}

static void check_device(const char *name, const char *path, const char *remedy,
                         struct findings *out)
{
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd >= 0 || (errno == EACCES && geteuid() != 0))
        findings_add(out, name, VERDICT_OK, NULL, "%s", path);
    else
        findings_add(out, name, VERDICT_FAIL, remedy, "%s: %s", path, strerror(errno));
}

/* Asks for the ruleset's generation, which changes nothing. Returns 0 or an errno value. */
static int probe_nftables(void)
{
    struct {
        struct nlmsghdr header;
        struct nfgenmsg body;
    } request = {.header = {.nlmsg_len = sizeof(request),
                            .nlmsg_type = NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETGEN,
                            .nlmsg_flags = NLM_F_REQUEST}};
    struct {
        struct nlmsghdr header;
        struct nlmsgerr failure;
    } reply = {0};
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER);
    if (fd < 0 || send(fd, &request, sizeof(request), 0) < 0 ||
        recv(fd, &reply, sizeof(reply), MSG_DONTWAIT) < 0)
        return errno;
    return reply.header.nlmsg_type == NLMSG_ERROR ? -reply.failure.error : 0;
}

static void check_nftables(struct findings *out)
{
    int problem = probe_nftables();
    if (problem == EPERM && geteuid() != 0)
        findings_add(out, "nftables", VERDICT_WARN, "Use sudo.", "only root can check it");
    else
        findings_add(out, "nftables", problem ? VERDICT_FAIL : VERDICT_OK,
                     "Run `modprobe nf_tables`. A container needs CAP_NET_ADMIN.", "%s",
                     problem ? strerror(problem) : "the kernel has it");
}

/* A kernel without a list of its modules cannot be asked short of loading a rule. */
static void check_tproxy(const char *release, struct findings *out)
{
    AUTO_FREE char *modules = xasprintf("/lib/modules/%s/modules.dep", release);
    AUTO_FREE char *built_in = xasprintf("/lib/modules/%s/modules.builtin", release);
    bool found = path_exists("/sys/module/nft_tproxy") || file_has(modules, "/nft_tproxy.ko") ||
                 file_has(built_in, "/nft_tproxy.ko");
    if (found || !path_exists(modules))
        findings_add(out, "tproxy", VERDICT_OK, NULL, "%s",
                     found ? "the kernel has it" : "not checked: the kernel lists no modules");
    else
        findings_add(out, "tproxy", VERDICT_WARN,
                     "Boot a kernel with CONFIG_NFT_TPROXY; Ubuntu's cloud kernels may need "
                     "linux-modules-extra.",
                     "nft_tproxy, which the gateway needs, is not among the kernel's modules");
}

static void check_cgroups(struct findings *out)
{
    static const char remedy[] = "Mount " CGROUP_ROOT " writable, with the cpu, memory and pids "
                                 "controllers. A kernel may need cgroup_enable=memory.";
    static const char *const controllers[] = {"cpu", "memory", "pids"};
    bool unified = cgroup_is_unified();
    for (size_t i = 0; i < ARRAY_LEN(controllers); i++) {
        AUTO_FREE char *members =
            xasprintf(CGROUP_ROOT "/%s/cgroup.procs", unified ? "." : controllers[i]);
        bool offered = unified ? file_has(CGROUP_ROOT "/cgroup.controllers", controllers[i])
                               : path_exists(members);
        if (!offered || (geteuid() == 0 && access(members, W_OK) < 0)) {
            findings_add(out, "cgroups", VERDICT_FAIL, remedy, "the %s controller is %s",
                         controllers[i], offered ? "read-only" : "missing");
            return;
        }
    }
    findings_add(out, "cgroups", VERDICT_OK, NULL, "version %d", unified ? 2 : 1);
}

void checks_kernel(bool needs_loop, struct findings *out)
{
    struct utsname host = {0};
    uname(&host);
    findings_add(out, "kernel",
                 strverscmp(host.release, KERNEL_MIN) >= 0 ? VERDICT_OK : VERDICT_FAIL,
                 "Boot Linux " KERNEL_MIN " or later.", "Linux %s", host.release);
    check_btrfs(host.release, out);
    if (needs_loop)
        check_device("loop", "/dev/loop-control",
                     "Run `modprobe loop`, or choose a directory on btrfs with --dir.", out);
    check_device("tun", "/dev/net/tun", "Run `modprobe tun`. A container must be given the device.",
                 out);
    check_nftables(out);
    check_tproxy(host.release, out);
    check_cgroups(out);
}
