/* spaceport-warden: see helper/fence.h. It is root, and reads nothing but the lease. */
#include "helper/cgroup.h"
#include "helper/fence.h"
#include "settings/settings.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int main(void)
{
    struct stat status;
    if (fstat(STDIN_FILENO, &status) < 0 || !S_ISREG(status.st_mode)) {
        fprintf(stderr, "spaceport-warden is started by vm-manager, not by hand\n");
        return 2;
    }
    struct error err;
    if (settings_load(FOR_VM_MANAGER, &err) < 0 || cgroup_init(&err) < 0)
        return 1;
    fence_watch();
    return 0;
}
