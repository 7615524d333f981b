#include "lease.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster.pb-c.h"
#include "helper/fence.h"
#include "metrics/metrics.h"
#include "node.h"
#include "settings/settings.h"
#include "status.h"
#include "vm.h"

#include <inttypes.h>
#include <string.h>

#define EPOCH_FILE "epoch"
#define CALL_TIMEOUT_MS 5000
#define RETRY_MS 500
/* A change is reported ahead of time, but no sooner than this after the last report. */
#define CALM_MS 2000

METRIC_GAUGE(left_seconds, "space_node_lease_seconds",
             "What is left of the node's lease. At 0 its sandboxes are paused.");
METRIC_COUNTER(heartbeats, "space_heartbeats_total", "Heartbeats that were sent, by result.",
               "result");

static struct {
    struct rpc_channel *scheduler; /* NULL if no lease is needed */
    uint64_t epoch;
    int64_t until_ms; /* of fence_clock_ms() */
    struct group work;
} lease;

static int64_t left_ms(void)
{
    int64_t left = lease.until_ms - fence_clock_ms();
    return MAX(left, 0);
}

int lease_check(struct error *err)
{
    if (lease.scheduler && left_ms() == 0)
        return error_set(err, ERR_UNAVAILABLE,
                         "the node has no lease, so its sandboxes are paused");
    return 0;
}

int lease_check_create(const Node__CreateRequest *request, struct error *err)
{
    if (request->node_id[0] && !text_equal(request->node_id, node.id))
        return error_set(err, ERR_UNAVAILABLE, "another node has taken this one's address");
    if (request->node_epoch < lease.epoch)
        return error_set(err, ERR_STALE, "the node has been lost since the sandbox was placed");
    return lease_check(err);
}

static int extend(int64_t until_ms, struct error *err)
{
    struct helper_lease asked = {until_ms}, held;
    struct privsep_message message = {&asked, sizeof(asked), &held, sizeof(held), -1};
    int result = privsep_call(node.helper, HELPER_EXTEND_LEASE, &message, err);
    if (result == 0)
        lease.until_ms = MAX(lease.until_ms, held.until_ms);
    return result;
}

static int load_epoch(struct error *err)
{
    AUTO_BUF struct buf stored = {0};
    int result = fs_read(node.state_fd, EPOCH_FILE, KIB(1), &stored, err);
    if (result < 0)
        return result == ERR_NOT_FOUND ? 0 : result;
    if (!stored.data || !text_to_u64(text_trim(stored.data), INT64_MAX, &lease.epoch))
        return error_set(err, ERR_INVALID, "%s/" EPOCH_FILE " holds no number",
                         settings.vm_state_dir);
    return 0;
}

static const char *advertised(const char *setting, const char *listened)
{
    return setting[0] ? setting : listened;
}

static int check_advertised(const char *name, const char *address, struct error *err)
{
    if (text_after(address, "0.0.0.0:") || text_after(address, "[::]:"))
        return error_set(err, ERR_INVALID,
                         "%s must say where this node is reached, since %s "
                         "names no host",
                         name, address);
    return 0;
}

int lease_load(struct error *err)
{
    if (!settings.scheduler_address[0])
        return privsep_call(node.helper, HELPER_REMOVE_LEASE, &(struct privsep_message){0}, err);
    lease.scheduler = rpc_channel_open(settings.scheduler_address, &cluster__cluster__descriptor);
    if (check_advertised("SPACE_VM_MANAGER_ADVERTISE",
                         advertised(settings.vm_manager_advertise, settings.vm_manager_address),
                         err) < 0 ||
        check_advertised("SPACE_STORE_ADVERTISE",
                         advertised(settings.store_advertise, settings.store_address), err) < 0)
        return error_failure(err->code);
    return load_epoch(err) ?: extend(0, err);
}

/* Its sandboxes may run elsewhere by now. Their disks stay until the scheduler says which can go.
 */
static int start_afresh(uint64_t epoch, struct error *err)
{
    log_warn("the node was given up as lost, and ends its VMs", LOG_INT("epoch", epoch));
    AUTO_FREE char *text = xasprintf("%" PRIu64 "\n", epoch);
    vm_fail_all("its node was lost");
    int result = fs_replace(node.state_fd, EPOCH_FILE, text, strlen(text), 0600, FS_SYNCED, err);
    if (result == 0)
        lease.epoch = epoch;
    return result;
}

/* Returns how long to wait before the next. */
static int beat(struct error *err)
{
    AUTO_MESSAGE Node__Status *status = status_describe();
    Cluster__Report report = CLUSTER__REPORT__INIT;
    report.status = status;
    report.vm_manager_address =
        (char *)advertised(settings.vm_manager_advertise, settings.vm_manager_address);
    report.store_address = (char *)advertised(settings.store_advertise, settings.store_address);
    report.epoch = lease.epoch;
    report.lease_left_ms = left_ms();

    int64_t sent_ms = fence_clock_ms();
    AUTO_MESSAGE Cluster__Lease *granted = NULL;
    int result = rpc_call(lease.scheduler, "Heartbeat", &report, &granted,
                          deadline_in(CALL_TIMEOUT_MS), err);
    if (result != 0)
        return result;
    if (granted->epoch > lease.epoch)
        return start_afresh(granted->epoch, err);
    return extend(sent_ms + granted->duration_ms, err) ?: (int)MIN(granted->renew_after_ms, 60000);
}

static void keep_beating(UNUSED void *arg)
{
    for (unsigned failures = 0; !coro_is_canceled();) {
        struct error err;
        uint64_t reported = node.revision;
        int result = beat(&err);
        metric_add(&heartbeats, 1, error_name(MIN(result, 0)));
        failures = result < 0 ? failures + 1 : 0;
        if (failures % 60 == 3)
            log_warn("cannot renew the lease", LOG_ERROR(&err));

        int64_t pause_ms = result < 0 ? RETRY_MS : result, due = deadline_in(pause_ms);
        coro_sleep(MIN(pause_ms, CALM_MS));
        while (node.revision == reported && waitq_wait(&node.changed, due) == 0)
            continue;
    }
}

/* The warden does not wait for this, which is for the log and in case the warden has been killed.
 */
static void keep_watch(UNUSED void *arg)
{
    for (bool was_held = left_ms() > 0;
         coro_sleep(was_held ? MIN(left_ms() + 1, 1000) : 200) == 0;) {
        bool is_held = left_ms() > 0;
        metric_set(&left_seconds, (double)left_ms() / 1000);
        struct error err;
        if (is_held && !was_held) {
            log_info("the node has a lease");
            node_changed();
        } else if (was_held && !is_held) {
            log_warn("the lease has run out, and the sandboxes are paused");
            if (extend(0, &err) < 0)
                log_error("cannot pause the sandboxes", LOG_ERROR(&err));
        }
        was_held = is_held;
    }
}

void lease_start(void)
{
    if (!lease.scheduler)
        return;
    group_spawn(&lease.work, keep_beating, NULL);
    group_spawn(&lease.work, keep_watch, NULL);
}

void lease_stop(void)
{
    group_stop(&lease.work);
}

void lease_close(void)
{
    if (lease.scheduler)
        rpc_channel_close(take(&lease.scheduler));
}
