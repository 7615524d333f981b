#include "node_link.h"

#include "base/log.h"
#include "base/text.h"
#include "nodes.h"
#include "releases.h"
#include "repair.h"
#include "rpc/health.h"
#include "runner.h"
#include "scheduler.h"
#include "settings/settings.h"

/* Three heartbeats. */
#define SILENCE_MS 16000
#define SYNC_PERIOD_MS 30000
#define RETRY_MS 100

static int record_status(const Node__Status *status, struct error *err)
{
    AUTO_FREE char *report = nodes_format_status(status);
    return execute(scheduler.db, "SELECT record_followed_node($1, $2)",
                   DB_ARGS(report, settings.vm_manager_address), err);
}

static int handle_status(struct link *link, const Node__Status *status, int64_t *next_sync,
                         struct error *err)
{
    bool is_new = !text_equal(link->node_id, status->node_id);
    /* What its store has goes into its row, and it is not ready before that. */
    Node__Status starting = *status;
    starting.state = "starting";
    if ((is_new && record_status(&starting, err) < 0) || repair_failures(link, status, err) < 0)
        return error_failure(err->code);
    if (clock_ms() >= *next_sync) {
        int result =
            releases_sync(link, status->node_id, err) ?: repair_node(link, status->node_id, err);
        /* Once connected, the node can serve from its pools while its store is away. */
        if (result < 0 && is_new)
            return result;
        if (result < 0)
            log_warn("cannot compare the node with the database", LOG_ERROR(err));
        *next_sync = deadline_in(SYNC_PERIOD_MS);
    }
    if (record_status(status, err) < 0)
        return error_failure(err->code);

    if (is_new) {
        nodes_follow(status->node_id);
        log_info("the node is connected", LOG_TEXT("node", status->node_id));
        runner_node_is_back();
    }
    return 0;
}

/* Returns at the first failure; all is then done afresh, and nothing needs remembering. */
static void follow(struct link *link, struct error *err)
{
    struct rpc_stream *stream = rpc_stream_open(link->vm_manager, "Watch", NULL);
    int64_t next_sync = 0;
    for (int result = 0; result == 0;) {
        AUTO_MESSAGE Node__Status *status = NULL;
        result = rpc_stream_read(stream, &status, deadline_in(SILENCE_MS), err);
        if (result == 0)
            result = error_set(err, ERR_CLOSED, "vm-manager has ended its reports");
        if (result > 0)
            result = handle_status(link, status, &next_sync, err);
    }
    rpc_stream_close(stream);
}

int node_link_run(struct error *err)
{
    AUTO_LINK struct link *link = NULL;
    if (link_open(NULL, &link, err) < 0)
        return error_failure(err->code);
    rpc_health_set(true);
    for (unsigned failures = 0;; failures++) {
        struct error ignored;
        follow(link, err);
        if (coro_is_canceled())
            return 0;
        if (link->node_id[0])
            failures = 0;
        if (link->node_id[0] || failures % 600 == 50)
            log_warn("the node is not connected", LOG_ERROR(err));
        nodes_follow(NULL);

        text_sanitize(err->message);
        db_query(scheduler.db,
                 "UPDATE nodes SET state = 'unreachable', problem = $2 "
                 "WHERE address = $1 AND state IN ('starting', 'ready')",
                 DB_ARGS(settings.vm_manager_address, err->message), NULL, &ignored);
        coro_sleep(RETRY_MS);
    }
}
