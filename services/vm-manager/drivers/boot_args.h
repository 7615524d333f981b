#pragma once

/* The guest kernel's command line under every VMM. A panic or a reboot ends the VMM. */
#define BOOT_ARGS "console=ttyS0 quiet reboot=k panic=-1"
