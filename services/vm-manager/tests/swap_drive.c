/* swap_drive SOCKET DRIVE: runs the Firecracker driver's drive swap against a running VM, for the
 * end-to-end tests. It stands in for the helper, which would make the connection. */
#include "base/mem.h"
#include "drivers/vmm.h"
#include "loop/io.h"
#include "vm.h"

#include <stdio.h>

static char **arguments;

int vm_connect_vmm(UNUSED struct vm *vm, struct error *err)
{
    AUTO_FREE char *address = xasprintf("unix:/proc/self/cwd/%s", arguments[1]);
    return io_connect(address, NO_DEADLINE, err);
}

static int swap(void *err)
{
    static struct vm vm;
    return firecracker_driver.swap_drive(&vm, arguments[2], deadline_in(30000), err);
}

int main(int argc, char **argv)
{
    struct error err = {.message = "usage: swap_drive SOCKET DRIVE"};
    arguments = argv;
    if (argc == 3 && loop_run(swap, &err) == 0)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
