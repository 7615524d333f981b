#include "node.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "settings/settings.h"

#include <string.h>

#define ID_FILE "node-id"
#define HOST_RESERVE_MIB 512

struct node node = {.state_fd = -1};

static const struct vmm_driver *const drivers[] = {&qemu_driver};

int node_load_id(struct error *err)
{
    AUTO_BUF struct buf stored = {0};
    int result = fs_read(node.state_fd, ID_FILE, KIB(1), &stored, err);
    if (result == ERR_NOT_FOUND) {
        uuid_generate(node.id);
        return fs_replace(node.state_fd, ID_FILE, node.id, strlen(node.id), 0600, FS_SYNCED, err);
    }
    if (result < 0)
        return result;
    if (!text_copy(node.id, sizeof(node.id), text_trim(stored.data)) || !uuid_is_valid(node.id))
        return error_set(err, ERR_INVALID, "%s/" ID_FILE " holds no UUID", settings.vm_state_dir);
    return 0;
}

void node_changed(void)
{
    node.revision++;
    waitq_wake_all(&node.changed);
}

uint64_t node_memory_limit_mib(void)
{
    return (uint64_t)settings.node_memory_mib
               ?: node.host.memory_mib - MIN(node.host.memory_mib, HOST_RESERVE_MIB);
}

const struct vmm_driver *node_find_driver(const char *runtime)
{
    for (size_t i = 0; i < ARRAY_LEN(drivers); i++)
        if (text_equal(drivers[i]->runtime, runtime))
            return drivers[i];
    return NULL;
}

int node_choose_runtime(struct error *err)
{
    struct helper_vmm vmm = {VMM_QEMU};
    struct privsep_message message = {&vmm, sizeof(vmm), &node.vmm_version,
                                      sizeof(node.vmm_version), -1};
    int result = privsep_call(node.helper, HELPER_VMM_VERSION, &message, err);
    if (result < 0)
        return result;
    node.driver = &qemu_driver;
    log_warn("sandboxes run in software emulation, which is not a security boundary",
             LOG_TEXT("vmm", node.vmm_version.text));
    return 0;
}
