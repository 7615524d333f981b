/* The drives that every VM has beside its disk. They are empty until a volume is put in one, since
 * no VMM of ours can add a device to a running guest. The guest sees them from /dev/vdb on. */
#pragma once

/* Snapshots remember it: a change needs a new revision of each VMM driver. */
#define DRIVE_COUNT 4
#define DRIVE_NAME_LIST "drive0", "drive1", "drive2", "drive3"

#define VOLUME_MIN_MIB 16
#define VOLUME_MAX_MIB (2047 * 1024)
