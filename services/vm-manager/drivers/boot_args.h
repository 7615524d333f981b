#pragma once

/* The guest kernel's command line under every VMM. A panic reboots the guest, and each driver adds
 * the kind of reboot that ends its VMM. */
#define BOOT_ARGS "console=ttyS0 quiet panic=-1"
