#include "node.h"

#include "base/fs.h"
#include "base/text.h"
#include "rpc/peer.h"
#include "settings/settings.h"
#include "sweep.h"

#include <string.h>

#define ID_FILE "node-id"
#define HOST_RESERVE_MIB 512

struct node node = {.state_fd = -1};

int node_load_id(struct error *err)
{
    AUTO_BUF struct buf stored = {0};
    int result = fs_read(node.state_fd, ID_FILE, KIB(1), &stored, err);
    if (result == ERR_NOT_FOUND) {
        /* With no records, every VM and disk in the pool would be taken for garbage. */
        if (sweep_sees_jails())
            return error_set(
                err, ERR_PRECONDITION,
                "SPACE_VM_STATE_DIR=%s is new, but the pool has VMs. Name the directory that has "
                "their records; or, to give them up, write a new UUID to " ID_FILE " in it",
                settings.vm_state_dir);
        uuid_generate(node.id);
        return fs_replace(node.state_fd, ID_FILE, node.id, strlen(node.id), 0600, FS_SYNCED, err);
    }
    if (result < 0)
        return result;
    if (!text_copy(node.id, sizeof(node.id), text_trim(stored.data)) || !uuid_is_valid(node.id))
        return error_set(err, ERR_INVALID, "%s/" ID_FILE " holds no UUID", settings.vm_state_dir);
    return 0;
}

const char *node_name(void)
{
    const char *certified = rpc_self()->node;
    return *certified ? certified : *settings.node_name ? settings.node_name : node.host.name;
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

int node_wait_for_runtime(struct error *err)
{
    while (!node.driver)
        if (waitq_wait(&node.changed, NO_DEADLINE) < 0)
            return wait_error(err, ERR_CANCELED, "wait for the runtime");
    return 0;
}
