/* `doctor` on made-up hosts. Each test starts with one that has nothing wrong. */
#include "base/fs.h"
#include "base/tests/scratch.h"
#include "base/text.h"
#include "checks.h"
#include "settings/settings.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#define FLAWS "sys/devices/system/cpu/vulnerabilities/"
#define NOBODY 65534

static struct findings findings;

static void put(const char *path, const char *text)
{
    struct error err;
    AUTO_FREE char *directory = xstrndup(path, (size_t)(strrchr(path, '/') - path));
    assert_int_equal(fs_make_dirs(AT_FDCWD, directory, 0755, &err), 0);
    assert_int_equal(fs_replace(AT_FDCWD, path, text, strlen(text), 0755, FS_CACHED, &err), 0);
}

static void put_program(const char *path, const char *version)
{
    AUTO_FREE char *script = xasprintf("#!/bin/sh\necho '%s'\necho\n", version);
    put(path, script);
}

static void put_probe(const char *works, const char *release, const char *boot_id)
{
    AUTO_FREE char *text = xasprintf("{\"version\": 1, \"works\": %s, \"reason\": \"it hung\", "
                                     "\"conditions\": \"Firecracker v%s; 6.12.1; Some CPU; ; %s\"}",
                                     works, release, boot_id);
    put("state/probe.json", text);
}

static void use_program(const char *variable, const char *name)
{
    AUTO_FREE char *path = xasprintf("%s/bin/%s", scratch, name);
    setenv(variable, path, 1);
}

static int make_host(void **state)
{
    umask(022);
    if (scratch_enter(state) < 0 || chmod(scratch, 0755) < 0)
        return -1;
    put("dev/kvm", "");
    put("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu svm sse2\n");
    put("proc/cmdline", "ro console=ttyS0 quiet\n");
    put("proc/mounts", "cgroup2 /sys/fs/cgroup cgroup2 rw,nsdelegate 0 0\n");
    put("proc/swaps", "Filename\tType\tSize\n/dev/zram0 partition 1024\n");
    put("proc/sys/kernel/osrelease", "6.12.1\n");
    put("proc/sys/kernel/printk", "4\t4\t1\t7\n");
    put("proc/sys/kernel/random/boot_id", "this-boot\n");
    put("sys/devices/system/cpu/smt/active", "0\n");
    put("sys/fs/cgroup/cgroup.controllers", "cpu memory pids\n");
    put("sys/kernel/mm/ksm/run", "0\n");
    put("sys/module/kvm/parameters/nx_huge_pages", "never\n");
    put(FLAWS "itlb_multihit", "Not affected\n");
    put(FLAWS "mds", "Mitigation: Clear CPU buffers; SMT disabled\n");
    put_program("bin/firecracker", "Firecracker v1.16.1");
    put_program("bin/jailer", "Jailer v1.16.1");
    put_program("bin/qemu", "QEMU");
    use_program("SPACE_FIRECRACKER_BIN", "firecracker");
    use_program("SPACE_JAILER_BIN", "jailer");
    use_program("SPACE_QEMU_BIN", "qemu");
    setenv("SPACE_RUNTIME", "auto", 1);
    setenv("SPACE_ALLOW_EMULATION", "1", 1);
    return 0;
}

static int remove_host(void **state)
{
    findings_free(&findings);
    return scratch_remove(state);
}

static void examine(void)
{
    struct error err;
    assert_int_equal(settings_load(FOR_VM_MANAGER, &err), 0);
    findings_free(&findings);
    checks_runtime(&(struct host){AT_FDCWD, "state/probe.json"}, &findings);
}

/* Examines the host, and wants such a finding, with the words in its detail or its remedy. */
static void expect(const char *name, enum check_verdict verdict, const char *words)
{
    examine();
    for (size_t i = 0; i < findings.count; i++) {
        const struct finding *found = &findings.items[i];
        if (!text_equal(found->name, name))
            continue;
        AUTO_FREE char *said = xasprintf("%s %s", found->detail, found->remedy ?: "");
        if (found->verdict != verdict || !strstr(said, words))
            fail_msg("%s has verdict %d and says: %s", name, found->verdict, said);
        return;
    }
    fail_msg("there is no finding on %s", name);
}

static void expect_no_complaint(void)
{
    expect("production", VERDICT_OK, "");
    for (size_t i = 0; i < findings.count; i++)
        assert_int_equal(findings.items[i].verdict, VERDICT_OK);
}

static void a_good_host_gets_firecracker(UNUSED void **state)
{
    expect_no_complaint();
    expect("runtime", VERDICT_OK, "Firecracker, if a guest boots");
    put_program("bin/firecracker", "Firecracker v1.100.0");
    put_program("bin/jailer", "Jailer v1.100.0");
    expect_no_complaint();
}

static void a_missing_device_gets_the_remedy_that_fits_the_cpu(UNUSED void **state)
{
    assert_int_equal(unlink("dev/kvm"), 0);
    expect("kvm", VERDICT_WARN, "there is no /dev/kvm Run `modprobe");
    put("proc/cpuinfo", "flags\t\t: fpu svm_lock\n");
    expect("kvm", VERDICT_WARN, "in the firmware");
    expect("runtime", VERDICT_WARN, "not a security boundary");
}

static void a_device_closed_to_this_user_is_not_called_broken(UNUSED void **state)
{
    bool is_root = geteuid() == 0;
    assert_int_equal(chmod("dev/kvm", 0), 0);
    assert_true(!is_root || seteuid(NOBODY) == 0);
    expect("kvm", VERDICT_WARN, "no permission");
    assert_true(!is_root || seteuid(0) == 0);
}

static void a_cpu_without_the_flag_is_only_a_hint(UNUSED void **state)
{
    put("proc/cpuinfo", "flags\t\t: fpu\n");
    setenv("SPACE_RUNTIME", "firecracker", 1);
    expect("kvm", VERDICT_WARN, "unlikely to work");
    expect("runtime", VERDICT_WARN, "unlikely to run");
    put_probe("true", "1.16.1", "");
    expect("kvm", VERDICT_OK, "a guest has booted");
}

static void a_failed_probe_is_quoted_while_it_holds(UNUSED void **state)
{
    put_probe("false", "1.16.1", "this-boot");
    expect("kvm", VERDICT_WARN, "does not work: it hung");
    setenv("SPACE_RUNTIME", "firecracker", 1);
    expect("runtime", VERDICT_WARN, "it hung");

    put_probe("false", "1.16.1", "an-earlier-boot");
    expect("kvm", VERDICT_OK, "boots a guest to try it");
    put_probe("false", "1.16.0", "this-boot");
    expect("kvm", VERDICT_OK, "boots a guest to try it");
    put("state/probe.json", "{\"version\": 1, \"wor");
    expect("kvm", VERDICT_OK, "boots a guest to try it");
}

static void each_unfit_program_is_told_apart(UNUSED void **state)
{
    put_program("bin/jailer", "Jailer v1.17.0");
    expect("jailer", VERDICT_WARN, "not the jailer of Firecracker 1.16.1");
    put_program("bin/jailer", "Firecracker v1.16.1");
    expect("jailer", VERDICT_WARN, "some other program");
    put("bin/jailer", "#!/bin/sh\necho damaged\nexit 1\n");
    expect("jailer", VERDICT_WARN, "damaged");
    put_program("bin/firecracker", "Firecracker v1.9.1");
    expect("firecracker", VERDICT_WARN, "is 1.9.1, but 1.16.1 or later");
    assert_int_equal(unlink("bin/firecracker"), 0);
    expect("firecracker", VERDICT_WARN, "No such file");
    assert_int_equal(symlink("/proc/self/exe", "bin/firecracker"), 0);
    expect("firecracker", VERDICT_WARN, "dynamically linked");
}

static void a_lack_is_a_failure_where_emulation_is_ruled_out(UNUSED void **state)
{
    assert_int_equal(unlink("dev/kvm"), 0);
    setenv("SPACE_ALLOW_EMULATION", "0", 1);
    expect("runtime", VERDICT_FAIL, "there is no /dev/kvm");
    setenv("SPACE_ALLOW_EMULATION", "1", 1);
    setenv("SPACE_RUNTIME", "firecracker", 1);
    expect("kvm", VERDICT_FAIL, "there is no /dev/kvm");
    expect("runtime", VERDICT_FAIL, "unset SPACE_RUNTIME");
    setenv("SPACE_RUNTIME", "qemu", 1);
    expect("runtime", VERDICT_WARN, "not a security boundary");
}

static void each_ill_advised_setting_is_a_warning(UNUSED void **state)
{
    static const struct {
        const char *path, *text, *name, *words;
    } cases[] = {
        {"sys/devices/system/cpu/smt/active", "1\n", "smt", "nosmt"},
        {"sys/kernel/mm/ksm/run", "1\n", "ksm", "merging is on"},
        {"proc/swaps", "Filename\n/dev/zram0 partition\n/swapfile file\n", "swap", "in /swapfile"},
        {FLAWS "mds", "Vulnerable: no microcode\n", "cpu", "vulnerable to mds"},
        {FLAWS "mds", "Mitigation: Retpolines; BHI: Vulnerable\n", "cpu", "vulnerable to mds"},
        {"sys/module/kvm/parameters/nx_huge_pages", "N\n", "vm-start", "Boot with kvm.nx_huge"},
        {"proc/sys/kernel/printk", "7\t4\t1\t7\n", "console", "loglevel=1"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *path = xasprintf("/%s", cases[i].path);
        AUTO_FREE char *before = host_read(&(struct host){AT_FDCWD, NULL}, path);
        put(cases[i].path, cases[i].text);
        expect(cases[i].name, VERDICT_WARN, cases[i].words);
        put(cases[i].path, before);
        expect_no_complaint();
    }
    assert_int_equal(unlink("sys/fs/cgroup/cgroup.controllers"), 0);
    expect("cgroup-v1", VERDICT_WARN, "slow");
}

static void a_cpu_that_needs_nx_huge_pages_is_not_told_to_drop_them(UNUSED void **state)
{
    put("sys/module/kvm/parameters/nx_huge_pages", "Y\n");
    put(FLAWS "itlb_multihit", "KVM: Mitigation: Split huge pages\n");
    expect("vm-start", VERDICT_WARN, "never Run `mount -o remount,favordynmods");
    put("proc/sys/kernel/osrelease", "5.10.200\n");
    expect_no_complaint();
    put("proc/sys/kernel/osrelease", "6.1.0\n");
    put("proc/mounts", "cgroup2 /sys/fs/cgroup cgroup2 rw,favordynmods 0 0\n");
    expect_no_complaint();
}

#define ON_A_HOST(test) cmocka_unit_test_setup_teardown(test, make_host, remove_host)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_HOST(a_good_host_gets_firecracker),
        ON_A_HOST(a_missing_device_gets_the_remedy_that_fits_the_cpu),
        ON_A_HOST(a_device_closed_to_this_user_is_not_called_broken),
        ON_A_HOST(a_cpu_without_the_flag_is_only_a_hint),
        ON_A_HOST(a_failed_probe_is_quoted_while_it_holds),
        ON_A_HOST(each_unfit_program_is_told_apart),
        ON_A_HOST(a_lack_is_a_failure_where_emulation_is_ruled_out),
        ON_A_HOST(each_ill_advised_setting_is_a_warning),
        ON_A_HOST(a_cpu_that_needs_nx_huge_pages_is_not_told_to_drop_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
