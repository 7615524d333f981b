/* Through the scheduler a create takes three commits and two messages. This takes one commit:
 *
 *     begin_claim()      takes the key, locks the organization, and checks the quotas
 *     record_claim()     writes a running sandbox and its finished operation, while the node's
 *                        Claim gives it a VM
 *     COMMIT             once both have worked
 *
 * So nobody sees a sandbox that has no VM, and the reply still follows a synced commit. If the api
 * or PostgreSQL dies in between, the node is left with a sandbox that nobody has used and that has
 * no row, which the scheduler's repair deletes. The create that follows a failed claim has ids of
 * its own, so a Claim that arrives late cannot be taken for it.
 *
 * In a cluster only the scheduler knows where a sandbox should go, so there are no claims. */
#include "core/claim.h"

#include "base/log.h"
#include "base/text.h"
#include "core/node.h"
#include "core/operation.h"
#include "core/quota.h"
#include "core/traced.h"
#include "metrics/metrics.h"
#include "node.pb-c.h"
#include "settings/settings.h"

/* The organization's other requests wait for its lock meanwhile. */
#define NODE_TIMEOUT_MS 1000
/* Until the node has reported that its pool is empty. */
#define REST_AFTER_MISS_MS 200
#define LONG_REST_MS 10000

METRIC_COUNTER(claims, "space_api_claims_total",
               "Warm VMs that the api has asked a node for, by whether it got one.", "result");

/* As the scheduler has it for the operations that it runs. */
METRIC_HISTOGRAM(operation_seconds, "space_operation_seconds",
                 "Attempts at operations, by verb and by how they ended.", "verb", "outcome");

static int64_t rests_until;

static struct rpc_stream *ask_node(const PGresult *admitted, const char *sandbox_id)
{
    Common__Shape shape = COMMON__SHAPE__INIT;
    shape.template_digest = (char *)db_text(admitted, 0, "template_digest");
    shape.vcpus = db_int(admitted, 0, "vcpus");
    shape.memory_mib = db_int(admitted, 0, "memory_mib");
    shape.disk_mib = db_int(admitted, 0, "disk_mib");
    Common__Network network = COMMON__NETWORK__INIT;
    network.rules = (char *)(db_text(admitted, 0, "network") ?: "");

    Node__ClaimRequest request = NODE__CLAIM_REQUEST__INIT;
    request.sandbox_id = (char *)sandbox_id;
    request.node_id = (char *)db_text(admitted, 0, "node_id");
    request.shape = &shape;
    request.network = &network;
    return rpc_stream_open(node_channel(db_text(admitted, 0, "route")), "Claim", &request);
}

static bool node_has_given(struct rpc_stream *call)
{
    struct error err;
    AUTO_MESSAGE Node__Sandbox *made = NULL;
    int r =
        rpc_stream_read(call, &made, deadline_in(MIN(settings.api_hold_ms, NODE_TIMEOUT_MS)), &err);
    metric_add(&claims, 1, r > 0 ? "hit" : "miss");
    if (r == ERR_TIMEOUT)
        log_warn("the node does not answer a claim", LOG_ERROR(&err));
    if (r <= 0)
        rests_until = deadline_in(r == ERR_TIMEOUT ? LONG_REST_MS : REST_AFTER_MISS_MS);
    return r > 0;
}

int claim_sandbox(const struct principal *owner, const char *wanted,
                  const struct idempotency *idempotency, struct accepted *ret, struct error *err)
{
    if (settings.api_hold_ms == 0 || clock_ms() < rests_until)
        return 0;
    int64_t start_us = clock_us();
    struct accepted accepted = {0};
    uuid_generate(accepted.sandbox_id);
    uuid_generate(accepted.operation_id);

    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_ROWS PGresult *admitted = NULL;
    if (core_hide_outage(db_begin(core.db, &transaction, err), err) < 0 ||
        traced_query(transaction,
                     "SELECT verdict, route, network, s, (s).node_id, (s).template_digest, "
                     "  (s).vcpus, (s).memory_mib, (s).disk_mib "
                     "FROM begin_claim($1, $2, $3, $4, $5, $6, $7, $8)",
                     DB_ARGS(owner->org_id, idempotency->key, idempotency->request,
                             accepted.sandbox_id, accepted.operation_id, quota_defaults(), wanted,
                             id_or_null(owner->viewer)),
                     &admitted, err) < 0)
        return error_failure(err->code);
    const char *verdict = db_text(admitted, 0, "verdict");
    if (text_equal(verdict, "cluster"))
        rests_until = deadline_in(LONG_REST_MS);
    if (!text_equal(verdict, "go"))
        return 0;

    /* A client that hangs up now must not cost a VM. */
    bool shielded = coro_shield(true);
    struct rpc_stream *call = ask_node(admitted, accepted.sandbox_id);
    AUTO_ROWS PGresult *operation = NULL;
    int r =
        core_query_in(transaction, "SELECT " OPERATION_COLUMNS "FROM record_claim($1, $2)",
                      DB_ARGS(db_text(admitted, 0, "s"), accepted.operation_id), &operation, err);
    if (r > 0)
        r = node_has_given(call) ? core_hide_outage(db_commit(&transaction, err), err) ?: 1 : 0;
    rpc_stream_close(call);
    coro_shield(shielded);
    if (r <= 0)
        return r;
    metric_since(&operation_seconds, start_us, "create", "succeeded");
    *ret = accepted;
    ret->finished = take(&operation);
    ret->vcpus = db_int(admitted, 0, "vcpus");
    ret->memory_mib = db_int(admitted, 0, "memory_mib");
    return 1;
}
