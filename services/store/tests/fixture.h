/* A store on a real btrfs, loop-mounted in a mount namespace of the test's own. Tests run as an
 * unprivileged user, with a umask that would spoil any mode that is not set explicitly. */
#pragma once

#include "images.h"
#include "pool.h"

#include "base/fs.h"
#include "base/message.h"
#include "store.pb-c.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/stat.h>

#include <cmocka.h>

#define FIXTURE_SKIPPED 77
#define VM_A "00000000-0000-7000-8000-00000000000a"
#define VM_B "00000000-0000-7000-8000-00000000000b"
#define SEED_MIB 24

extern struct pool pool;
extern struct error err;

#define assert_ok(call)                          \
    do {                                         \
        if ((call) < 0)                          \
            fail_msg(#call ": %s", err.message); \
    } while (0)

/* Mounts the pool and enters the directory that has "pool/" and "images/". False without root. */
bool fixture_init(void);

/* Runs a program, which must succeed. */
void fixture_run(char *const argv[]);

/* Fresh images and an empty store, which is started. */
int fixture_setup(void **state);
int fixture_teardown(void **state);
#define STORE_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_setup, fixture_teardown)

/* Starts the store again, as its main() does. */
int fixture_restart(void);

/* Paths are relative to the working directory. Writing makes the file if need be. */
void write_at(const char *path, off_t offset, const char *text);
void assert_text_at(const char *path, off_t offset, const char *text);
struct stat stat_of(const char *path);
size_t count_entries(const char *path);

/* The caller owns it. */
Store__Description *describe(void);
/* Makes a VM from the template "seed"; `ret` may be NULL. */
int boot_vm(const char *vm_id, uint32_t disk_mib, Store__VmFiles **ret);
int boot_vm_with_drives(const char *vm_id, uint32_t disk_mib, uint32_t drive_count,
                        Store__VmFiles **ret);
