#include "checks.h"

#include "base/fs.h"
#include "base/text.h"
#include "policy/policy.h"
#include "pool.h"
#include "postgres.h"
#include "settings/settings.h"
#include "units.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#define GIB (1024.0 * 1024 * 1024)
#define MEMORY_ADVISED_GIB 2
#define DISK_ADVISED_GIB 5

void findings_add(struct findings *findings, const char *name, enum check_verdict verdict,
                  const char *remedy, const char *format, ...)
{
    char detail[PATH_MAX];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(detail, sizeof(detail), format, args);
    va_end(args);
    text_sanitize(detail);
    findings->items = xreallocarray(findings->items, findings->count + 1, sizeof(struct finding));
    findings->items[findings->count++] =
        (struct finding){name, verdict, xstrdup(detail), verdict == VERDICT_OK ? NULL : remedy};
}

void findings_free(struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++)
        free(findings->items[i].detail);
    free(findings->items);
    *findings = (struct findings){0};
}

static void check_machine(struct findings *out)
{
    struct utsname host = {0};
    uname(&host);
    findings_add(
        out, "architecture", text_equal(host.machine, "x86_64") ? VERDICT_OK : VERDICT_FAIL,
        "Run the stack on an x86_64 Linux machine, and reach it over SSH.", "%s", host.machine);
    bool is_root = geteuid() == 0;
    findings_add(out, "root", is_root ? VERDICT_OK : VERDICT_WARN,
                 "Use sudo for `spaceport up` and `down`, and for a full check.", "%s",
                 is_root ? "running as root" : "not running as root");
}

static void check_settings(struct findings *out)
{
    if (!*(getenv("SPACE_ALLOW_EMULATION") ?: ""))
        setenv("SPACE_ALLOW_EMULATION", "1", 1);
    struct error err;
    struct platform *platform = NULL;
    bool valid =
        settings_load(FOR_SERVICES | FOR_CLI, &err) == 0 && platform_load(&platform, &err) == 0;
    platform_free(platform);
    findings_add(out, "settings", valid ? VERDICT_OK : VERDICT_FAIL, "Correct or unset it.", "%s",
                 valid ? "valid" : err.message);

    for (char **entry = environ; *entry; entry++) {
        AUTO_FREE char *name = xstrndup(*entry, strcspn(*entry, "="));
        if (!text_after(name, "SPACE_") || text_after(name, "SPACE_TEST_") ||
            !*(getenv(name) ?: ""))
            continue;
        if (!settings_readers(name))
            findings_add(out, "settings", VERDICT_WARN, "Check its spelling in docs/settings.md.",
                         "%s is not a setting, and is ignored", name);
        else if (units_decide_setting(name))
            findings_add(out, "settings", VERDICT_WARN, "Unset it.",
                         "%s is ignored, because the stack sets it", name);
    }
}

static void note_if_missing(const char *dir, const char *name, int mode, struct buf *missing)
{
    AUTO_FREE char *path = xasprintf("%s/%s", dir, name);
    if (access(path, mode) < 0)
        buf_printf(missing, "%s%s", missing->length ? ", " : "", name);
}

static void add_files_finding(const char *name, const char *dir, const struct buf *missing,
                              const char *remedy, struct findings *out)
{
    if (missing->length)
        findings_add(out, name, VERDICT_FAIL, remedy, "%s lacks %s", dir, buf_text(missing));
    else
        findings_add(out, name, VERDICT_OK, NULL, "%s", dir);
}

static void check_own_programs(struct findings *out)
{
    AUTO_FREE char *dir = fs_beside_program("");
    AUTO_BUF struct buf missing = {0};
    note_if_missing(dir, "spaceport-" SUPERVISOR, X_OK, &missing);
    for (enum unit_id unit = 0; unit < UNIT_COUNT; unit++) {
        AUTO_FREE char *service = xasprintf("spaceport-%s", units[unit].name);
        AUTO_FREE char *helper = xasprintf("%s-helper", service);
        if (units[unit].settings)
            note_if_missing(dir, service, X_OK, &missing);
        if (units[unit].has_helper)
            note_if_missing(dir, helper, X_OK, &missing);
    }
    add_files_finding("services", dir, &missing, "Build them: sudo tools/quickstart", out);
}

static void check_images(struct findings *out)
{
    static const char *const images[] = {"vmlinux", "modules.cpio", "agent.cpio", "seed.ext4"};
    AUTO_FREE char *dir =
        *settings.image_dir ? xstrdup(settings.image_dir) : fs_beside_program("../guest");
    AUTO_BUF struct buf missing = {0};
    for (size_t i = 0; i < ARRAY_LEN(images); i++)
        note_if_missing(dir, images[i], F_OK, &missing);
    add_files_finding("images", dir, &missing,
                      "Make them with `sudo deploy/guest/build-images build/guest`, or name their "
                      "directory in SPACE_IMAGE_DIR.",
                      out);
}

static void check_program(const char *name, const char *remedy, struct findings *out)
{
    AUTO_FREE char *path = program_find(name);
    findings_add(out, name, path ? VERDICT_OK : VERDICT_FAIL, remedy, "%s",
                 path ?: "not installed");
}

static void check_postgres(const struct stack *stack, struct findings *out)
{
    struct error err;
    AUTO_FREE char *programs = NULL;
    bool found = postgres_find(stack, &programs, &err) == 0;
    findings_add(out, "postgresql", found ? VERDICT_OK : VERDICT_FAIL,
                 "apt-get install postgresql, or postgresql-N for version N", "%s",
                 found ? programs : err.message);
}

static void check_room(const struct stack *stack, struct findings *out)
{
    double memory_gib = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / GIB;
    findings_add(out, "memory", memory_gib >= MEMORY_ADVISED_GIB ? VERDICT_OK : VERDICT_WARN,
                 "Add memory, or lower SPACE_WARM_POOL_SIZE and SPACE_DEFAULT_MEMORY_MIB.",
                 "%.1f GiB", memory_gib);

    /* A stack that exists must be able to start on a full disk, so that its user can make room. */
    double disk_gib = (double)disk_free_bytes(stack->dir) / GIB;
    enum check_verdict verdict = disk_gib >= DISK_ADVISED_GIB ? VERDICT_OK : VERDICT_WARN;
    if (disk_gib < 1.5 && !stack->has_config)
        verdict = VERDICT_FAIL;
    findings_add(out, "disk", verdict, "Make 5 GiB free, or choose another disk with --dir.",
                 "%.1f GiB free for %s", disk_gib, stack->dir);
}

void checks_run(const struct stack *stack, uint64_t pool_bytes, struct findings *out)
{
    bool uses_image = pool_uses_image(stack, pool_bytes);
    check_machine(out);
    check_settings(out);
    check_own_programs(out);
    check_images(out);
    check_postgres(stack, out);
    check_program("redis-server", "apt-get install redis-server", out);
    if (uses_image)
        check_program("mkfs.btrfs", "apt-get install btrfs-progs", out);
    checks_kernel(uses_image, out);
    check_room(stack, out);
    checks_data(stack, out);
    AUTO_CLOSE int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    checks_runtime(&(struct host){root_fd, DIR_PATH(stack, "vm-manager/runtime-probe.json")}, out);
}
