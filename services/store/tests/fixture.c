#include "tests/fixture.h"

#include "sealed.h"
#include "startup.h"
#include "templates.h"
#include "vms.h"

#include "base/log.h"
#include "base/text.h"

#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOBODY 65534
#define POOL_BYTES MIB(256)
#define RESERVE_BYTES MIB(16)

struct pool pool = {.lock_fd = -1};
struct error err;
static int store_fd = -1;

static void require(bool succeeded, const char *what)
{
    if (!succeeded) {
        perror(what);
        exit(1);
    }
}

void fixture_run(char *const argv[])
{
    pid_t pid;
    int status;
    require(posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ) == 0 &&
                waitpid(pid, &status, 0) == pid && status == 0,
            argv[0]);
}

bool fixture_init(void)
{
    if (unshare(CLONE_NEWNS) < 0) {
        puts("SKIPPED: mounting btrfs needs root");
        return false;
    }
    log_init("test", "error", false);
    require(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
                mount("store", "/tmp", "tmpfs", 0, NULL) == 0 && chdir("/tmp") == 0 &&
                mkdir("pool", 0700) == 0 && mknod("pool.img", S_IFREG | 0600, 0) == 0 &&
                truncate("pool.img", POOL_BYTES) == 0,
            "make a private directory");
    fixture_run((char *[]){"mkfs.btrfs", "--quiet", "pool.img", NULL});
    fixture_run((char *[]){"mount", "-o", "loop", "pool.img", "pool", NULL});
    require(chown("pool", NOBODY, NOBODY) == 0, "chown");
    umask(0077);
    return true;
}

int fixture_restart(void)
{
    pool_close(&pool);
    struct images *images = NULL;
    int result = images_open("images", &images, &err);
    if (result == 0)
        result = pool_open(store_fd, RESERVE_BYTES, &pool, &err);
    if (result == 0)
        result = startup_run(&pool, images, &err);
    images_close(images);
    return result;
}

int fixture_setup(UNUSED void **state)
{
    require(setegid(NOBODY) == 0 && seteuid(NOBODY) == 0, "drop privilege");
    require(mkdir("images", 0700) == 0 && mkdir("pool/store", 0700) == 0, "mkdir");
    write_at("images/vmlinux", 0, "kernel");
    write_at("images/modules.cpio", 0, "modules");
    write_at("images/agent.cpio", 0, "agent");
    write_at("images/seed.ext4", 0, "head");
    write_at("images/seed.ext4", MIB(SEED_MIB) - 4, "tail");
    store_fd = open("pool/store", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    assert_ok(fixture_restart());
    return 0;
}

static void unseal_all(const char *kind)
{
    AUTO(fs_names_free) struct fs_names list = {0};
    assert_ok(fs_list(store_fd, kind, &list, &err));
    for (size_t i = 0; i < list.count; i++)
        assert_ok(sealed_remove(store_fd, kind, list.names[i], &err));
}

int fixture_teardown(UNUSED void **state)
{
    unseal_all("templates");
    unseal_all("snapshots");
    pool_close(&pool);
    close_fd(&store_fd);
    assert_ok(fs_remove_tree(AT_FDCWD, "pool/store", &err));
    assert_ok(fs_remove_tree(AT_FDCWD, "images", &err));
    require(seteuid(0) == 0 && setegid(0) == 0, "regain privilege");
    return 0;
}

void write_at(const char *path, off_t offset, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(pwrite(fd, text, strlen(text), offset), strlen(text));
}

void assert_text_at(const char *path, off_t offset, const char *text)
{
    char found[64] = "";
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    assert_int_equal(pread(fd, found, MIN(strlen(text), sizeof(found) - 1), offset), strlen(text));
    assert_string_equal(found, text);
}

struct stat stat_of(const char *path)
{
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status;
}

size_t count_entries(const char *path)
{
    AUTO(fs_names_free) struct fs_names list = {0};
    assert_ok(fs_list(AT_FDCWD, path, &list, &err));
    return list.count;
}

Store__Description *describe(void)
{
    Store__Description *description = xmalloc(sizeof(*description));
    store__description__init(description);
    assert_ok(templates_describe(&pool, description, &err));
    return description;
}

int boot_vm_with_drives(const char *vm_id, uint32_t disk_mib, uint32_t drive_count,
                        Store__VmFiles **ret)
{
    AUTO_MESSAGE Store__Description *description = describe();
    Common__Shape shape = COMMON__SHAPE__INIT;
    shape.template_digest = description->templates[0]->digest;
    shape.memory_mib = 128;
    shape.disk_mib = disk_mib;
    Store__CreateVmRequest request = STORE__CREATE_VM_REQUEST__INIT;
    request.vm_id = (char *)vm_id;
    request.source_case = STORE__CREATE_VM_REQUEST__SOURCE_BOOT;
    request.boot = &shape;
    request.drive_count = drive_count;
    AUTO_MESSAGE Store__VmFiles *unwanted = NULL;
    return vms_create(&pool, &request, ret ?: &unwanted, &err);
}

int boot_vm(const char *vm_id, uint32_t disk_mib, Store__VmFiles **ret)
{
    return boot_vm_with_drives(vm_id, disk_mib, 0, ret);
}
