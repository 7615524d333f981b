#include "registry.h"

#include "base/address.h"
#include "base/text.h"
#include "cluster.pb-c.h"
#include "cluster/members.h"
#include "nodes.h"
#include "rpc/peer.h"
#include "scheduler.h"
#include "service/service.h"
#include "vigil.h"
#include "json/json.h"

#include <string.h>

#define LEASE_MAX_MS 86400000

static int check_address(const char *text, struct error *err)
{
    struct address address;
    return address_parse(text, &address, err) < 0 ? error_wrap(err, "the node's address") : 0;
}

static int check_report(const Cluster__Report *report, struct error *err)
{
    const Node__Status *status = report->status;
    if (!status || !uuid_is_valid(status->node_id) || report->epoch > INT32_MAX)
        return error_set(err, ERR_INVALID, "the node's id or epoch is malformed");
    if (!text_is_made_of(status->name, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-_.", PEER_NODE_MAX))
        return error_set(err, ERR_INVALID,
                         "a node's name is 1 to %d letters, digits, dots, dashes and underscores; "
                         "set SPACE_NODE_NAME",
                         PEER_NODE_MAX);
    return check_address(report->vm_manager_address, err)
               ?: check_address(report->store_address, err);
}

static char *format_failed(const Node__Status *status)
{
    AUTO_JSON json_t *ids = json_array();
    for (size_t i = 0; i < status->n_failed; i++)
        if (uuid_is_valid(status->failed[i]->sandbox_id))
            json_array_append_new(ids, json_string(status->failed[i]->sandbox_id));
    return json_format(ids);
}

/* A machine elsewhere must not have us call what is on this one. */
static int check_caller(const struct rpc_exchange *exchange, const Cluster__Report *report,
                        struct error *err)
{
    if (!text_after(settings.scheduler_address, "unix:") &&
        rpc_caller(exchange)->role != ROLE_UNCHECKED &&
        (text_after(report->vm_manager_address, "unix:") ||
         text_after(report->store_address, "unix:")))
        return error_set(err, ERR_INVALID,
                         "a node with a certificate is reached by TCP: set "
                         "SPACE_VM_MANAGER_ADDRESS and SPACE_STORE_ADDRESS");
    return rpc_check_node(exchange, report->status->name, err);
}

static int heartbeat(struct rpc_exchange *exchange, const void *request, struct error *err)
{
    const Cluster__Report *report = request;
    int result = check_report(report, err) ?: check_caller(exchange, report, err);
    if (result != 0)
        return result;

    /* The node may still hold a longer lease, from before the setting was changed. */
    int64_t lease_ms = settings.node_lease_s * 1000;
    int64_t longest_ms = MAX(lease_ms, MIN(report->lease_left_ms, LEASE_MAX_MS));
    AUTO_FREE char *status = nodes_format_status(report->status);
    AUTO_FREE char *failed = format_failed(report->status);
    AUTO_ROWS PGresult *row = NULL;
    if (db_query(scheduler.db,
                 "SELECT * FROM take_heartbeat($1::jsonb || jsonb_build_object('address', $2::text,"
                 "  'store_address', $3::text, 'epoch', $4::bigint, 'lease_ms', $5::int), $6, $7)",
                 DB_ARGS(status, report->vm_manager_address, report->store_address,
                         DB_INT(report->epoch), DB_INT(longest_ms), failed,
                         rpc_caller(exchange)->role != ROLE_UNCHECKED ? "t" : "f"),
                 &row, err) < 0)
        return error_failure(err->code);
    if (db_text(row, 0, "refusal"))
        return error_set(err, ERR_FORBIDDEN, "%s", db_text(row, 0, "refusal"));

    Cluster__Lease lease = CLUSTER__LEASE__INIT;
    lease.epoch = db_int(row, 0, "current_epoch");
    lease.duration_ms = lease.epoch == report->epoch ? lease_ms : 0;
    lease.renew_after_ms = vigil_period_ms(lease_ms);
    return rpc_reply(exchange, &lease);
}

static int reply_with_progress(struct rpc_exchange *exchange, const char *node_id,
                               struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    if (db_query(scheduler.db, "SELECT drain_progress(n) FROM nodes n WHERE id = $1",
                 DB_ARGS(node_id), &row, err) < 0)
        return error_failure(err->code);
    AUTO_JSON json_t *found = json_loads(db_text(row, 0, "drain_progress"), 0, NULL);
    const json_t *problems = json_object_get(found, "problems");

    Cluster__DrainProgress progress = CLUSTER__DRAIN_PROGRESS__INIT;
    progress.phase = (char *)json_get_text(found, "phase");
    progress.sandboxes_left = json_integer_value(json_object_get(found, "sandboxes_left"));
    progress.uploads_left = json_integer_value(json_object_get(found, "uploads_left"));
    progress.n_problems = json_array_size(problems);
    AUTO_FREE char **lines = progress.problems = xcalloc(progress.n_problems + 1, sizeof(char *));
    for (size_t i = 0; i < progress.n_problems; i++) {
        const json_t *problem = json_array_get(problems, i);
        const char *id = json_get_text(problem, "sandbox_id");
        lines[i] = xasprintf("%s%s%s%s", id ? "sbx_" : "", id ?: "", id ? ": " : "",
                             json_get_text(problem, "message"));
    }
    rpc_reply(exchange, &progress);
    for (size_t i = 0; i < progress.n_problems; i++)
        free(lines[i]);
    return 0;
}

static int set_own_status(struct rpc_exchange *exchange, const char *node_id, const char *status,
                          const char *mode, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = !uuid_is_valid(node_id)
                    ? 0
                    : db_query(scheduler.db, "SELECT name FROM nodes WHERE id = $1",
                               DB_ARGS(node_id), &row, err);
    if (count <= 0)
        return count ?: error_set(err, ERR_NOT_FOUND, "the node has not registered");
    return rpc_check_node(exchange, db_text(row, 0, "name"), err)
               ?: execute(scheduler.db, "SELECT set_scheduling($1, $2, $3, true)",
                          DB_ARGS(node_id, status, mode), err)
               ?: reply_with_progress(exchange, node_id, err);
}

static int drain(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Cluster__DrainRequest *request = message;
    return set_own_status(exchange, request->node_id, "draining",
                          request->force ? "forced" : "gentle", err);
}

static int undrain(struct rpc_exchange *exchange, const void *message, struct error *err)
{
    const Cluster__DrainRequest *request = message;
    return set_own_status(exchange, request->node_id, "active", NULL, err);
}

int registry_run(struct error *err)
{
    static const struct rpc_method methods[] = {
        {"Heartbeat", heartbeat, false}, {"Drain", drain, false}, {"Undrain", undrain, false}, {0}};
    struct rpc_server *server = NULL;
    members_guard(scheduler.db);
    int result = rpc_server_start(settings.scheduler_address, &cluster__cluster__descriptor,
                                  methods, &server, err);
    if (result == 0)
        service_wait();
    rpc_server_stop(server);
    members_guard(NULL);
    return result < 0 ? error_wrap(err, "SPACE_SCHEDULER_ADDRESS") : 0;
}
