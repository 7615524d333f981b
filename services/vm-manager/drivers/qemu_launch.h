/* What the two halves of the QEMU driver agree on. */
#pragma once

/* Where a QEMU that is to restore has its state file open. */
#define QEMU_STATE_FD 100
#define QEMU_STATE_URI "fd:100"
