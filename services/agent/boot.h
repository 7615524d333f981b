/* From the initramfs to a root filesystem in which commands can run. */
#pragma once

#include "base/error.h"

/* What the agent keeps in the guest's file tree. It is in memory, whatever the root filesystem. */
#define AGENT_DIR "/run/spaceport"
#define MODULES_DIR AGENT_DIR "/modules"

/* Loads the drivers, mounts and grows /dev/vda, makes it the root, and mounts the kernel's
 * filesystems on it. Blocks. */
int boot_system(struct error *err);
/* Makes /dev/shm no larger than this. */
int boot_limit_shared_memory(uint64_t max_bytes, struct error *err);

/* Writes out what the root filesystem holds in memory. Blocks. */
void boot_sync_root(void);
/* The same for every filesystem, the root first. Blocks. */
void boot_sync_all(void);

/* Makes the directory if it is named and missing. Without it, commands start in "/". */
void boot_make_workdir(const char *path);
